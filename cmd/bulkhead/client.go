package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"strings"
	"sync/atomic"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// client has the flag of the commands that call a host. The token is not a flag, since it would show in the process list.
type client struct {
	URL string `env:"BULKHEAD_URL" default:"http://127.0.0.1:8080" help:"The host. Its token is read from BULKHEAD_TOKEN."`
}

// keepMethod follows no redirect that would turn a write into a GET, whose success would be taken for the write's.
func keepMethod(next *http.Request, earlier []*http.Request) error {
	if next.Method != earlier[0].Method || len(earlier) >= 10 {
		return http.ErrUseLastResponse
	}
	return nil
}

// call sends a request, and decodes the JSON reply.
func (c client) call(ctx context.Context, method, path string, body []byte, reply any) error {
	token := strings.TrimSpace(os.Getenv("BULKHEAD_TOKEN"))
	if token == "" {
		return errors.New("set BULKHEAD_TOKEN to a token; the panel's Tokens page makes one")
	}
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(strings.TrimSpace(c.URL), "/")+path, bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("BULKHEAD_URL: %w", err)
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := (&http.Client{CheckRedirect: keepMethod}).Do(request)
	if err != nil && sent.Load() && method != http.MethodGet {
		return fault.New(fault.Unavailable, "unreachable", "%v; the request was sent and may have taken effect, so look at the host before you repeat it", err)
	} else if err != nil {
		return fault.New(fault.Unavailable, "unreachable", "%v; check that the host runs, and that BULKHEAD_URL names it", err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return fmt.Errorf("reading the answer of %s: %w", c.URL, err)
	}
	if response.StatusCode == http.StatusNoContent && reply == nil {
		return nil
	} else if location, err := response.Location(); err == nil && response.StatusCode/100 == 3 {
		return fmt.Errorf("nothing was done, because %s redirects to %s://%s; set BULKHEAD_URL to the host's own address", c.URL, location.Scheme, location.Host)
	} else if response.StatusCode/100 == 2 {
		if json.Unmarshal(data, reply) != nil {
			return fmt.Errorf("%s did not answer as a Bulkhead host of this version does; check BULKHEAD_URL", c.URL)
		}
		return nil
	}
	var hostErr fault.Error
	if json.Unmarshal(data, &hostErr) != nil || hostErr.Message == "" {
		return fmt.Errorf("%s answered %s; check that BULKHEAD_URL names a Bulkhead host", c.URL, response.Status)
	}
	return &hostErr
}
