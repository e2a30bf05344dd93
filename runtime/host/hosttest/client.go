package hosttest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Object is a JSON body.
type Object = map[string]any

// Client calls a host's API. It holds every reply to the host's own /openapi.json.
type Client struct {
	URL    string
	t      testing.TB
	header http.Header
}

var httpClient = &http.Client{
	Transport:     &http.Transport{MaxIdleConnsPerHost: 64},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// NewClient returns a client for the host at url. The token may be empty.
func NewClient(t testing.TB, url, token string) *Client {
	return (&Client{URL: url, t: t}).As(token)
}

// As returns a client with another bearer token, or with none.
func (c *Client) As(token string) *Client {
	other := &Client{URL: c.URL, t: c.t, header: http.Header{}}
	if token != "" {
		other.header.Set("Authorization", "Bearer "+token)
	}
	return other
}

// With returns a client that also sends a header.
func (c *Client) With(name, value string) *Client {
	other := &Client{URL: c.URL, t: c.t, header: c.header.Clone()}
	other.header.Set(name, value)
	return other
}

// Reply is a response, read whole.
type Reply struct {
	Status int
	Header http.Header
	Body   string
	t      testing.TB
	asked  string
}

// Get reads a value of the JSON body, by a gjson path.
func (r Reply) Get(path string) gjson.Result { return gjson.Get(r.Body, path) }

// Text is Get for a value as text.
func (r Reply) Text(path string) string { return r.Get(path).String() }

// Is fails the test unless the value at each gjson path is the text that follows it.
func (r Reply) Is(pathsAndTexts ...string) Reply {
	r.t.Helper()
	for pair := range slices.Chunk(pathsAndTexts, 2) {
		if got := r.Text(pair[0]); got != pair[1] {
			r.t.Errorf("%s: %s is %q, want %q, in %d %.2000s", r.asked, pair[0], got, pair[1], r.Status, r.Body)
		}
	}
	return r
}

// Want ends the test unless the reply has the status.
func (r Reply) Want(status int) Reply {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("%s: status %d, want %d: %.2000s", r.asked, r.Status, status, r.Body)
	}
	return r
}

// Fault fails the test unless the reply is this error, with each of the words in it.
func (r Reply) Fault(status int, code string, words ...string) Reply {
	r.t.Helper()
	if r.Status != status || r.Text("error") != code {
		r.t.Errorf("%s: got %d %.2000s, want %d %s", r.asked, r.Status, r.Body, status, code)
	}
	return r.Has(words...)
}

// Has fails the test unless the body has each of the texts.
func (r Reply) Has(texts ...string) Reply {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Body, text) {
			r.t.Errorf("%s: %q is missing from %.2000s", r.asked, text, r.Body)
		}
	}
	return r
}

// Lacks fails the test if the body has any of the texts.
func (r Reply) Lacks(texts ...string) Reply {
	r.t.Helper()
	for _, text := range texts {
		if testenv.Mentions(r.Body, text) {
			r.t.Errorf("%s: %q must not be in %.2000s", r.asked, text, r.Body)
		}
	}
	return r
}

// Request returns a request with the client's headers. A body of bytes or a string goes as it is, and any other as JSON.
func (c *Client) Request(method, path string, body any) (*http.Request, error) {
	var data []byte
	switch body := body.(type) {
	case nil:
	case []byte:
		data = body
	case string:
		data = []byte(body)
	default:
		var err error
		if data, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequest(method, c.URL+path, bytes.NewReader(data))
	if err == nil {
		request.Header = c.header.Clone()
	}
	return request, err
}

// Try sends a request that may get no answer. Any goroutine may call it.
func (c *Client) Try(method, path string, body any) (Reply, error) {
	c.t.Helper()
	reply := Reply{t: c.t, asked: method + " " + path}
	request, err := c.Request(method, path, body)
	if err != nil {
		return reply, err
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	reply.Status, reply.Header, reply.Body = response.StatusCode, response.Header, string(data)
	if _, benchmark := c.t.(*testing.B); err == nil && !benchmark {
		if err := conforms(c.URL, request, reply); err != nil {
			c.t.Errorf("%s differs from /openapi.json: %v", reply.asked, err)
		}
	}
	return reply, err
}

// Do sends a request. Any goroutine may call it.
func (c *Client) Do(method, path string, body any) Reply {
	c.t.Helper()
	reply, err := c.Try(method, path, body)
	if err != nil {
		c.t.Errorf("%s: %v", reply.asked, err)
	}
	return reply
}

// Get sends a GET.
func (c *Client) Get(path string) Reply {
	c.t.Helper()
	return c.Do(http.MethodGet, path, nil)
}

// Post sends a POST.
func (c *Client) Post(path string, body any) Reply {
	c.t.Helper()
	return c.Do(http.MethodPost, path, body)
}

// Put sends a PUT.
func (c *Client) Put(path string, body any) Reply {
	c.t.Helper()
	return c.Do(http.MethodPut, path, body)
}

// Delete sends a DELETE.
func (c *Client) Delete(path string) Reply {
	c.t.Helper()
	return c.Do(http.MethodDelete, path, nil)
}
