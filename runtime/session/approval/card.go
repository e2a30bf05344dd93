package approval

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// Card is what a person is shown. Masked removes the saved secrets from it.
type Card struct {
	Arguments json.RawMessage `json:"arguments"`
	// Notes say in plain words what the call would do.
	Notes []string `json:"notes"`
}

func emptyCard() Card { return Card{Arguments: json.RawMessage("{}"), Notes: []string{}} }

// Masked returns the card with a placeholder for each secret.
func (c Card) Masked(secrets *guard.Guard) (Card, error) {
	masked := Card{Notes: make([]string, len(c.Notes))}
	for i, note := range c.Notes {
		masked.Notes[i] = secrets.RedactString(note)
	}
	// Each string and number is masked on its own, so the JSON stays valid and keeps its order and layout.
	decoder := json.NewDecoder(bytes.NewReader(c.Arguments))
	decoder.UseNumber()
	for done := 0; done < len(c.Arguments); done = int(decoder.InputOffset()) {
		token, err := decoder.Token()
		if err != nil {
			return Card{}, err
		}
		source := c.Arguments[done:decoder.InputOffset()]
		text, _ := token.(string)
		if number, isNumber := token.(json.Number); isNumber {
			text = number.String()
		}
		if clean := secrets.RedactString(text); clean != text {
			separator := source[:len(source)-len(bytes.TrimLeft(source, " \t\r\n,:"))]
			encoded, _ := json.Marshal(clean) // A string always encodes.
			source = append(bytes.Clone(separator), encoded...)
		}
		masked.Arguments = append(masked.Arguments, source...)
	}
	return masked, nil
}

// ArgumentsText returns the arguments of one of the host's own tools as lines that start with a name. A text is shown
// as it is, and a switch as on or off. The lines of a longer value are marked, so that none can pass for a name.
func (c Card) ArgumentsText() string {
	decoder := json.NewDecoder(bytes.NewReader(c.Arguments))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return string(c.Arguments)
	}
	var lines []string
	for decoder.More() {
		name, err := decoder.Token()
		var value json.RawMessage
		if err != nil || decoder.Decode(&value) != nil {
			return string(c.Arguments)
		}
		text := cmp.Or(map[string]string{"true": "on", "false": "off"}[string(value)], string(value))
		if value[0] == '"' && json.Unmarshal(value, &text) != nil {
			return string(c.Arguments)
		}
		if text = invisible.ReplaceAllStringFunc(text, escape); strings.Contains(text, "\n") {
			lines = append(lines, fmt.Sprintf("%s:\n| %s", name, strings.ReplaceAll(text, "\n", "\n| ")))
		} else {
			lines = append(lines, fmt.Sprintf("%s: %s", name, text))
		}
	}
	return strings.Join(lines, "\n")
}

// SearchText returns the notes, and each of the arguments' names and values, for a search.
func (c Card) SearchText() string {
	lines := slices.Clone(c.Notes)
	decoder := json.NewDecoder(bytes.NewReader(c.Arguments))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch token.(type) {
		case json.Delim:
		case nil:
			lines = append(lines, "null")
		default:
			// A row of the page has a colon after each name.
			lines = append(lines, fmt.Sprint(token, ":"))
		}
	}
	return strings.Join(lines, "\n")
}

// invisible matches the characters that would hide or reorder what a person approves.
var invisible = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x{9f}\p{Cf}\p{Zl}\p{Zp}]`)

func escape(character string) string {
	r, _ := utf8.DecodeRuneInString(character)
	return fmt.Sprintf(`\u{%x}`, r)
}
