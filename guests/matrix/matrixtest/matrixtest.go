// Package matrixtest runs a real homeserver, Dendrite, on loopback for a test.
// It federates with nobody.
//
//	server := matrixtest.Start(t)
//	bot, alice := server.Register(t), server.Register(t) // homeserver is server.URL, and the token bot.Token
//	room := alice.CreateRoom(bot, nil)
//	alice.Say(room, "hello")
//	reply := alice.Next(room, bot).Content["body"]
package matrixtest

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/servertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Server is a running Dendrite.
type Server struct{ URL string }

const configuration = `version: 2
global:
  server_name: localhost
  private_key: key.pem
  disable_federation: true
  trusted_third_party_id_servers: []
  report_stats: {enabled: false}
  jetstream: {storage_path: ., in_memory: true}
  cache: {max_size_estimated: 16mb}
client_api:
  registration_disabled: false
  guests_disabled: true
  rate_limiting: {enabled: false}
federation_api:
  key_perspectives: []
  database: {connection_string: "file:federation.db"}
key_server:
  database: {connection_string: "file:keys.db"}
media_api:
  base_path: media
  database: {connection_string: "file:media.db"}
mscs:
  database: {connection_string: "file:mscs.db"}
relay_api:
  database: {connection_string: "file:relay.db"}
room_server:
  database: {connection_string: "file:rooms.db"}
sync_api:
  database: {connection_string: "file:sync.db"}
user_api:
  bcrypt_cost: 4
  account_database: {connection_string: "file:accounts.db"}
logging: [{type: std, level: error}]
`

// Start runs a server until the test ends. Without dendrite on the PATH the test is skipped.
func Start(t testing.TB) *Server {
	t.Helper()
	program, dir, address := testenv.Program(t, "dendrite"), t.TempDir(), servertest.FreeAddress(t)
	key := &pem.Block{Type: "MATRIX PRIVATE KEY", Headers: map[string]string{"Key-ID": "ed25519:test"}, Bytes: []byte(rand.Text() + rand.Text())}
	testenv.Check(t, os.WriteFile(filepath.Join(dir, "key.pem"), pem.EncodeToMemory(key), 0o600))
	testenv.Check(t, os.WriteFile(filepath.Join(dir, "dendrite.yaml"), []byte(configuration), 0o600))

	process := exec.CommandContext(t.Context(), program,
		"-config", "dendrite.yaml", "-http-bind-address", address, "-really-enable-open-registration")
	process.Dir, process.Env = dir, []string{}
	s := &Server{URL: "http://" + address}
	servertest.Serve(t, process, func() bool {
		response, err := http.Get(s.URL + "/_matrix/client/versions")
		return err == nil && response.Body.Close() == nil
	})
	return s
}

// Object is a JSON object.
type Object = map[string]any

// User is an account that is signed in. Any refusal fails its test.
type User struct {
	ID    string `json:"user_id"`
	Token string `json:"access_token"`

	t      testing.TB
	server *Server
	read   map[string]bool
}

// Event is an event of a room.
type Event struct {
	ID      string `json:"event_id"`
	Type    string `json:"type"`
	Sender  string `json:"sender"`
	Content Object `json:"content"`
}

// Register makes an account with a new name.
func (s *Server) Register(t testing.TB) *User {
	t.Helper()
	u := &User{t: t, server: s, read: map[string]bool{}}
	name := "u" + strings.ToLower(rand.Text()[:8])
	u.Call("POST", "/register", Object{"username": name, "password": rand.Text(), "auth": Object{"type": "m.login.dummy"}}, u)
	return u
}

func (u *User) exchange(method, path string, body []byte) []byte {
	u.t.Helper()
	request := testenv.Must(http.NewRequest(method, u.server.URL+path, bytes.NewReader(body)))(u.t)
	if u.Token != "" {
		request.Header.Set("Authorization", "Bearer "+u.Token)
	}
	response, err := http.DefaultClient.Do(request)
	testenv.Check(u.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		u.t.Fatalf("%s %s: %s %s %v", method, path, response.Status, answer, err)
	}
	return answer
}

