package model

import (
	"encoding/json"
	"strings"
)

// reasoningDetails accumulates OpenRouter's reasoning_details, which hold the signatures of the model behind it.
type reasoningDetails struct {
	seen bool // an empty list must come back too
	list []*reasoningDetail
}

type reasoningDetail struct {
	fields    map[string]json.RawMessage
	textField string
	text      strings.Builder
}

// detailTextFields names the field that arrives in pieces, by the type of detail.
var detailTextFields = map[string]string{"reasoning.text": "text", "reasoning.summary": "summary"}

// add joins the pieces of a text, since its signature comes with the last piece and covers them all.
func (d *reasoningDetails) add(fragments []map[string]json.RawMessage, size *answerSize) {
	d.seen = d.seen || fragments != nil
	for _, fragment := range fragments {
		textField := detailTextFields[jsonText(fragment["type"])]
		if len(d.list) == 0 || !d.list[len(d.list)-1].continuesWith(fragment, textField) {
			d.list = append(d.list, &reasoningDetail{fields: map[string]json.RawMessage{}, textField: textField})
			size.bytes += partBytes
		}
		detail := d.list[len(d.list)-1]
		for name, value := range fragment {
			if name == textField && textField != "" {
				size.add(jsonText(value))
				detail.text.WriteString(jsonText(value))
			} else if known, ok := detail.fields[name]; !ok || jsonText(known) == "" && jsonText(value) != "" {
				size.bytes += len(name) + len(value)
				detail.fields[name] = value
			}
		}
	}
}

func (d *reasoningDetail) continuesWith(fragment map[string]json.RawMessage, textField string) bool {
	signed := jsonText(d.fields["signature"]) != ""
	adds := jsonText(fragment[textField]) != "" || jsonText(fragment["signature"]) != ""
	sameIndex := fragment["index"] == nil || string(fragment["index"]) == string(d.fields["index"])
	return textField != "" && textField == d.textField && sameIndex && (!signed || !adds)
}

func (d *reasoningDetails) encode() json.RawMessage {
	list := []map[string]json.RawMessage{}
	for _, detail := range d.list {
		if detail.textField != "" {
			detail.fields[detail.textField], _ = json.Marshal(detail.text.String())
		}
		list = append(list, detail.fields)
	}
	encoded, _ := json.Marshal(list) // it came out of valid JSON
	return encoded
}
