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
		raw("POST /hooks/:connection", anyone, "Deliver a webhook, with the proof that the connector declares", api.webhook).taking([]byte{}).byAnyName(),
		// A manifest may declare further methods and sub-paths.
		raw("GET,HEAD,POST,PUT,PATCH,DELETE,OPTIONS /hooks/:connection/*", anyone, "", api.webhook).byAnyName(),
	}
}

func (api webhookAPI) webhook(r *request) error {
	// Only refusals count, so a platform's own bursts are never held back.
	caller := fmt.Sprintf("%s %.64s", r.source(), r.param("connection"))
	if api.refused.spent(caller) {
		return errThrottled
	}
	target := &url.URL{Path: strings.TrimRight("/"+r.Params("*"), "/"), RawQuery: string(r.Request().URI().QueryString())}
	hook := &http.Request{Method: r.Method(), URL: target, Header: r.header()}
	response, err := api.connections.Webhook(r.ctx, r.param("connection"), hook, r.body)
	if code := fault.Code(err); code == "unauthorized" || code == "too_large" || errors.Is(err, supervisor.ErrNoWebhook) {
		api.refused.take(caller)
	}
	if err != nil {
		return err
	}
	for name, value := range response.Headers {
		r.Set(name, value)
	}
	return r.Status(response.Status).Send(response.Body)
}
