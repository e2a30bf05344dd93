package model

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
)

// reasoning is what Message.Opaque holds. Earlier versions stored only the first three fields.
type reasoning struct {
	Provider Provider  `json:"provider"`
	Model    string    `json:"model"`
	Thoughts []thought `json:"thoughts"`

	// Layout is the order of the answer's blocks. TextBytes and TextSum show whether its text has been changed since.
	Layout    []part `json:"layout,omitempty"`
	TextBytes int    `json:"text_bytes,omitempty"`
	TextSum   uint32 `json:"text_sum,omitempty"`
	// Prefix is a hash of the request that was answered, if the thoughts are valid only after that request.
	Prefix string `json:"prefix,omitempty"`
	// Fresh means that the server refused the earlier thoughts, so they are not sent again.
	Fresh bool `json:"fresh,omitempty"`
	// Continued means that the request ended with a message that frame added.
	Continued bool `json:"continued,omitempty"`
}

// thought is one piece of reasoning that the provider wants back in later requests.
type thought struct {
	Text      string `json:"text,omitempty"`
	Signature string `json:"signature,omitempty"`
	Redacted  string `json:"redacted,omitempty"`
	// Place names the field of an OpenAI message that held the thought. Raw is that field's JSON, unless it was text.
	// For the Responses API, Raw is the reasoning item, or a message of commentary.
	Place string          `json:"place,omitempty"`
	Raw   json.RawMessage `json:"raw,omitempty"`
}

// encryptedBytesPerToken is for reasoning that comes back encrypted and in base64, which the model reads in full.
const encryptedBytesPerToken = 5

func (r reasoning) tokens() int {
	total := 0
	for _, t := range r.Thoughts {
		total += max(tokens(t.Text), (len(t.Signature)+len(t.Redacted)+len(t.Raw))/encryptedBytesPerToken)
	}
	return total
}

// callSignatures returns the thoughts without which Gemini refuses a turn.
func (r reasoning) callSignatures() []thought {
	return slices.DeleteFunc(slices.Clone(r.Thoughts), func(t thought) bool { return !strings.HasSuffix(t.Place, ".extra_content") })
}

func (p prompt) hasThoughts() bool { return slices.ContainsFunc(p.entries, entry.hasThoughts) }

// encodeReasoning returns nil if the message's own fields say all that there is to replay.
func (s Settings) encodeReasoning(a *answer, p prompt) json.RawMessage {
	r := reasoning{Provider: s.Provider, Model: s.Model, Thoughts: a.thoughts, Fresh: p.fresh, Continued: p.continued}
	if len(a.thoughts) > 0 {
		r.Prefix = p.prefix
	}
	if text := a.text.String(); !plainLayout(a.layout) {
		r.Layout, r.TextBytes, r.TextSum = a.layout, len(text), crc32.ChecksumIEEE([]byte(text))
	}
	if len(r.Thoughts) == 0 && r.Layout == nil && !r.Fresh && !r.Continued {
		return nil
	}
	opaque, _ := json.Marshal(r) // Raw came out of valid JSON.
	return opaque
}

// decodeReasoning returns the reasoning in opaque if this model wrote it.
func (s Settings) decodeReasoning(opaque json.RawMessage) reasoning {
	var r reasoning
	if len(opaque) == 0 || json.Unmarshal(opaque, &r) != nil || r.Provider != s.Provider || r.Model != s.Model {
		return reasoning{}
	}
	return r
}

// dropRefusedThoughts drops the thoughts before the last fresh answer, or all of them.
func dropRefusedThoughts(entries []entry, all bool) {
	for i := range slices.Backward(entries) {
		if all {
			entries[i].reasoning.Thoughts = nil
		}
		all = all || entries[i].reasoning.Fresh
	}
}

// signsPrefix reports whether the model may be Claude. Its signatures cover the system prompt, the tools and every
// earlier message, and the API refuses a thinking block once one of those has changed.
func (s Settings) signsPrefix() bool {
	return s.Provider == Anthropic || strings.Contains(strings.ToLower(s.Model), "claude")
}

// dropStaleThoughts drops the thoughts that were written after another prefix, and returns the hash of the whole prompt.
// A change makes all later thoughts stale, so the ones that remain have no gap, which the API would refuse too.
func dropStaleThoughts(p prompt) string {
	hash := sha256.New()
	add := func(texts ...string) {
		for _, text := range texts {
			fmt.Fprintf(hash, "%d:", len(text))
			_, _ = io.WriteString(hash, text)
		}
	}
	addMessage := func(m Message) {
		add(string(m.Role), m.Text, m.CallID, fmt.Sprint(m.IsError, len(m.Images), len(m.Calls)))
		for _, image := range m.Images {
			add(fmt.Sprint(sha256.Sum256(image.Data)))
		}
		for _, call := range m.Calls {
			add(call.ID, call.Name, call.Arguments)
		}
	}
	sum := func() string { return hex.EncodeToString(hash.Sum(nil)[:16]) }
	add(p.system)
	for _, tool := range p.tools {
		add(tool.Name, tool.Description, string(tool.Schema))
	}
	for i, e := range p.entries {
		if e.reasoning.Prefix != "" && e.reasoning.Prefix != sum() {
			p.entries[i].reasoning.Thoughts = nil
		}
		addMessage(e.Message)
		for _, result := range e.results {
			addMessage(result)
		}
	}
	return sum()
}