// Call makes a request below /_matrix/client/v3. result may be nil.
func (u *User) Call(method, path string, body Object, result any) {
	u.t.Helper()
	var encoded []byte
	if body != nil {
		encoded, _ = json.Marshal(body) // tests give plain values
	}
	if answer := u.exchange(method, "/_matrix/client/v3"+path, encoded); result != nil {
		testenv.Check(u.t, json.Unmarshal(answer, result))
	}
}

// CreateRoom makes a room with any further options, and invites a guest unless that is nil.
func (u *User) CreateRoom(guest *User, options Object) string {
	u.t.Helper()
	var created struct {
		Room string `json:"room_id"`
	}
	body := Object{"preset": "private_chat"}
	maps.Copy(body, options)
	u.Call("POST", "/createRoom", body, &created)
	if guest != nil {
		u.Invite(created.Room, guest)
	}
	return created.Room
}

// Invite asks a guest into a room.
func (u *User) Invite(room string, guest *User) {
	u.t.Helper()
	u.Call("POST", "/rooms/"+room+"/invite", Object{"user_id": guest.ID}, nil)
}

// Join accepts an invitation, and waits until a sync would show that.
func (u *User) Join(room string) {
	u.t.Helper()
	u.Call("POST", "/rooms/"+room+"/join", Object{}, nil)
	u.WaitJoined(room, u)
}

// WaitJoined waits until the room's timeline shows that someone has joined.
func (u *User) WaitJoined(room string, member *User) {
	u.t.Helper()
	u.await(room, "the user has joined", func(e Event) bool { return e.Sender == member.ID && e.Content["membership"] == "join" })
}

// Send sends an event, and returns its id once a sync would show it.
func (u *User) Send(room, kind string, content Object) string {
	u.t.Helper()
	var sent Event
	u.Call("PUT", "/rooms/"+room+"/send/"+kind+"/"+rand.Text(), content, &sent)
	return u.await(room, "the event is in the timeline", func(e Event) bool { return e.ID == sent.ID }).ID
}

// Say sends plain text.
func (u *User) Say(room, text string) string {
	u.t.Helper()
	return u.Send(room, "m.room.message", Object{"msgtype": "m.text", "body": text})
}

// Share uploads a file and sends it.
func (u *User) Share(room, name string, data []byte) {
	u.t.Helper()
	var stored Object
	testenv.Check(u.t, json.Unmarshal(u.exchange("POST", "/_matrix/media/v3/upload?filename="+url.QueryEscape(name), data), &stored))
	u.Send(room, "m.room.message", Object{"msgtype": "m.file", "body": name, "url": stored["content_uri"]})
}

// Download returns the file at an mxc address.
func (u *User) Download(address string) []byte {
	u.t.Helper()
	return u.exchange("GET", "/_matrix/client/v1/media/download/"+strings.TrimPrefix(address, "mxc://"), nil)
}

// Timeline returns a room's last 40 events, oldest first.
func (u *User) Timeline(room string) []Event {
	u.t.Helper()
	var page struct{ Chunk []Event }
	u.Call("GET", "/rooms/"+room+"/messages?dir=b&limit=40", nil, &page)
	slices.Reverse(page.Chunk)
	return page.Chunk
}

// Next waits for a message of the sender's that it has not returned before.
func (u *User) Next(room string, sender *User) Event {
	u.t.Helper()
	next := u.await(room, "a message arrives", func(e Event) bool { return e.Type == "m.room.message" && e.Sender == sender.ID && !u.read[e.ID] })
	u.read[next.ID] = true
	return next
}

func (u *User) await(room, what string, matches func(Event) bool) (found Event) {
	u.t.Helper()
	testenv.Eventually(u.t, what, func() bool {
		timeline := u.Timeline(room)
		at := slices.IndexFunc(timeline, matches)
		if at >= 0 {
			found = timeline[at]
		}
		return at >= 0
	})
	return found
}
