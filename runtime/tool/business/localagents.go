package business

import (
	"context"
	"errors"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// ConversationHeader is the HTTP header in which a local agent names its conversation, since MCP has no field for that.
const ConversationHeader = "Bulkhead-Conversation"

const maxTargets = 32

// Targets are the accounts and systems that a local agent's conversation may reach.
type Targets struct {
	Targets []Target `json:"targets"`
}

// Target is a route and an account on it. The account is the agent's own, or that of the agent session with AccessToken.
type Target struct {
	Route       string `json:"route"`
	AccessToken string `json:"access_token,omitempty"`
}

// Conversation is a local agent's conversation, with its targets in the order given.
type Conversation struct {
	ID      string            `json:"conversation_id"`
	Targets []DescribedTarget `json:"targets"`
}

// DescribedTarget is a target with its system's description and its account's identity.
type DescribedTarget struct {
	System
	Principal catalog.Principal `json:"principal"`
}

// SetTargets opens a conversation if id is empty. Otherwise it replaces the targets of one that has not been used yet.
func (h *Hub) SetTargets(ctx context.Context, agent gate.Agent, id string, t Targets) (c Conversation, err error) {
	if len(t.Targets) == 0 || len(t.Targets) > maxTargets {
		return c, fault.Request("targets", `"targets" must list 1 to %d systems`, maxTargets)
	}
	var targets []route.Target
	for _, target := range t.Targets {
		account := gate.Agent{AgentSession: agent.AgentSession}
		if target.AccessToken != "" {
			session, err := h.config.Routes.SessionByToken(ctx, target.AccessToken)
			if err != nil {
				return c, err
			}
			account.AgentSession = session.ID
		}
		auth, r, err := h.authorizeRoute(ctx, account, target.Route)
		if err != nil {
			return c, err
		}
		targets = append(targets, route.Target{Session: account.AgentSession, Route: r.Key})
		c.Targets = append(c.Targets, DescribedTarget{describe(r), auth.principal})
	}
	if c.ID = id; id != "" {
		return c, h.config.Routes.ReplaceTargets(ctx, agent.AgentSession, id, targets)
	}
	c.ID, err = h.config.Routes.OpenConversation(ctx, agent.AgentSession, targets)
	return c, err
}

// LoginCheck asks whether a login can still be used on a route.
type LoginCheck struct {
	RefreshToken string `json:"refresh_token"`
	Route        string `json:"route"`
}

// CheckLogin says what has become of a login. It neither spends the token nor renews the login.
func (h *Hub) CheckLogin(ctx context.Context, check LoginCheck) (route.LoginReport, error) {
	id, report, err := h.config.Routes.LoginByRefreshToken(ctx, check.RefreshToken)
	if err != nil || report.Status != route.LoginActive {
		return report, err
	}
	_, _, err = h.authorizeRoute(ctx, gate.Agent{AgentSession: id}, check.Route)
	if refusal, isFault := errors.AsType[*fault.Error](err); isFault && refusal.Kind != fault.Unavailable {
		return route.LoginReport{Status: route.LoginRefused, Detail: refusal.Message}, nil
	}
	return report, err
}
