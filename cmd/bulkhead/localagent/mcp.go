package localagent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// target is one login in this process's conversation, with its MCP session to the host.
type target struct {
	Name string `json:"login"`
	business.DescribedTarget

	file         File
	hostURL      string
	conversation string
	session      *mcp.ClientSession
}

// unsentError is the failure of a request on which the host has certainly not acted.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// RoundTrip adds the login's token to a request, and refreshes it first if needed.
func (t *target) RoundTrip(request *http.Request) (*http.Response, error) {
	// Each attempt takes a copy of the body.
	if request.Body != nil {
		defer request.Body.Close()
	}
	var refusedToken string
	var refusal error
	for {
		login, err := t.file.Get(request.Context(), t.Name)
		switch {
		case err != nil:
			return nil, unsentError{err}
		case login.HubURL != t.hostURL:
			return nil, unsentError{fmt.Errorf("the login %q is for another host now; restart the MCP client", t.Name)}
		case login.AccessToken == refusedToken:
			return nil, refusal
		}
		response, err := t.send(request, login.AccessToken)
		if fault.Code(err) != "unauthorized" || refusal != nil {
			return response, err
		}
		// Another process may have renewed the login since its token was read.
		refusedToken, refusal = login.AccessToken, err
	}
}

// send makes one attempt. The MCP SDK would report only a refusal's status, so it gets the host's message as an error.
func (t *target) send(request *http.Request, token string) (_ *http.Response, err error) {
	request = request.Clone(request.Context())
	if request.GetBody != nil {
		if request.Body, err = request.GetBody(); err != nil {
			return nil, unsentError{err}
		}
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set(business.ConversationHeader, t.conversation)
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	response, err := http.DefaultTransport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	if err != nil && !connected.Load() {
		return nil, unsentError{fmt.Errorf("the host cannot be reached: %w", err)}
	} else if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	defer response.Body.Close()
	// The host reports what happens in a call with status 200. A proxy's 5xx, unlike the host's 503, may follow a call that ran.
	err = responseError(response)
	if response.StatusCode < http.StatusInternalServerError || response.StatusCode == http.StatusServiceUnavailable && fault.Code(err) != "" {
		return nil, unsentError{err}
	}
	return nil, err
}

// Serve offers the logins' tools until the client disconnects. The set of logins is fixed for the whole conversation.
func (f File) Serve(ctx context.Context, names []string, version string, transport mcp.Transport) error {
	targets, err := f.openConversations(ctx, slices.Compact(slices.Sorted(slices.Values(names))))
	if err != nil {
		return err
	}
	self := &mcp.Implementation{Name: "bulkhead", Version: version}
	instructions := business.Systems{}.String()
	for _, t := range targets {
		instructions += fmt.Sprintf("\n- Login %q, as %s: %s", t.Name, t.Principal, t.System)
		if t.session, err = mcp.NewClient(self, nil).Connect(ctx, &mcp.StreamableClientTransport{
			Endpoint: t.hostURL + "/mcp", HTTPClient: &http.Client{Transport: t, CheckRedirect: noRedirect}, DisableStandaloneSSE: true,
		}, nil); err != nil {
			return fmt.Errorf("the login %q: %w", t.Name, err)
		}
		defer t.session.Close()
	}
	listed, err := targets[0].session.ListTools(ctx, nil)
	if err != nil {
		return err
	}
	server := mcp.NewServer(self, &mcp.ServerOptions{Instructions: instructions})
	for _, tool := range listed.Tools {
		if tool.Name == business.ListSystems {
			server.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				encoded, err := json.Marshal(map[string]any{"workspaces": targets})
				return textResult(string(encoded), false), err
			})
		} else {
			server.AddTool(withLogin(tool, targets), func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return forward(ctx, targets, call), nil
			})
		}
	}
	return server.Run(ctx, transport)
}

