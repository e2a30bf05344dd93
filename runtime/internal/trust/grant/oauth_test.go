package grant

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var twoIssuers = testenv.Fixture(manifest.FromJSON([]byte(`{
	"abi": 1, "id": "two", "version": "1", "channel": {},
	"schema": {"properties": {"client": {"type": "string", "default": "me"}, "key": {"type": "string", "writeOnly": true}}},
	"endpoints": {
		"slow": {"origin": {"url": "https://slow.example"}, "methods": ["GET"]},
		"quick": {"origin": {"url": "https://quick.example"}, "methods": ["GET"]}},
	"credentials": [
		{"secret": "key", "endpoint": "slow", "header": "Authorization", "oauth": {"token_url": {"url": "https://slow.example/token"}, "client_id": "client"}},
		{"secret": "key", "endpoint": "quick", "header": "Authorization", "oauth": {"token_url": {"url": "https://quick.example/token"}, "client_id": "client"}}]}`)))

// issuer answers token requests in memory. Those to slow.example hang while hung is set.
type issuer struct {
	hung   atomic.Bool
	issued atomic.Int64
}

func (i *issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Host == "slow.example" && i.hung.Load() {
		<-r.Context().Done()
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	i.issued.Add(1)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"access_token": "an-access-token"}`))}, nil
}

func TestAHungTokenURLHoldsNobodyPastTheirDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := testenv.Must(New(twoIssuers, Settings{Config: map[string]any{}, Secrets: map[string]string{"key": botToken}}, ""))(t)
		tokens := &issuer{}
		ask := func(endpoint string, patience, wantWait time.Duration, wantErr string) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			began := time.Now()
			_, err := g.Request(ctx, abi.Request{Target: abi.Target{Endpoint: endpoint}}, nil, tokens)
			if waited := time.Since(began); waited != wantWait || (err == nil) != (wantErr == "") || err != nil && !strings.Contains(err.Error(), wantErr) {
				t.Errorf("%s: got %v after %v, want %q after %v", endpoint, err, waited, wantErr, wantWait)
			}
		}
		var callers sync.WaitGroup
		tokens.hung.Store(true)
		callers.Go(func() { ask("slow", time.Hour, tokenTimeout, "the token URL did not answer in time") })
		synctest.Wait()
		g.DropTokens()
		ask("quick", time.Second, 0, "")
		ask("slow", time.Second, time.Second, "the token URL did not answer in time")

		// Those who are still waiting when the request is given up share the next one.
		tokens.hung.Store(false)
		for range 5 {
			callers.Go(func() { ask("slow", time.Minute, tokenTimeout-time.Second, "") })
		}
		if callers.Wait(); tokens.issued.Load() != 2 {
			t.Errorf("%d tokens were issued, want one for each credential", tokens.issued.Load())
		}
	})
}
