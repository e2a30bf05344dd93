package admin

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// webhookAPI receives what platforms post to /hooks.
type webhookAPI struct {
	connections *supervisor.Supervisor
	// refused counts the webhooks that failed verification.
	refused *throttle
}

func (api webhookAPI) routes() []httpRoute {
	return []httpRoute{
		rawRoute("POST /hooks/:connection", public, "Receive a webhook, and verify it as the connector declares", api.webhook).
			withBody([]byte{}).onAnyHost().countedIn(api.group),
		// A manifest may declare further methods and sub-paths.
		rawRoute("GET,HEAD,POST,PUT,PATCH,DELETE,OPTIONS /hooks/:connection/*", public, "", api.webhook).onAnyHost().countedIn(api.group),
	}
}

// group gives each connection its own share of the requests in flight. Names that strangers make up have one between them.
func (api webhookAPI) group(r *request) string {
	if id := r.param("connection"); api.connections.Enabled(id) {
		return "hooks " + id
	}
	return "hooks"
}

// webhook hands the request to its connection. The reply leaves only after the messages in it are stored.
func (api webhookAPI) webhook(r *request) error {
	// A connection's webhooks are always verified, since behind a proxy its platform may have the same
	// address as a stranger. The limit only changes their refusal, and spares the database the unknown names.
	caller := fmt.Sprintf("%s %.64s", r.clientAddress(), r.param("connection"))
	if api.refused.exhausted(caller) && !api.connections.Enabled(r.param("connection")) {
		return errThrottled
	}
	target := &url.URL{Path: strings.TrimRight("/"+r.Params("*"), "/"), RawQuery: string(r.Request().URI().QueryString())}
	hook := &http.Request{Method: r.Method(), URL: target, Header: r.header()}
	// The body is not read yet: r.body is the function that reads it, once the connection's limit is known.
	// The driver unpacks a compressed one, and counts that memory with r.reserve.
	r.takesEncodings = true
	response, err := api.connections.Webhook(r.ctx, r.param("connection"), hook, r.body, r.reserve)
	if fault.Code(err) == "unsupported_encoding" {
		r.Set("Accept-Encoding", "gzip")
	}
	if code := fault.Code(err); code == "unauthorized" || code == "too_large" || errors.Is(err, supervisor.ErrNoWebhook) {
		if !api.refused.charge(caller) {
			return errThrottled
		}
	}
	if err != nil {
		return err
	}
	for name, value := range response.Headers {
		r.Set(name, value)
	}
	return r.Status(response.Status).Send(response.Body)
}