// openConversations opens one conversation on each host that the logins use.
func (f File) openConversations(ctx context.Context, names []string) (targets []*target, err error) {
	byHost, requested := map[string][]*target{}, map[string][]business.Target{}
	for _, name := range names {
		login, err := f.Get(ctx, name)
		if err != nil {
			return nil, err
		}
		t := &target{Name: name, file: f, hostURL: login.HubURL}
		targets, byHost[t.hostURL] = append(targets, t), append(byHost[t.hostURL], t)
		requested[t.hostURL] = append(requested[t.hostURL], business.Target{Route: login.Route, AccessToken: login.AccessToken})
	}
	for hostURL, members := range byHost {
		var opened business.Conversation
		if err := post(ctx, hostURL+"/agent-api/v1/conversations", requested[hostURL][0].AccessToken, business.Targets{Targets: requested[hostURL]}, &opened); err != nil {
			return nil, err
		} else if len(opened.Targets) != len(members) {
			return nil, fmt.Errorf("%s did not describe each login", hostURL)
		}
		for i, t := range members {
			t.conversation, t.DescribedTarget = opened.ID, opened.Targets[i]
		}
	}
	return targets, nil
}

// withLogin changes a tool's schema to take a login instead of a route, since two logins may share a route.
func withLogin(tool *mcp.Tool, targets []*target) *mcp.Tool {
	schema, _ := tool.InputSchema.(map[string]any)
	properties, _ := schema["properties"].(map[string]any)
	delete(properties, "route")
	delete(properties, "conversation_id")
	if len(targets) > 1 && properties != nil {
		var names []string
		for _, t := range targets {
			names = append(names, t.Name)
		}
		required, _ := schema["required"].([]any)
		properties["login"], schema["required"] = map[string]any{"type": "string", "enum": names}, append(required, "login")
	}
	return tool
}

// forward sends a call to its login's host. It returns failures as results, since MCP shows only results to the model.
func forward(ctx context.Context, targets []*target, call *mcp.CallToolRequest) *mcp.CallToolResult {
	// Raw values keep large numbers exact.
	arguments, name := map[string]json.RawMessage{}, ""
	if raw := call.Params.Arguments; len(raw) > 0 && string(raw) != "null" && json.Unmarshal(raw, &arguments) != nil {
		return textResult("The arguments must be an object.", true)
	}
	_ = json.Unmarshal(arguments["login"], &name) // A value that is not a string matches no login.
	index := slices.IndexFunc(targets, func(t *target) bool { return t.Name == name || arguments["login"] == nil && len(targets) == 1 })
	if index < 0 {
		return textResult(`"login" must name one of the logins that list_systems shows.`, true)
	}
	delete(arguments, "login")
	if call.Params.Name != business.Resume && arguments["route"] == nil {
		arguments["route"], _ = json.Marshal(targets[index].Route) // A string always encodes.
	}
	result, err := targets[index].session.CallTool(ctx, &mcp.CallToolParams{Name: call.Params.Name, Arguments: arguments})
	if err != nil {
		return textResult(explain(err, call.Params.Name, targets[index].Name), true)
	}
	return &mcp.CallToolResult{Content: result.Content, IsError: result.IsError}
}

// explain says why a call got no result. Only one that may have reached a business system is told to check.
func explain(err error, tool, login string) string {
	unsent, isUnsent := errors.AsType[unsentError](err)
	switch code := fault.Code(err); {
	case code == "unauthorized" || code == "invalid_grant":
		return fmt.Sprintf("Nothing was sent: the login %q was revoked or has expired. Ask the person to run `bulkhead agent login` again.", login)
	case isUnsent:
		return "Nothing was sent: " + unsent.Error() + "."
	case tool == business.SearchTools:
		return "The host gave no result: " + fault.Plain(err) + "."
	}
	return "The host gave no result: " + fault.Plain(err) + ". Send the same call again, unchanged, to check whether it happened: a write is not sent twice."
}

func textResult(content string, isError bool) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: content}}, IsError: isError}
}
