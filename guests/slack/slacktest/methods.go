package slacktest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// arguments lists what each method accepts here. Those before "|" are required.
var arguments = map[string]string{
	"auth.test":                    "|",
	"apps.connections.open":        "|",
	"chat.postMessage":             "channel text | blocks thread_ts parse link_names mrkdwn unfurl_links unfurl_media",
	"chat.update":                  "channel ts text | blocks parse link_names",
	"chat.delete":                  "channel ts |",
	"reactions.add":                "channel timestamp name |",
	"conversations.replies":        "channel ts | cursor latest limit",
	"files.info":                   "file |",
	"files.getUploadURLExternal":   "filename length |",
	"files.completeUploadExternal": "files | channel_id thread_ts",
}

func readArguments(method string, r *http.Request) (params Object, errorCode string) {
	token := BotToken
	if method == "apps.connections.open" || method == "auth.test" && bearer(r) == AppToken {
		token = AppToken
	}
	required, optional, known := strings.Cut(arguments[method], "|")
	switch {
	case !known:
		return nil, "unknown_method"
	case r.Header.Get("Authorization") == "":
		return nil, "not_authed"
	case bearer(r) != token:
		return nil, "invalid_auth"
	case r.Header.Get("Content-Type") == "application/json; charset=utf-8" && !strings.HasPrefix(method, "files."):
		if json.NewDecoder(r.Body).Decode(&params) != nil {
			return nil, "invalid_json"
		}
	case r.ParseForm() == nil:
		params = Object{}
		for name := range r.Form {
			params[name] = r.Form.Get(name)
		}
	}
	for name := range params {
		if !slices.Contains(strings.Fields(required+optional), name) {
			return params, "invalid_arg_name"
		}
	}
	if slices.ContainsFunc(strings.Fields(required), func(name string) bool { return text(params, name) == "" }) {
		return params, "invalid_arguments"
	}
	return params, ""
}

func bearer(r *http.Request) string {
	if token, found := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); found {
		return token
	}
	return ""
}

func text(object Object, name string) string {
	value, _ := object[name].(string)
	return value
}

// next returns a new id, and a message timestamp made from it.
func (s *Server) next() (id, ts string) {
	s.serial++
	return strconv.Itoa(s.serial), fmt.Sprintf("1700000000.%06d", s.serial*100)
}

func (s *Server) apply(method string, params Object) (answer Object, errorCode string) {
	id, ts := s.next()
	answer = Object{}
	switch method {
	case "auth.test":
		answer = Object{"user_id": BotID, "user": "mybot", "team": "Test", "team_id": "T1", "bot_id": "B1"}
	case "apps.connections.open":
		s.tickets[Confidential+id] = true
		answer["url"] = "ws" + s.URL[4:] + "/link/?ticket=" + Confidential + id + "&app_id=A1"
	case "chat.postMessage", "chat.update":
		shown, errorCode := show(params)
		if errorCode != "" {
			return answer, errorCode
		}
		if shown.TS == "" {
			shown.TS = ts
			// Slack sends an app's own messages to it too.
			s.push(Event(Object{"type": "message", "channel": shown.Channel, "user": BotID, "bot_id": "B1", "ts": ts, "text": params["text"]}))
		}
		s.AddSentLocked(shown)
		answer["ts"] = shown.TS
	case "conversations.replies":
		return s.replies(params)
	case "files.info":
		f := s.files[text(params, "file")]
		if f == nil {
			return answer, "file_not_found"
		}
		answer["file"] = s.describe(text(params, "file"))
	case "files.getUploadURLExternal":
		size, _ := strconv.Atoi(text(params, "length")) // a wrong one fails the upload
		s.files["F"+id] = &file{name: text(params, "filename"), size: size}
		answer = Object{"file_id": "F" + id, "upload_url": s.URL + "/upload/v1/F" + id}
	case "files.completeUploadExternal":
		var list []struct{ ID string }
		if json.Unmarshal([]byte(text(params, "files")), &list) != nil || len(list) != 1 || s.files[list[0].ID] == nil || s.files[list[0].ID].data == nil {
			return answer, "file_not_found"
		}
		s.AddSentLocked(Shown{Channel: text(params, "channel_id"), Thread: text(params, "thread_ts"), File: s.files[list[0].ID].data})
	}
	return answer, ""
}

