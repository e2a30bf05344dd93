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
