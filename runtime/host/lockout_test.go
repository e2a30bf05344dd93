package host_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAnOperatorInheritsNoLockoutWithAName(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	login := func(password string) hosttest.Reply {
		return h.As("").Post("/admin/api/login", object{"name": "fay", "password": password})
	}
	h.Operator("fay", "editor")
	h.SQL(`UPDATE password_attempts SET attempts = 10`)
	login(hosttest.Password).Fault(429, "too_many_attempts")
	h.Delete("/admin/api/operators/fay").Want(204)
	h.Operator("fay", "viewer")
}
