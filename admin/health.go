package admin

import (
	"context"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

type health struct {
	Status  string `json:"status"`
	Version string `json:"version"`
}

func (s *Server) healthRoutes(ready func(context.Context) error) []httpRoute {
	document := sync.OnceValue(s.openAPI)
	return []httpRoute{
		jsonRoute("GET /healthz", public, "Whether the process answers", func(*request) (health, error) { return health{"ok", s.version}, nil }).onAnyHost(),
		jsonRoute("GET /readyz", public, "Whether the host can serve", func(*request) (health, error) { return s.checkReady(ready) }).onAnyHost(),
		rawRoute("GET /metrics", needs(access.SystemRead), "Prometheus metrics", s.metrics.serve).onAnyHost(),
		jsonRoute("GET /openapi.json", public, "This document", func(*request) (object, error) { return document(), nil }),
	}
}

func (s *Server) checkReady(ready func(context.Context) error) (health, error) {
	ctx, cancel := context.WithTimeout(s.stopping, 2*time.Second)
	defer cancel()
	return health{"ready", s.version}, ready(ctx)
}
