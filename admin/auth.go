package admin

import (
	"net/http"
	"strings"

	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

const cookieName = "bulkhead_session"

// auth says who may call a route.
type auth struct {
	// needs is what /openapi.json says of it: a permission, or a kind of caller.
	needs    string
	identify func(*request) error
}

var (
	// anyone is for routes that are public, or that check a proof of their own.
	anyone = auth{"none", func(*request) error { return nil }}
	// anyOperator is for what operators do to their own account.
	anyOperator = auth{"operator", identifyOperator}
	// aStranger is for routes that anyone but another site's page may try, though not too often.
	aStranger = auth{"none", func(r *request) error {
		if !r.server.strangers.take(r.source()) {
			return errThrottled
		}
		return sameOrigin(r)
	}}

	aClient = auth{"client token", func(r *request) error {
		client, err := r.server.host.Routes.ClientByToken(r.ctx, r.bearer())
		r.caller = access.Client(client.AppID)
		return err
	}}
	anAgentSession = auth{"agent session", identifyAgentSession}
	// theRun is the run that the path names, by the token of its claim.
	theRun = auth{"run token", func(r *request) error {
		err := identifyRun(r)
		if r.agent.Run != nil && r.agent.Run.ID != r.param("id") {
			return fault.New(fault.Forbidden, "forbidden", "this token is for another run")
		}
		return err
	}}
	aToolUser = auth{"agent session or run token", func(r *request) error {
		if origin := r.Get("Origin"); origin != "" && origin != r.server.host.PublicURL {
			return fault.New(fault.Forbidden, "forbidden", "the request came from another site")
		} else if strings.HasPrefix(r.bearer(), session.TokenPrefix) {
			return identifyRun(r)
		}
		return identifyAgentSession(r)
	}}
)

func identifyAgentSession(r *request) error {
	session, err := r.server.host.Routes.SessionByToken(r.ctx, r.bearer())
	r.agent = gate.Caller{AgentSession: session.ID, Conversation: storable(r.Get(business.ConversationHeader))}
	return err
}

func identifyRun(r *request) (err error) {
	r.agent.Run, err = r.server.host.Sessions.RunByToken(r.ctx, r.bearer())
	return err
}

// can lets in operators who have the permission.
func can(permission access.Permission) auth {
	return auth{string(permission), func(r *request) error {
		if err := identifyOperator(r); err != nil {
			return err
		}
		return r.caller.Require(permission)
	}}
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
	r.caller, err = r.credential()()
	return err
}

// credential returns a check of the request's token or cookie that can be repeated after the handler has returned.
func (r *request) credential() func() (access.Caller, error) {
	ctx, operators, token, cookie := r.ctx, r.server.host.Operators, r.bearer(), r.Cookies(cookieName)
	return func() (access.Caller, error) {
		switch {
		case token != "":
			return operators.ByToken(ctx, token)
		case cookie != "":
			return operators.ByCookie(ctx, cookie)
		}
		return access.Caller{}, access.ErrUnauthorized
	}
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
		MaxAge: int(operator.SignInLasts.Seconds()),
		// A browser drops a Secure cookie from a plain page, such as the listener's own address behind a TLS proxy.
		Secure: strings.HasPrefix(r.server.host.PublicURL, "https:") && !strings.HasPrefix(r.Get("Origin"), "http:"),
	}
	if value == "" {
		cookie.MaxAge = 1
	}
	r.Cookie(&cookie)
}
