package telegramtest

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/datatest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Request is a call of a Bot API method.
type Request struct {
	Method string
	// Params has numbers as json.Number, and a form's file as a File.
	Params Object
	// MessageID is the id of the message that the request created, if any.
	MessageID int64
}

// File is an uploaded file.
type File struct {
	Name string
	Data []byte
}

// Param returns a parameter as text: a string as it is, another value as JSON, and "" if absent.
func (r Request) Param(name string) string {
	switch value := r.Params[name].(type) {
	case nil:
		return ""
	case string:
		return value
	default:
		encoded, _ := json.Marshal(value) // it was decoded from JSON
		return string(encoded)
	}
}

func (r Request) number(name string) int64 {
	number, _ := strconv.ParseInt(r.Param(name), 10, 64)
	return number
}

// Text returns the text as a chat would show it, without its markup.
func (r Request) Text() string {
	text, _ := r.shown()
	return text
}

// Buttons returns the callback data of each button, by its label.
func (r Request) Buttons() map[string]string {
	var markup struct {
		Rows [][]map[string]string `json:"inline_keyboard"`
	}
	_ = json.Unmarshal([]byte(r.Param("reply_markup")), &markup) // without it there are no buttons
	buttons := map[string]string{}
	for _, button := range slices.Concat(markup.Rows...) {
		buttons[button["text"]] = button["callback_data"]
	}
	return buttons
}

var tags = []string{"b", "i", "u", "s", "a", "code", "pre", "blockquote"}

// shown reads Telegram's HTML, which is strict enough to be read as XML.
func (r Request) shown() (string, error) {
	if r.Param("parse_mode") != "HTML" {
		return r.Param("text"), nil
	}
	var text strings.Builder
	for decoder := xml.NewDecoder(strings.NewReader(r.Param("text"))); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return text.String(), nil
		} else if err != nil {
			return "", err
		}
		switch token := token.(type) {
		case xml.CharData:
			text.Write(token)
		case xml.StartElement:
			if !slices.Contains(tags, token.Name.Local) {
				return "", fmt.Errorf("unsupported start tag %q", token.Name.Local)
			}
		}
	}
}

func readRequest(method string, r *http.Request) (Request, error) {
	request := Request{Method: method, Params: Object{}}
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") {
		body, err := io.ReadAll(r.Body)
		return request, errors.Join(err, decodeJSON(string(body), &request.Params))
	}
	form, err := r.MultipartReader()
	if err != nil {
		return request, err
	}
	for {
		part, err := form.NextPart()
		if errors.Is(err, io.EOF) {
			return request, nil
		} else if err != nil {
			return request, err
		}
		data, err := io.ReadAll(part)
		if err != nil {
			return request, err
		}
		// A form holds numbers and objects as JSON, and strings as they are.
		var value any
		if part.FileName() != "" {
			value = File{Name: part.FileName(), Data: data}
		} else if !json.Valid(data) || decodeJSON(string(data), &value) != nil {
			value = string(data)
		}
		request.Params[part.FormName()] = value
	}
}

func decodeJSON(text string, into any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// spec is a machine-readable description of the Bot API.
type spec struct {
	Methods, Types map[string]struct {
		Fields   []field
		Subtypes []string
	}
}

type field struct {
	Name     string
	Types    []string
	Required bool
}

const specFile = "telegram-bot-api.json"

// loadSpec returns nil if the data is absent. It reports that in a subtest, which is
// skipped, so that the rest of the caller's test still runs.
func loadSpec(t *testing.T) *spec {
	t.Helper()
	data, found := datatest.Find(t, specFile)
	if !found {
		t.Run("requests match the Bot API", func(t *testing.T) { datatest.Missing(t, specFile) })
		return nil
	}
	return parseSpec(t, data)
}

func parseSpec(t *testing.T, data []byte) *spec {
	t.Helper()
	var s spec
	testenv.Check(t, json.Unmarshal(data, &s))
	return &s
}

// check accepts every request if there is no spec. loadSpec has reported that.
func (s *spec) check(r Request) error {
	if s == nil {
		return nil
	}
	method, known := s.Methods[r.Method]
	if !known {
		return fmt.Errorf("there is no method %q", r.Method)
	}
	return s.checkFields(r.Method, method.Fields, r.Params)
}

func (s *spec) checkFields(owner string, fields []field, object Object) error {
	for name := range object {
		if !slices.ContainsFunc(fields, func(f field) bool { return f.Name == name }) {
			return fmt.Errorf("%s has no field %q", owner, name)
		}
	}
	for _, f := range fields {
		value, given := object[f.Name]
		if (given || f.Required) && !slices.ContainsFunc(f.Types, func(kind string) bool { return s.fits(kind, value) }) {
			return fmt.Errorf("%s.%s must be %s, not %v", owner, f.Name, strings.Join(f.Types, " or "), value)
		}
	}
	return nil
}

func (s *spec) fits(kind string, value any) bool {
	switch value := value.(type) {
	case string:
		return kind == "String"
	case bool:
		return kind == "Boolean"
	case File:
		return kind == "InputFile"
	case json.Number:
		_, err := value.Int64()
		return kind == "Float" || kind == "Integer" && err == nil
	case []any:
		element, isArray := strings.CutPrefix(kind, "Array of ")
		return isArray && !slices.ContainsFunc(value, func(v any) bool { return !s.fits(element, v) })
	case Object:
		described, known := s.Types[kind]
		if len(described.Subtypes) > 0 {
			return slices.ContainsFunc(described.Subtypes, func(subtype string) bool { return s.fits(subtype, value) })
		}
		return known && s.checkFields(kind, described.Fields, value) == nil
	}
	return false
}
