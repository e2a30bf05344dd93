package standalone

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/schemacheck"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

// Caller says who invokes an operation.
type Caller struct {
	Subject, Tenant string
	// SubjectField names a parameter or body field in which the subject is put.
	SubjectField string
}

// run is one Call.
type run struct {
	driver    *driver.Driver
	recording *driver.Recording
	volatile  map[string][]byte
	report    Report
}

// Call runs one op. The guest's requests really leave, unless the settings are offline. Its effects are checked, and
// not carried out. The report is nil if the module was not called, and otherwise also comes with an error.
func (m *Module) Call(ctx context.Context, settings Settings, in Input, caller Caller) (*Report, error) {
	if err := m.checkOp(in.Op); err != nil {
		return nil, err
	}
	granted, missing, err := m.grant(settings)
	if err != nil {
		return nil, err
	}
	transport, err := settings.transport()
	if err != nil {
		return nil, err
	}
	store := &memory{state: rawEntries(settings.State), log: []Line{}}
	r := &run{
		driver:   driver.New(driver.Config{Grant: granted, Module: m.compiled, Transport: transport, Store: store}),
		volatile: rawEntries(settings.Volatile), report: Report{Op: in.Op, Notes: []string{}, Missing: missing},
	}
	ctx, r.recording = driver.Record(ctx)
	err = r.call(ctx, in, caller)
	r.driver.Close()
	r.report.add(r.recording)
	r.report.Log, r.report.RefusedAddress = store.log, store.refused
	return &r.report, err
}

// checkOp refuses an op that a host would never pass to this connector.
func (m *Module) checkOp(op abi.Op) error {
	var needs string
	switch {
	case op == abi.OpWebhook && m.Manifest.Webhook == nil:
		needs = "webhook"
	case slices.Contains([]abi.Op{abi.OpTools, abi.OpInvoke}, op) && m.Manifest.Tools == nil:
		needs = "tools"
	case slices.Contains([]abi.Op{abi.OpRender, abi.OpSend, abi.OpAction, abi.OpAttachment, abi.OpHistory}, op) && m.Manifest.Channel == nil:
		needs = "channel"
	default:
		return nil
	}
	return fault.New(fault.Invalid, "unsupported", "a host never calls %s in %s, since its manifest has no %q", op, m.Manifest.ID, needs)
}

func (r *run) call(ctx context.Context, in Input, caller Caller) error {
	if in.Op == abi.OpTools {
		toolset, err := r.tools(ctx)
		if err == nil {
			r.report.Result = fromABI(toolset)
		}
		return err
	}
	switch args := in.args.(type) {
	case *invocation:
		return r.invoke(ctx, args, caller)
	case *delivery:
		return r.send(ctx, args)
	case *abi.WebhookRequest:
		request := verify.Request{Method: strings.ToUpper(args.Method), Path: args.Path, Query: args.Query, Header: http.Header{}, Body: args.Body}
		for name, value := range args.Headers {
			request.Header.Add(name, value)
		}
		return r.once(ctx, in.Op, r.driver.WebhookForGuest(request))
	}
	return r.once(ctx, in.Op, in.args)
}

func (r *run) once(ctx context.Context, op abi.Op, args any) error {
	// A result of the wrong shape fails here as it would on a host.
	result := map[abi.Op]any{abi.OpRender: &abi.Rendered{}, abi.OpSend: &abi.Sent{}, abi.OpAttachment: &abi.File{}, abi.OpHistory: &abi.History{}}[op]
	outcome, err := r.driver.Once(ctx, op, args, result, r.volatile)
	r.report.Outcome = string(outcome)
	return err
}

