package localagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// checkTimeout is how long a host has to say what has become of a login.
const checkTimeout = 5 * time.Second

// LoginUnknown is the status of a login whose host gave no answer.
const LoginUnknown route.LoginStatus = "unknown"

// Listed is a login's settings and its status, without its tokens.
type Listed struct {
	route.ConnectionSettings
	route.LoginReport
}

// List returns the logins by name. It asks all their hosts at once, and changes no token.
func (f File) List(ctx context.Context) (map[string]Listed, error) {
	logins, err := f.read(ctx)
	if err != nil {
		return nil, err
	}
	list := map[string]Listed{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for name, login := range logins {
		asking.Go(func() {
			report := login.check(ctx)
			// A running MCP client may have replaced the token since it was read.
			if now, err := f.read(ctx); err == nil && now[name].RefreshToken != "" && now[name].RefreshToken != login.RefreshToken {
				report = now[name].check(ctx)
			}
			mu.Lock()
			defer mu.Unlock()
			list[name] = Listed{login.ConnectionSettings, report}
		})
	}
	asking.Wait()
	return list, ctx.Err()
}

func (l Login) check(ctx context.Context) (report route.LoginReport) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := post(ctx, l.HubURL+"/agent-auth/v1/status", "", business.LoginCheck{RefreshToken: l.RefreshToken, Route: l.Route}, &report)
	switch failed, isTransport := errors.AsType[*url.Error](err); {
	case errors.Is(err, context.DeadlineExceeded):
		return route.LoginReport{Status: LoginUnknown, Detail: fmt.Sprintf("the host did not answer within %s", checkTimeout)}
	case isTransport:
		return route.LoginReport{Status: LoginUnknown, Detail: fmt.Sprintf("the host cannot be reached (%v)", failed.Err)}
	case err != nil:
		return route.LoginReport{Status: LoginUnknown, Detail: fmt.Sprintf("the host did not say (%v)", err)}
	}
	report.Status = cmp.Or(report.Status, LoginUnknown)
	return report
}
