package admin

import (
	"net/http"
	"strings"

	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/web"
)

// refuseWhileHeld answers for a restored host until it is released, before any credential is looked at.
// It lets through only the check that the process is alive, and the files that its own page needs.
func (s *Server) refuseWhileHeld(held func() bool) fiber.Handler {
	refuse := s.handler(rawRoute("GET /*", public, "", func(r *request) error {
		if r.Method() != http.MethodGet || !strings.Contains(r.Get("Accept"), "text/html") {
			return maintenance.ErrHeld
		}
		r.Status(http.StatusServiceUnavailable)
		return r.render(web.View{Page: "held", Title: "This host is held"}, nil)
	}).onAnyHost())
	return func(c *fiber.Ctx) error {
		if !held() || c.Path() == "/healthz" || c.Path() == "/openapi.json" || strings.HasPrefix(c.Path(), "/static/") {
			return c.Next()
		}
		return refuse(c)
	}
}
