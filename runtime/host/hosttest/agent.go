package hosttest

import (
	"bufio"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// ExternalEngine is an option for a host whose runs the test claims.
func ExternalEngine(c *host.Config) { c.Engine = agent.External }

// StartModel starts a scripted model of "anthropic" or "openai", and sets it as the host's.
func (c *Client) StartModel(provider string) *modeltest.Server {
	c.t.Helper()
	server := modeltest.Start(c.t, provider)
	c.Put("/admin/api/model", Object{
		"revision": c.Get("/admin/api/model").Text("revision"), "provider": provider, "base_url": server.URL, "model": server.Model, "key": server.Key,
	}).Want(http.StatusOK)
	return server
}

// AddModel starts a scripted model of "openai", and saves it under a name, with any further keys of the edit.
func (c *Client) AddModel(name string, more Object) *modeltest.Server {
	c.t.Helper()
	server := modeltest.Start(c.t, "openai")
	server.Key += "-" + name
	edit := Object{"revision": "", "provider": "openai", "base_url": server.URL, "model": server.Model, "key": server.Key}
	maps.Copy(edit, more)
	c.Put("/admin/api/models/"+name, edit).Want(http.StatusOK)
	return server
}

// EditModel saves changes to a model on its current revision.
func (c *Client) EditModel(name string, changes Object) Reply {
	c.t.Helper()
	view, edit := c.Get("/admin/api/models/"+name).Want(http.StatusOK), Object{}
	for _, key := range []string{"revision", "provider", "base_url", "model"} {
		edit[key] = view.Text(key)
	}
	maps.Copy(edit, changes)
	return c.Put("/admin/api/models/"+name, edit)
}

// OpenRoot returns the id of a new web root.
func (c *Client) OpenRoot() string {
	c.t.Helper()
	return c.Post("/api/v1/sessions", Object{}).Want(http.StatusCreated).Text("id")
}

// Say writes in a session, and returns the run's id.
func (c *Client) Say(session, text string) string {
	c.t.Helper()
	return c.Post("/api/v1/sessions/"+session+"/messages", Object{"text": text}).Want(http.StatusAccepted).Text("run_id")
}

// EditChat changes a chat on its current revision.
func (c *Client) EditChat(id string, edit Object) Reply {
	c.t.Helper()
	edit["revision"] = c.Get("/api/v1/chats/" + id).Want(http.StatusOK).Text("revision")
	return c.Put("/api/v1/chats/"+id, edit)
}

// Turn is a claimed run. As a Reply it is the claim.
type Turn struct {
	Reply
	ID string
	// Engine has the run's token.
	Engine *Client
}

// Claim waits for the next run.
func (c *Client) Claim() *Turn {
	c.t.Helper()
	claim := c.Post("/api/v1/runs/claim", Object{"wait": 60}).Want(http.StatusOK)
	return &Turn{claim, claim.Text("run_id"), c.As(claim.Text("token"))}
}

// Offers reports whether the claim lists a tool.
func (t *Turn) Offers(tool string) bool { return t.Get(`tools.#(name=="` + tool + `")`).Exists() }

// Call calls a tool.
func (t *Turn) Call(tool string, arguments any) Reply {
	t.t.Helper()
	return t.Engine.Post("/api/v1/runs/"+t.ID+"/tools/"+tool, arguments)
}

// Begin starts a call that may wait for approval. The function that it returns waits for the reply.
func (t *Turn) Begin(tool string, arguments any) func() Reply {
	replies := make(chan Reply, 1)
	go func() { replies <- t.Call(tool, arguments) }()
	return sync.OnceValue(func() Reply { return <-replies })
}

// Finish ends the run successfully.
func (t *Turn) Finish(text string) {
	t.t.Helper()
	t.Engine.Post("/api/v1/runs/"+t.ID+"/finish", Object{"status": "succeeded", "text": text}).Want(http.StatusOK)
}

// Pending waits until exactly one approval is pending, and returns it.
func (c *Client) Pending() gjson.Result {
	c.t.Helper()
	return c.WaitFor("/api/v1/approvals?status=pending", "approvals.#", "1").Get("approvals.0")
}

// Decide decides the one pending approval, and returns it as it was asked.
func (c *Client) Decide(allow bool) gjson.Result {
	c.t.Helper()
	pending := c.Pending()
	c.Post("/api/v1/approvals/"+pending.Get("id").String(), Object{"allow": allow}).Want(http.StatusOK)
	return pending
}

// Approved calls a tool, and approves the call.
func (c *Client) Approved(turn *Turn, tool string, arguments any) Reply {
	c.t.Helper()
	reply := turn.Begin(tool, arguments)
	c.Decide(true)
	return reply()
}

// Stream is an open stream of server-sent events.
type Stream struct {
	// Close leaves, before the test ends.
	Close  func()
	client *Client
	mu     sync.Mutex
	events []string
}

// Watch opens a stream, and returns once its headers have come.
func (c *Client) Watch(path string) *Stream {
	c.t.Helper()
	request, err := c.Request(http.MethodGet, path, nil)
	testenv.Check(c.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	response, err := httpClient.Do(request.WithContext(ctx)) //nolint:bodyclose // The reader closes it.
	testenv.Check(c.t, err)
	s := &Stream{client: c}
	var reading sync.WaitGroup
	s.Close = func() {
		cancel()
		reading.Wait()
	}
	c.t.Cleanup(s.Close)
	reading.Go(func() {
		defer response.Body.Close()
		lines, name := bufio.NewScanner(response.Body), ""
		for lines.Buffer(nil, 4<<20); lines.Scan(); {
			if field, value, _ := strings.Cut(lines.Text(), ": "); field == "event" {
				name = value
			} else if field == "data" {
				s.mu.Lock()
				s.events = append(s.events, name+" "+value)
				s.mu.Unlock()
			}
		}
	})
	if response.StatusCode != http.StatusOK {
		c.t.Fatalf("GET %s: status %d", path, response.StatusCode)
	}
	return s
}

// Events returns those so far, each as its name, a space and its data.
func (s *Stream) Events() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

// WaitFor waits for an event of that name whose data holds the text.
func (s *Stream) WaitFor(name, text string) {
	s.client.t.Helper()
	testenv.Eventually(s.client.t, "the event "+name+" holds "+text, func() bool {
		return slices.ContainsFunc(s.Events(), func(event string) bool { return strings.HasPrefix(event, name+" ") && strings.Contains(event, text) })
	})
}
