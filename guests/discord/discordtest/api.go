package discordtest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

var routes = map[string]string{
	"gateway": "GET /api/v10/gateway/bot",
	"channel": "GET /api/v10/channels/{channel}",
	"roles":   "GET /api/v10/guilds/1/roles",
	"send":    "POST /api/v10/channels/{channel}/messages",
	"read":    "GET /api/v10/channels/{channel}/messages/{message}",
	"list":    "GET /api/v10/channels/{channel}/messages",
	"edit":    "PATCH /api/v10/channels/{channel}/messages/{message}",
	"delete":  "DELETE /api/v10/channels/{channel}/messages/{message}",
	"react":   "PUT /api/v10/channels/{channel}/messages/{message}/reactions/{emoji}/@me",
	"typing":  "POST /api/v10/channels/{channel}/typing",
	"command": "POST /api/v10/applications/" + BotID + "/commands",
	"answer":  "POST /api/v10/interactions/{id}/{token}/callback",
}

var badBody = Failure{Status: 400, Code: 50035, Message: "Invalid Form Body"}

func read(r *http.Request) (*Request, Failure) {
	request := &Request{Request: r}
	if r.Header.Get("Authorization") != "Bot "+Token {
		return request, Failure{Status: 401, Message: "401: Unauthorized"}
	}
	var err error
	if file, _, absent := r.FormFile("files[0]"); absent == nil {
		if request.File, err = io.ReadAll(file); err == nil {
			err = json.Unmarshal([]byte(r.FormValue("payload_json")), &request.JSON)
		}
	} else if r.Header.Get("Content-Type") == "application/json" {
		err = json.NewDecoder(r.Body).Decode(&request.JSON)
	} else if r.ContentLength != 0 {
		return request, badBody
	}
	if err != nil {
		return request, badBody
	}
	return request, Failure{}
}

func (s *Server) apply(kind string, r *Request) (any, Failure) {
	channel, message := r.PathValue("channel"), r.PathValue("message")
	switch {
	case channel != "" && channels[channel] == nil:
		return nil, Failure{Status: 404, Code: 10003, Message: "Unknown Channel"}
	case message != "" && s.messages[message]["channel_id"] != channel:
		return nil, Failure{Status: 404, Code: 10008, Message: "Unknown Message"}
	}
	switch kind {
	case "gateway":
		limit := Object{"total": 1000, "remaining": s.script.SessionsLeft, "reset_after": 3_600_000}
		return Object{"url": "ws" + s.URL[4:] + "/first/", "session_start_limit": limit}, Failure{}
	case "roles":
		return guild["roles"], Failure{}
	case "channel":
		return channels[channel], Failure{}
	case "read":
		return s.messages[message], Failure{}
	case "list":
		return s.list(channel, r.URL.Query())
	case "send", "edit":
		return s.post(channel, message, r)
	case "delete":
		delete(s.messages, message)
	case "answer":
		if s.tokens[r.PathValue("id")] != r.PathValue("token") {
			s.T.Errorf("an interaction was answered twice, or with the token %.40q", r.PathValue("token"))
		}
		delete(s.tokens, r.PathValue("id"))
	}
	return nil, Failure{}
}

// Shown is a message of the bot's, or an edit.
type Shown struct {
	ID, Channel string
	// Content is what was sent, and Text is what a client would show.
	Content, Text string
	// Flaw is set if a Markdown mark is never closed.
	Flaw error
	// Pings says that it would notify someone.
	Pings bool
	File  []byte
	// Buttons has each custom_id by its label.
	Buttons map[string]string
}

var (
	mention    = regexp.MustCompile(`@everyone|@here|<@[!&]?\d+>`)
	editFields = []string{"content", "allowed_mentions", "flags", "components"}
	sendFields = append([]string{"nonce", "enforce_nonce", "message_reference"}, editFields...)
)

