package registry_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type object = hosttest.Object

const path = "/admin/api/connectors"

// module is a version of the connector "mine", which does nothing, with any further keys in its manifest.
func module(t *testing.T, version, more string) []byte {
	text := fmt.Sprintf(`{"abi": 1, "id": "mine", "version": %q, "channel": {} %s}`, version, more)
	return testenv.Must(pack.Pack(wasmtest.Replying([]byte{0xa0}), testenv.Must(manifest.FromJSON([]byte(text)))(t)))(t)
}

func activate(c *hosttest.Client, uploaded hosttest.Reply) hosttest.Reply {
	return c.Post(path+"/"+uploaded.Text("id")+"/activate", object{"digest": uploaded.Text("digest")})
}

func versionPath(uploaded hosttest.Reply) string {
	return path + "/" + uploaded.Text("id") + "/versions/" + uploaded.Text("digest")
}

func equal(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %s, want %s", what, got, want)
	}
}