// AddFile stores a file, and returns it as an entry of a message's files. Any fields are added to its description.
func (s *Server) AddFile(name, mediaType string, data []byte, fields ...Object) Object {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	id, _ := s.next()
	s.files["F"+id] = &file{name, mediaType, len(data), data, Object{}}
	for _, more := range fields {
		maps.Copy(s.files["F"+id].fields, more)
	}
	return s.describe("F" + id)
}

func (s *Server) describe(id string) Object {
	f, address := s.files[id], s.URL+"/files-pri/"+id
	described := Object{
		"id": id, "name": f.name, "mimetype": f.mediaType, "size": f.size, "mode": "hosted", "file_access": "visible",
		"url_private": address + "/name", "url_private_download": address + "/download/name",
	}
	maps.Copy(described, f.fields)
	return described
}

// Shown is a message of the bot's, a file, or an edit.
type Shown struct {
	Channel, Thread, TS string
	// Text is what the blocks show, with a line feed between sections.
	Text string
	// Pings says that Slack would notify someone of a mention.
	Pings   bool
	File    []byte
	Buttons map[string]Object
}

// node is a block, or anything within one.
type node struct {
	Type, URL, Value string
	Action           string `json:"action_id"`
	Text             any
	Elements         []node
}

var (
	explicitMention = regexp.MustCompile(`<[!@]`)
	typedMention    = regexp.MustCompile(`@\w`)
	sectionTypes    = []string{"rich_text_section", "rich_text_quote", "rich_text_preformatted"}
)

func show(params Object) (shown Shown, errorCode string) {
	fallback := text(params, "text")
	shown = Shown{Channel: text(params, "channel"), Thread: text(params, "thread_ts"), TS: text(params, "ts"), Buttons: map[string]Object{}}
	// By default Slack looks for @names in an edit, but not in a new message.
	searched := params["link_names"] == true || params["parse"] != "none" && (params["parse"] != nil || shown.TS != "")
	shown.Pings = explicitMention.MatchString(fallback) || searched && typedMention.MatchString(fallback)
	if len(utf16.Encode([]rune(fallback))) > 4000 {
		return shown, "msg_too_long"
	}
	var blocks []node
	encoded, _ := json.Marshal(params["blocks"]) // it was decoded from JSON
	if json.Unmarshal(encoded, &blocks) != nil || len(blocks) == 0 || len(blocks) > 50 {
		return shown, "invalid_blocks"
	}
	for _, block := range blocks {
		if len(block.Elements) == 0 || slices.ContainsFunc(block.Elements, func(n node) bool { return !shown.add(block.Type, n) }) {
			return shown, "invalid_blocks"
		}
	}
	shown.Text = strings.TrimSuffix(shown.Text, "\n")
	return shown, ""
}

// add reads an element of a block, and reports whether it is valid there.
func (s *Shown) add(block string, n node) bool {
	if block == "actions" {
		label, _ := n.Text.(Object)
		s.Buttons[text(label, "text")] = Object{"type": "button", "action_id": n.Action, "value": n.Value}
		return n.Type == "button" && label["type"] == "plain_text" && n.Action != "" && len(n.Value) <= 2000
	}
	for _, element := range n.Elements {
		content, _ := element.Text.(string)
		switch {
		case element.Type == "user", element.Type == "usergroup", element.Type == "broadcast":
			s.Pings = true
		case element.Type == "text" && content != "" && element.URL == "", element.Type == "link" && element.URL != "":
			s.Text += content
		default:
			return false
		}
	}
	s.Text += "\n"
	return block == "rich_text" && slices.Contains(sectionTypes, n.Type) && len(n.Elements) > 0
}