func (s *Server) post(channel, id string, r *Request) (Object, Failure) {
	var body struct {
		Content, Nonce string
		Enforce        bool                      `json:"enforce_nonce"`
		Allowed        *struct{ Parse []string } `json:"allowed_mentions"`
		Reference      Object                    `json:"message_reference"`
		Components     []struct{ Components []Object }
	}
	encoded, _ := json.Marshal(r.JSON) // it was decoded from JSON
	if json.Unmarshal(encoded, &body) != nil || len(utf16.Encode([]rune(body.Content))) > 2000 || len(body.Nonce) > 25 {
		return nil, badBody
	}
	for name := range r.JSON {
		if !slices.Contains(sendFields, name) || id != "" && !slices.Contains(editFields, name) {
			return nil, badBody
		}
	}
	if strings.TrimSpace(body.Content) == "" && r.File == nil {
		return nil, Failure{Status: 400, Code: 50006, Message: "Cannot send an empty message"}
	}
	if earlier := s.nonces[body.Nonce]; body.Enforce && earlier != "" {
		return Object{"id": earlier}, Failure{}
	}
	shown := Shown{ID: id, Channel: channel, Content: body.Content, File: r.File, Buttons: map[string]string{}}
	shown.Text, shown.Flaw = readMarkdown(body.Content)
	shown.Pings = (body.Allowed == nil || len(body.Allowed.Parse) > 0) && (mention.MatchString(body.Content) || body.Reference != nil)
	for _, row := range body.Components {
		for _, button := range row.Components {
			label, _ := button["label"].(string)
			if shown.Buttons[label], _ = button["custom_id"].(string); shown.Buttons[label] == "" || len(shown.Buttons[label]) > 100 {
				return nil, badBody
			}
		}
	}
	if id == "" {
		// Discord sends a bot's own messages to it too.
		own := s.message(channel, BotID, body.Content)
		shown.ID, s.nonces[body.Nonce] = own["id"].(string), own["id"].(string)
		s.dispatch("MESSAGE_CREATE", own)
	}
	s.AddSentLocked(shown)
	return Object{"id": shown.ID}, Failure{}
}

// A rule matches at the start of the rest of a message. Its first group is what shows.
type rule struct {
	pattern *regexp.Regexp
	// nested says that the group holds more Markdown. lineStart limits the rule to the start of a line.
	nested, lineStart bool
}

func at(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?s:` + pattern + `)`) }

// Discord publishes no grammar. These are the forms that its help pages show.
var rules = []rule{
	{pattern: at(`\\([^0-9A-Za-z\s])`)},
	{pattern: at("```(?:[\\w+#.-]+\n)?(.+?)```")},
	{pattern: at("``(.+?)``")},
	{pattern: at("`([^`]+)`")},
	{pattern: at(`<(https?://[^\s>]+)>`)},
	{pattern: at(`(https?://[^\s<]+)`)},
	{pattern: at(`\[((?:\\.|[^\\\[\]])+)\]\(<?https?://[^\s)]+\)`), nested: true},
	{pattern: at(`\*\*\*(\S(?:\\.|[^\\])*?|\\.(?:\\.|[^\\])*?)\*\*\*`), nested: true},
	{pattern: at(`\*\*((?:\\.|[^\\])+?)\*\*`), nested: true},
	{pattern: at(`\*((?:\\.|[^\\*\s])(?:(?:\\.|[^\\*])*(?:\\.|[^\\*\s]))?)\*`), nested: true},
	{pattern: at(`~~((?:\\.|[^\\])+?)~~`), nested: true},
	{pattern: at(`<[@#][!&]?\d+>()`)},
	{pattern: at(`(?:>>> |> |#{1,3} |-# | *[-*] )()`), lineStart: true},
}

// readMarkdown returns what a message shows, and an error if a mark is left over.
func readMarkdown(content string) (string, error) { return readSpan(content, true) }

func readSpan(rest string, lineStart bool) (string, error) {
	var shown strings.Builder
next:
	for rest != "" {
		for _, r := range rules {
			if !lineStart && r.lineStart || !strings.ContainsRune("\\`<h[*~>#- ", rune(rest[0])) {
				continue
			}
			match := r.pattern.FindStringSubmatch(rest)
			if match == nil {
				continue
			}
			text := match[1]
			if r.nested {
				var err error
				if text, err = readSpan(text, false); err != nil {
					return "", err
				}
			}
			shown.WriteString(text)
			rest, lineStart = rest[len(match[0]):], false
			continue next
		}
		c, size := utf8.DecodeRuneInString(rest)
		if strings.ContainsRune("*_~`|", c) {
			return "", fmt.Errorf("the mark at %.60q is neither closed nor escaped", rest)
		}
		shown.WriteRune(c)
		rest, lineStart = rest[size:], c == '\n'
	}
	return shown.String(), nil
}
