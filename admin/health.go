package admin

import (
	"context"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/configure"
)

type health struct {
	Status  string `json:"status"`
	Version string `json:"version"`
}

func (s *Server) systemRoutes() []httpRoute {
	document := sync.OnceValue(s.openAPI)
	return []httpRoute{
		reply("GET /healthz", anyone, "Whether the process answers", func(*request) (health, error) { return health{"ok", s.version}, nil }).byAnyName(),
		reply("GET /readyz", anyone, "Whether the host can serve", s.ready).byAnyName(),
		raw("GET /metrics", can(access.SystemRead), "Prometheus metrics", s.metrics.serve).byAnyName(),
		reply("GET /openapi.json", anyone, "This document", func(*request) (object, error) { return document(), nil }),
	}
}

func (s *Server) ready(r *request) (health, error) {
	ctx, cancel := context.WithTimeout(s.stopping, 2*time.Second)
	defer cancel()
	if s.host.Ready(ctx) != nil {
		return health{}, fault.New(fault.Unavailable, "unavailable", "the database does not answer, or the host is still loading its connectors, or is stopping")
	}
	return health{"ready", s.version}, nil
}

// changeTopics lists what a page can follow, and what that takes.
var changeTopics = map[string]access.Permission{
	registry.Topic:         access.ConnectorsRead,
	catalog.Topic:          access.ConnectionsRead,
	supervisor.StatusTopic: access.ConnectionsRead,
	supervisor.LogTopic:    access.ConnectionsRead,
	messages.RefusedTopic:  access.ConnectionsRead,
	messages.InboxTopic:    access.MessagesRead,
	messages.OutboxTopic:   access.MessagesRead,
	route.Topic:            access.ClientsRead,
	session.Topic:          access.SessionsRead,
	session.RunTopic:       access.SessionsRead,
	session.ChatTopic:      access.SessionsRead,
	workspace.ServiceTopic: access.SessionsRead,
	approval.Topic:         access.SessionsRead,
	configure.Topic:        access.ConnectionsRead,
	settings.Topic:         access.SystemRead,
}

// followChanges sends each topic at most a few times a second, however busy it is.
func (s *Server) followChanges(ctx context.Context, caller access.Caller, e *events) {
	const pace = 150 * time.Millisecond
	var changed sync.Map
	for topic, permission := range changeTopics {
		if caller.Can(permission) {
			// Whatever changed before the subscription is covered by a first event.
			changed.Store(topic, true)
			defer s.host.Subscribe(topic, func(string) { changed.Store(topic, true) })()
		}
	}
	for tick := time.Tick(pace); ctx.Err() == nil; <-tick {
		for topic := range changeTopics {
			if _, due := changed.LoadAndDelete(topic); due && e.send("change", "", topic) != nil {
				return
			}
		}
	}
}
