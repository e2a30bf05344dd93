package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

const cookieName = "bulkhead_session"

// auth says who may call a route.
type auth struct {
	// needs is shown in /openapi.json: a permission, or a kind of caller.
	needs    string
	identify func(*request) error
}

var (
	// public is for routes that need no caller, or that verify a signature of their own.
	public = auth{"none", func(*request) error { return nil }}
	// anyOperator is for what operators do to their own account.
	anyOperator = auth{"operator", identifyOperator}
	// anonymous is for routes that need no credential, such as sign-in. They are throttled, and refuse cross-site requests.
	anonymous = auth{"none", func(r *request) error {
		if !r.server.anonymous.charge(r.clientAddress()) {
			return errThrottled
		}
		return sameOrigin(r)
	}}
	// tokenInBody is for a route whose body holds a token that cannot be guessed. Only its refusals
	// are throttled, so strangers behind the same proxy cannot keep an agent from renewing its login.
	tokenInBody = auth{"none", func(r *request) error {
		r.throttleRefusal = true
		return sameOrigin(r)
	}}

	clientToken = auth{"client token", func(r *request) error {
		client, err := r.server.clients.ClientByToken(r.ctx, r.bearer())
		r.caller = access.Client(client.AppID)
		return err
	}}
	agentToken = auth{"agent session", identifyAgentSession}
	// runToken admits an outside engine that has claimed the run in the path.
	runToken = auth{"run token", func(r *request) error {
		err := identifyRun(r)
		if r.agent.Run != nil && r.agent.Run.ID != r.param("id") {
			return fault.New(fault.Forbidden, "forbidden", "this token is for another run")
		}
		return err
	}}
	agentOrRunToken = auth{"agent session or run token", func(r *request) error {
		if origin := r.Get("Origin"); origin != "" && origin != r.server.publicURL {
			return fault.New(fault.Forbidden, "forbidden", "the request came from another site")
		} else if strings.HasPrefix(r.bearer(), session.TokenPrefix) {
			return identifyRun(r)
		}
		return identifyAgentSession(r)
	}}
)

func identifyAgentSession(r *request) error {
	session, err := r.server.clients.SessionByToken(r.ctx, r.bearer())
	r.agent = gate.Agent{
		AgentSession: session.ID, Person: session.Principal.String(), Device: session.DeviceLabel, Conversation: validText(r.Get(business.ConversationHeader)),
	}
	return err
}

func identifyRun(r *request) (err error) {
	r.agent.Run, err = r.server.sessions.RunByToken(r.ctx, r.bearer())
	return err
}

// needs admits operators who have all of the permissions. /openapi.json names the first.
func needs(permissions ...access.Permission) auth {
	return auth{string(permissions[0]), func(r *request) error {
		err := identifyOperator(r)
		for _, permission := range permissions {
			err = cmp.Or(err, r.caller.Require(permission))
		}
		return err
	}}
}

// auditRefusal records a 403 to an operator, a token or a client's backend. The gate records an agent's.
// A page answers its own refusal, and so has the status without an error.
func (s *Server) auditRefusal(r *request, rt httpRoute, err error) {
	refusal, isFault := errors.AsType[*fault.Error](err)
	detail := audit.Detail{"tried": rt.summary}
	switch {
	case r.caller.Kind == "":
		return
	case isFault && refusal.Kind == fault.Forbidden:
		detail["reason"] = refusal.Message
	case err == nil && r.Response().StatusCode() == http.StatusForbidden:
		detail["tried"] = "Open a page"
	default:
		return
	}
	// The query and the body are left out, since they may hold anything.
	attempt := audit.Attempt{By: r.caller, Action: "request.refuse", Target: fmt.Sprintf("%s %.200s", r.Method(), r.Path()), Detail: detail}
	if err := s.audit.RecordAttempt(r.ctx, attempt); err != nil {
		s.log.Warn("could not record a refused request", "error", err)
	}
}

func (r *request) bearer() string {
	scheme, token, _ := strings.Cut(r.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

func identifyOperator(r *request) (err error) {
	if r.bearer() == "" {
		if err := sameOrigin(r); err != nil {
			return err
		}
	}
	switch token, cookie := r.bearer(), r.Cookies(cookieName); {
	case token != "":
		r.caller, err = r.server.operators.ByToken(r.ctx, token)
	case cookie != "":
		r.caller, err = r.server.operators.ByCookie(r.ctx, cookie)
	default:
		err = access.ErrUnauthorized
	}
	return err
}

// sameOrigin refuses a change that another site's page asked a browser to make.
func sameOrigin(r *request) error {
	header := http.Header{"Sec-Fetch-Site": {r.Get("Sec-Fetch-Site")}, "Origin": {r.Get("Origin")}}
	if r.server.origins.Check(&http.Request{Method: r.Method(), Host: string(r.Request().Host()), Header: header}) != nil {
		return fault.New(fault.Forbidden, "forbidden", "the request came from another site; if the panel has a public address, set --public-url to it")
	}
	return nil
}

// setCookie signs the browser in, or out if the value is empty.
func (r *request) setCookie(value string) {
	cookie := fiber.Cookie{
		Name: cookieName, Value: value, Path: "/", HTTPOnly: true, SameSite: fiber.CookieSameSiteLaxMode,
		MaxAge: int(operator.SignInLifetime.Seconds()),
		// A browser drops a Secure cookie from a plain page, such as the listener's own address behind a TLS proxy.
		Secure: strings.HasPrefix(r.server.publicURL, "https:") && !strings.HasPrefix(r.Get("Origin"), "http:"),
	}
	if value == "" {
		cookie.MaxAge = 1
	}
	r.Cookie(&cookie)
}

// clientAddress returns the peer's address or, behind trusted proxies, the address that they forwarded for.
func (r *request) clientAddress() string {
	address, _ := netip.AddrFromSlice(r.Context().RemoteIP())
	trusted := func() bool {
		return slices.ContainsFunc(r.server.trustedProxies, func(p netip.Prefix) bool { return p.Contains(address.Unmap()) })
	}
	if trusted() {
		hops := strings.Split(strings.Join(r.header().Values("X-Forwarded-For"), ","), ",")
		for i := len(hops) - 1; i >= 0 && trusted(); i-- {
			hop, err := parseHop(strings.TrimSpace(hops[i]))
			if err != nil {
				break
			}
			address = hop
		}
	}
	return addressKey(address)
}

// addressKey counts an IPv6 /64 as one address, since one machine usually has all of it.
func addressKey(address netip.Addr) string {
	if address = address.Unmap(); address.Is6() {
		return netip.PrefixFrom(address, 64).Masked().String()
	}
	return address.String()
}

// parseHop reads an entry of X-Forwarded-For, to which some proxies add the port.
func parseHop(text string) (netip.Addr, error) {
	if hop, err := netip.ParseAddrPort(text); err == nil {
		return hop.Addr(), nil
	}
	return netip.ParseAddr(text)
}

// checkHost prevents DNS rebinding: it refuses a Host header that is neither an address, a local name nor the public name.
func (r *request) checkHost() error {
	name := strings.ToLower((&url.URL{Host: string(r.Request().Host())}).Hostname())
	if _, err := netip.ParseAddr(name); err == nil || name == r.server.publicName || !strings.Contains(name, ".") {
		return nil
	}
	return fault.New(fault.Forbidden, "forbidden", "this host does not answer to that name; if it should, set --public-url to it")
}
