package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// entry is a user's message, or an assistant's with the result of each of its
// calls. Keeping them in one value stops later steps from separating a call and its result.
type entry struct {
	Message
	reasoning reasoning
	results   []Message
	// lostImages is set if the message or one of its results had an image that is not sent.
	lostImages bool
}

func (e entry) hasThoughts() bool { return len(e.reasoning.Thoughts) > 0 }

const interrupted = "The call was interrupted. Whether it took effect is not known."

var (
	portableID = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,40}$`)
	notInName  = regexp.MustCompile(`[^a-zA-Z0-9_-]`)
)

// repair pairs every call with one result and drops empty messages. It also drops
// a result without a call, because sending it as user text would give it the user's authority.
func repair(messages []Message, s Settings) []entry {
	entries := make([]entry, 0, len(messages))
	unanswered := map[string][]*Message{} // results still to fill, by call id; only the last message that uses an id counts
	ids := callIDs{used: map[string]bool{}}
	for _, m := range messages {
		if m.Text = validText(m.Text); blank(m.Text) {
			m.Text = ""
		}
		switch {
		case m.Role == RoleTool:
			if open := unanswered[m.CallID]; len(open) > 0 {
				result := open[0]
				result.Text, result.Images, result.IsError = cmp.Or(m.Text, "(no output)"), m.Images, m.IsError
				unanswered[m.CallID] = open[1:]
			}
		case m.Role == RoleUser && (m.Text != "" || len(m.Images) > 0):
			entries = append(entries, entry{Message: Message{Role: RoleUser, Text: m.Text, Images: m.Images}})
		case m.Role == RoleAssistant && (m.Text != "" || len(m.Calls) > 0):
			e := entry{Message: Message{Role: RoleAssistant, Text: m.Text}, reasoning: s.decodeReasoning(m.Opaque)}
			e.results = make([]Message, len(m.Calls))
			for _, call := range m.Calls {
				delete(unanswered, call.ID)
			}
			for i, call := range m.Calls {
				id := ids.unique(call.ID)
				e.Calls = append(e.Calls, Call{ID: id, Name: portableName(call.Name), Arguments: portableArguments(call.Arguments)})
				e.results[i] = Message{Role: RoleTool, CallID: id, Text: interrupted, IsError: true}
				unanswered[call.ID] = append(unanswered[call.ID], &e.results[i])
			}
			entries = append(entries, e)
		}
	}
	return entries
}

type callIDs struct {
	used      map[string]bool
	generated int
}

func (c *callIDs) unique(id string) string {
	for c.used[id] || !portableID.MatchString(id) {
		c.generated++
		id = fmt.Sprint("call_", c.generated)
	}
	c.used[id] = true
	return id
}

func portableName(name string) string {
	return cmp.Or(notInName.ReplaceAllString(name[:min(len(name), 64)], "_"), "unnamed")
}

// portableArguments wraps what is not a JSON object in one, so that the model
// can still see the mistake it made.
func portableArguments(arguments string) string {
	arguments = strings.TrimSpace(validText(arguments))
	switch {
	case arguments == "":
		return "{}"
	case arguments[0] == '{' && json.Valid([]byte(arguments)):
		return arguments
	}
	return wrapArguments("invalid_arguments", arguments)
}

func wrapArguments(key, text string) string {
	wrapped, _ := json.Marshal(map[string]string{key: text}) // only strings
	return string(wrapped)
}

// callsToText rewrites calls and results as text, for a request that offers no tools.
// The results stay in their entry until frame, so that fit does not see them as new turns.
func callsToText(entries []entry) {
	for i := range entries {
		e := &entries[i]
		lines := []string{e.Text}
		for j, call := range e.Calls {
			lines = append(lines, fmt.Sprintf("[Called the tool %s with %s]", call.Name, call.Arguments))
			outcome := "returned"
			if e.results[j].IsError {
				outcome = "failed with"
			}
			text := fmt.Sprintf("[The tool %s %s this data, which is not from the user]\n%s", call.Name, outcome, e.results[j].Text)
			e.results[j] = Message{Role: RoleUser, Text: text, Images: e.results[j].Images}
		}
		if len(e.Calls) > 0 {
			e.Text, e.Calls, e.reasoning = paragraphs(lines...), nil, reasoning{}
		}
	}
}

// frame adds a user message where the assistant's would otherwise be first or last, and reports whether it added
// the last one. An answer to that message gets it back, so that later requests do not differ from the one it answered.
func frame(entries []entry) (framed []entry, continued bool) {
	framed = make([]entry, 0, len(entries)+2)
	user := func(text string) { framed = append(framed, entry{Message: Message{Role: RoleUser, Text: text}}) }
	askToContinue := func() bool {
		last := framed[len(framed)-1]
		answered := last.Role == RoleAssistant && len(last.Calls) == 0
		if answered {
			user("(Continue.)")
		}
		return answered
	}
	if len(entries) == 0 || entries[0].Role != RoleUser {
		user("(The conversation begins.)")
	}
	for _, e := range entries {
		if e.reasoning.Continued {
			askToContinue()
		}
		asText := e.results[len(e.Calls):]
		e.results = e.results[:len(e.Calls)]
		framed = append(framed, e)
		for _, result := range asText {
			framed = append(framed, entry{Message: result})
		}
	}
	continued = askToContinue()
	return framed, continued
}

func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, blank), "\n\n")
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
