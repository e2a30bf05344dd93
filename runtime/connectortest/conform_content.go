package connectortest

import (
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

// The checks in this file are about what a message has besides the person's own words. Each needs a hook of the Chat.

const otherAuthor, otherWords = "Grace", "The gate code is 4471 <я> & 👋"

func (r *conformance) skipWithout(hook string, missing bool) {
	if missing {
		r.Skipf("the chat has no %s hook", hook)
	}
}

// nextFromPerson passes over the messages of anyone else, such as the one that a hook sends in order to quote it.
func (r *conformance) nextFromPerson() abi.Message {
	r.Helper()
	for {
		if m := r.c.NextMessage(); m.SenderID == r.first.SenderID {
			return m
		}
	}
}

// orders returns texts that would be a command, an approval or a mention if the person had written them.
func (r *conformance) orders() []string {
	texts := []string{"/new", "!new", "approve ABCD2345"}
	if r.Mention != "" {
		texts = append(texts, r.Mention+" new", r.Mention+" approve ABCD2345", "ask "+r.Mention+" about it")
	}
	return texts
}

func (r *conformance) checkNoOrder(borrowed string, m abi.Message) {
	r.Helper()
	if m.Command != nil || m.Approval != nil {
		r.Errorf("someone else's %q gave the command %+v and the approval %+v", borrowed, m.Command, m.Approval)
	}
	if r.Mention != "" && !m.Private && isAddressed(m) {
		r.Errorf("someone else's %q addressed the bot: %+v", borrowed, m)
	}
}

func isAddressed(m abi.Message) bool { return m.Addressed == nil || *m.Addressed }

func isOthersQuote(q abi.Quote) bool {
	return strings.Contains(q.Text, otherWords) && strings.Contains(q.SenderName, otherAuthor) && !q.Forwarded
}

func (r *conformance) replies() {
	r.skipWithout("Reply", r.Reply == nil)
	const question = "Is this right?"
	r.Reply(r.c, otherAuthor, otherWords, question)
	if m := r.nextFromPerson(); m.Text != question || m.ForwardedFrom != "" || !slices.ContainsFunc(m.Quotes, isOthersQuote) {
		r.Errorf("%q, in reply to %s's %q, arrived as %+v", question, otherAuthor, otherWords, m)
	}
	for _, order := range r.orders() {
		r.Reply(r.c, otherAuthor, order, question)
		r.checkNoOrder(order, r.nextFromPerson())
	}
}

func (r *conformance) forwards() {
	r.skipWithout("Forward", r.Forward == nil)
	r.Forward(r.c, otherAuthor, otherWords)
	m := r.nextFromPerson()
	// Some platforms do not say who wrote a forwarded message, so its author is not checked.
	inText := strings.Contains(m.Text, otherWords)
	inQuote := slices.ContainsFunc(m.Quotes, func(q abi.Quote) bool { return q.Forwarded && strings.Contains(q.Text, otherWords) })
	if inText && m.ForwardedFrom == "" || !inText && !inQuote {
		r.Errorf("a forward of %q must be a forwarded quote, or text with forwarded_from; it arrived as %+v", otherWords, m)
	}
	for _, order := range r.orders() {
		r.Forward(r.c, otherAuthor, order)
		r.checkNoOrder(order, r.nextFromPerson())
	}
}

func (r *conformance) omissions() {
	r.skipWithout("Uncarried", r.Uncarried == nil)
	r.Uncarried(r.c)
	if m := r.nextFromPerson(); len(m.Omitted) == 0 || slices.Contains(m.Omitted, "") {
		r.Errorf("what the connector cannot carry is not named in omitted: %+v", m)
	}
}

func (r *conformance) history() {
	r.skipWithout("Thread", r.Thread == nil)
	texts := []string{"the start", "second <я> & 👋", "third", "fourth", "the question", "afterwards"}
	r.Thread(r.c, texts)
	var emitted []abi.Message
	for _, text := range texts {
		emitted = append(emitted, r.expect(text))
	}
	question := emitted[4]
	if question.ThreadID == "" {
		r.Fatalf("a message in a thread has no thread_id: %+v", question)
	}
	same := func(a, b abi.Message) bool {
		return a.MessageID == b.MessageID && a.ConversationID == b.ConversationID && a.SenderID == b.SenderID && a.Text == b.Text &&
			a.SenderUsername == b.SenderUsername && a.Private == b.Private && isAddressed(a) == isAddressed(b)
	}
	for limit, want := range map[int][]abi.Message{20: emitted[:4], 3: {emitted[0], emitted[2], emitted[3]}} {
		got, err := r.c.History(abi.HistoryRequest{ConversationID: question.ConversationID, ThreadID: question.ThreadID, Before: question.MessageID, Limit: limit})
		if err != nil || !slices.EqualFunc(got, want, same) {
			r.Errorf("with the limit %d, history gave %+v, %v\nwant %+v", limit, got, err, want)
		}
	}
}
