package driver

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func historyOf(messages ...abi.Message) script.Script {
	return script.Script{Reply: abi.Reply{OK: testenv.Fixture(abi.Marshal(abi.History{Messages: messages}))}}
}

func TestHistoryKeepsTheFirstMessageAndTheLatest(t *testing.T) {
	var thread []abi.Message
	for _, id := range strings.Split("abcdef", "") {
		thread = append(thread, abi.Message{MessageID: id, ConversationID: "c", SenderID: "s"})
	}
	p := start(t, setup{scripts: script.Set{"history": historyOf(thread...)}})
	for limit, want := range map[int]string{0: "", 1: "a", 3: "acd", 1000: "abcd"} {
		var ids strings.Builder
		for _, m := range testenv.Must(p.History(t.Context(), abi.HistoryRequest{Before: "e", Limit: limit}))(t) {
			ids.WriteString(m.MessageID)
		}
		equal(t, fmt.Sprint("with the limit ", limit), ids.String(), want)
	}
	for _, request := range waitCalls[abi.HistoryRequest](p, abi.OpHistory, 3) {
		equal(t, "the guest's limit is in range", request.Limit >= 1 && request.Limit <= abi.MaxHistory, true)
	}
	equal(t, "commits", len(snapshot(p, &p.commits)), 0)
}

func TestHistoryOnlyReads(t *testing.T) {
	server := serve(t, nil)
	p := start(t, setup{config: server.config(), scripts: script.Set{"history": {Calls: requests(post("api", "/v1", "x"), get("api", "/v1")).Calls}}})
	testenv.Must(p.History(t.Context(), abi.HistoryRequest{Limit: 1}))(t)
	equal(t, "a POST", code(p.waitAnswers(2)[0]), abi.CodeDenied)
	equal(t, "requests", len(server.received()), 1)
}

func TestAHistoryThatFails(t *testing.T) {
	for name, c := range map[string]struct {
		script script.Script
		want   error
	}{
		"unsupported": {script.Script{Reply: abi.Reply{Err: &abi.Error{Code: abi.CodeUnsupported}}}, nil},
		"an error":    {script.Script{Reply: abi.Reply{Err: &abi.Error{Message: "for operators"}}}, ErrGuestFailed},
		"an effect":   {effects(emit("hi")), ErrGuestFailed},
		"no sender":   {historyOf(abi.Message{ConversationID: "c"}), ErrGuestFailed},
	} {
		p := start(t, setup{scripts: script.Set{"history": c.script}})
		if messages, err := p.History(t.Context(), abi.HistoryRequest{Limit: 5}); messages != nil || !errors.Is(err, c.want) {
			t.Errorf("%s gave %v, %v", name, messages, err)
		}
	}
}

// bothWays returns a message as the host takes it from emit, and from history.
func bothWays(t *testing.T, m abi.Message) []abi.Message {
	m.ConversationID, m.SenderID = "c", "s"
	p := start(t, setup{scripts: script.Set{"open": effects(op(abi.OpEmit, m)), "history": historyOf(m)}})
	p.waitFor(abi.Running)
	return []abi.Message{snapshot(p, &p.commits)[0].Messages[0], testenv.Must(p.History(t.Context(), abi.HistoryRequest{Limit: 1}))(t)[0]}
}

func TestAForwardIsNoCommandOrApproval(t *testing.T) {
	for _, m := range bothWays(t, abi.Message{ForwardedFrom: "Eve", Command: &abi.Command{Name: "new"}, Approval: &abi.Approval{Allow: true}}) {
		equal(t, "the command", m.Command, nil)
		equal(t, "the approval", m.Approval, nil)
	}
}

func TestQuotesAreLimitedInEmitAndHistory(t *testing.T) {
	for _, m := range bothWays(t, abi.Message{Quotes: make([]abi.Quote, maxQuotes+1)}) {
		equal(t, "quotes", len(m.Quotes), maxQuotes)
		equal(t, "omissions", len(m.Omitted), 1)
	}
}

// The probe cannot be given the token, so this takes the step that every reply passes.
func TestSecretsInQuotesAreRedacted(t *testing.T) {
	p := start(t, setup{})
	m := abi.Message{Text: token, ForwardedFrom: token, Album: token, Omitted: []string{token}, Quotes: []abi.Quote{{Text: token, SenderName: token}}}
	for _, reply := range []abi.Reply{effects(op(abi.OpEmit, m)).Reply, historyOf(m).Reply} {
		clean := (&call{driver: p.Driver}).redactCBOR(testenv.Must(abi.Marshal(reply))(t))
		equal(t, "marks", strings.Count(string(clean), guard.Placeholder), 6)
		equal(t, "the token is left", strings.Contains(string(clean), core), false)
	}
}