// send delivers a part, or renders a text and delivers its parts until one fails.
func (r *run) send(ctx context.Context, d *delivery) error {
	hasPart := d.Part.Text != "" || len(d.Part.Data) > 0 || d.Part.File != nil
	if hasPart == (d.Text != "") {
		return fault.Request("text", `send needs either a text, or a "part" as render returns it`)
	} else if hasPart {
		return r.once(ctx, abi.OpSend, d.Delivery)
	}
	var rendered abi.Rendered
	message := abi.Outgoing{ConversationID: d.ConversationID, ThreadID: d.ThreadID, ReplyTo: d.ReplyTo, Text: d.Text}
	if _, err := r.driver.Once(ctx, abi.OpRender, message, &rendered, r.volatile); err != nil && !errors.Is(err, driver.ErrUnsupported) {
		return fmt.Errorf("render: %w", err)
	}
	if len(rendered.Parts) == 0 {
		rendered.Parts = []abi.Part{{Text: d.Text}}
	}
	for i, part := range rendered.Parts {
		next := d.Delivery
		next.Key, next.Index, next.Count, next.Part = fmt.Sprint(d.Key, "-", i), i, len(rendered.Parts), part
		if err := r.once(ctx, abi.OpSend, next); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) tools(ctx context.Context) (abi.Toolset, error) {
	toolset, err := r.driver.Tools(ctx)
	if err != nil {
		return toolset, fault.New(fault.Upstream, "connector_failed", "the operations cannot be listed: %v", err)
	}
	return toolset, nil
}

// invoke finds the operation in the guest's list, checks the arguments against its schema, and calls it.
func (r *run) invoke(ctx context.Context, in *invocation, caller Caller) error {
	toolset, err := r.tools(ctx)
	r.recording.Result = nil
	if err != nil {
		return err
	}
	operation, err := findOperation(toolset, in.Name)
	if err != nil {
		return err
	}
	arguments := string(in.Arguments)
	_ = json.Unmarshal(in.Arguments, &arguments) // It stays as it is, unless it is a JSON string.
	if err := checkArguments(ctx, operation, arguments); err != nil {
		return err
	}
	if operation.Approval {
		r.report.Notes = append(r.report.Notes, "on a host, a person must approve this operation first")
	}
	identity := grant.Identity{Subject: caller.Subject, Tenant: caller.Tenant, SubjectField: caller.SubjectField, Invocation: rand.Text()}
	invoked := r.driver.Invoke(ctx, operation, arguments, identity)
	r.report.Outcome, r.report.Result = string(invoked.Outcome), map[string]any{"text": invoked.Text}
	if invoked.Outcome == driver.Executed {
		return nil
	}
	return fault.New(fault.Upstream, string(invoked.Outcome), "the call of %s is %s: %.500s", operation.Name, invoked.Outcome, cmp.Or(invoked.Answer, invoked.Text))
}

func findOperation(toolset abi.Toolset, name string) (abi.Operation, error) {
	var names []string
	for _, operation := range toolset.Operations {
		if operation.Name == name {
			return operation, nil
		}
		names = append(names, operation.Name)
	}
	for _, skipped := range toolset.Skipped {
		if skipped.Name == name {
			return abi.Operation{}, fault.New(fault.NotFound, "not_found", "the operation %q is skipped: %s", name, skipped.Reason)
		}
	}
	return abi.Operation{}, fault.New(fault.NotFound, "not_found", "there is no operation %q; the connector has %.1000s", name, cmp.Or(strings.Join(names, ", "), "none"))
}

func checkArguments(ctx context.Context, operation abi.Operation, text string) error {
	schema, err := schemacheck.Parse(operation.Schema)
	if err != nil {
		return fault.New(fault.Upstream, "connector_failed", "the schema of %s is not valid JSON Schema: %v", operation.Name, err)
	}
	arguments, err := grant.DecodeObject([]byte(text))
	if err == nil {
		err = schema.Check(ctx, arguments)
	}
	if err != nil {
		return fault.New(fault.Invalid, "invalid_arguments", "the arguments do not fit the schema of %s:\n%v", operation.Name, err).At("arguments")
	}
	return nil
}
