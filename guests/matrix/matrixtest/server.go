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
	"crypto/rand"
	"encoding/pem"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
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
