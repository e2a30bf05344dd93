package oci

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/oci/ocitest"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func module(t *testing.T, version string) []byte {
	return testenv.Must(pack.Pack(wasmtest.Echoing(), &abi.Manifest{ABI: abi.Version, ID: "hello", Version: version, Channel: &abi.Channel{}}))(t)
}

func client(t *testing.T, reference string) Client {
	return Client{Reference: testenv.Must(ParseReference(reference))(t), Credential: Credential{Username: ocitest.Username, Password: ocitest.Password}}
}

func ask(store http.Handler, method, path, body string) string {
	response, request := httptest.NewRecorder(), httptest.NewRequest(method, "/v2/team/hello/"+path, strings.NewReader(body))
	request.Header.Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
	store.ServeHTTP(response, request)
	return response.Body.String()
}

func TestATagMovesAndADigestDoesNot(t *testing.T) {
	repository := ocitest.Start(t).Host + "/team/hello"
	first := testenv.Must(client(t, repository+":stable").Push(t.Context(), module(t, "1.0.0")))(t)
	testenv.Must(client(t, repository+":stable").Push(t.Context(), module(t, "2.0.0")))(t)
	testenv.Must(client(t, repository).Push(t.Context(), module(t, "3.0.0+x")))(t)
	testenv.Must(client(t, first).Push(t.Context(), module(t, "1.0.0")))(t)
	_, digest, _ := strings.Cut(first, "@")
	for reference, version := range map[string]string{
		first: "1.0.0", repository + "@" + digest: "1.0.0", " oci://" + repository + ":stable\n": "2.0.0", repository + ":3.0.0_x": "3.0.0+x",
	} {
		wasm, pinned, err := client(t, reference).Pull(t.Context())
		if err != nil || !bytes.Equal(wasm, module(t, version)) || strings.HasSuffix(pinned, digest) != (version == "1.0.0") {
			t.Errorf("%s: pulled %d bytes as %s: %v", reference, len(wasm), pinned, err)
		}
	}
	if _, err := client(t, first).Push(t.Context(), module(t, "2.0.0")); fault.Code(err) != "invalid_request" {
		t.Errorf("pushing under another module's digest: %v", err)
	}
}

func TestTheArtifactHasTheLayout(t *testing.T) {
	registry, wasm := ocitest.Start(t), module(t, "1.0.0")
	testenv.Must(client(t, registry.Host+"/team/hello").Push(t.Context(), wasm))(t)
	image := ask(registry.Store, "GET", "manifests/1.0.0", "")
	configJSON := ask(registry.Store, "GET", "blobs/"+gjson.Get(image, "config.digest").String(), "")
	got := gjson.Get(image, "[schemaVersion,mediaType,config.mediaType,layers.#.mediaType,layers.#.digest]").Raw +
		gjson.Get(configJSON, "[architecture,os,layerDigests,component]").Raw
	want := fmt.Sprintf(`[2,"application/vnd.oci.image.manifest.v1+json","application/vnd.wasm.config.v0+json",["application/wasm"],["sha256:%x"]]`+
		`["wasm","wasip1",["sha256:%[1]x"]]`, sha256.Sum256(wasm))
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAFailedPullNamesItsCauseAndNoCredential(t *testing.T) {
	registry := ocitest.Start(t)
	repository := registry.Host + "/team/hello"
	pushed := testenv.Must(client(t, repository).Push(t.Context(), module(t, "1.0.0")))(t)
	image := ask(registry.Store, "GET", "manifests/1.0.0", "")
	layer := gjson.Get(image, "layers.0").Raw
	ask(registry.Store, "PUT", "manifests/image", strings.Replace(image, configType, "application/vnd.oci.image.config.v1+json", 1))
	ask(registry.Store, "PUT", "manifests/layers", strings.Replace(image, layer, layer+","+layer, 1))
	ask(registry.Store, "PUT", "manifests/huge", strings.Replace(image, layer, strings.Replace(layer, `"size":`, `"size":999999`, 1), 1))
	// This mirror changes one byte of the module, or of the image manifest that is asked for by digest.
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response := httptest.NewRecorder()
		registry.Store.ServeHTTP(response, r)
		for name, values := range response.Header() {
			w.Header()[name] = values
		}
		if strings.Contains(r.URL.Path, "sha256:") {
			response.Body.Bytes()[20] ^= 1
		}
		_, _ = response.Body.WriteTo(w)
	}))
	defer mirror.Close()

	anonymous, wrong := client(t, pushed), client(t, pushed)
	anonymous.Credential, wrong.Credential.Password = Credential{}, ocitest.Password+"-mistyped"
	for _, c := range []struct {
		client Client
		cause  string
	}{
		{anonymous, "wants a user name"},
		{wrong, "refused the user name"},
		{client(t, repository), "add a tag"},
		{client(t, repository+":9"), "has no " + repository + ":9"},
		{client(t, repository+":image"), "container image"},
		{client(t, repository+":layers"), "one layer"},
		{client(t, repository+":huge"), "32 MiB"},
		{client(t, "https://"+pushed), "does not use TLS"},
		{client(t, mirror.URL+"/team/hello:1.0.0"), "does not match its digest"},
		{client(t, strings.Replace(pushed, registry.Host, mirror.URL, 1)), "does not match its digest"},
	} {
		if _, _, err := c.client.Pull(t.Context()); fault.Code(err) == "" || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), ocitest.Password) {
			t.Errorf("want %q, got %v", c.cause, err)
		}
	}
	if _, err := wrong.Push(t.Context(), module(t, "1.0.0")); fault.Code(err) != "registry_denied" {
		t.Errorf("a push with the wrong password: %v", err)
	}
}

func TestABusyRegistryIsAskedAgain(t *testing.T) {
	store := ocitest.Start(t).Store
	var refused sync.Map
	busy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, picked := map[string]int{"PUT": 503, "GET": 429}[r.Method]; picked {
			if _, again := refused.LoadOrStore(r.Method, true); !again {
				w.WriteHeader(status)
				return
			}
		}
		store.ServeHTTP(w, r)
	}))
	defer busy.Close()
	pushed := testenv.Must(client(t, busy.URL+"/team/hello").Push(t.Context(), module(t, "1.0.0")))(t)
	if wasm, _, err := client(t, pushed).Pull(t.Context()); err != nil || !bytes.Equal(wasm, module(t, "1.0.0")) {
		t.Error(err)
	}
}

func TestReferences(t *testing.T) {
	for text, want := range map[string]string{
		"registry.example.com/a/b:1": "registry.example.com:443 false", "http://registry/a:1": "registry:80 true",
		"localhost:5000/a": "localhost:5000 true", "[::1]:5000/a": "[::1]:5000 true", "https://127.0.0.1/a": "127.0.0.1:443 false",
	} {
		if r := testenv.Must(ParseReference(text))(t); fmt.Sprint(r.Address(), " ", r.plainHTTP) != want {
			t.Errorf("%s is %+v", text, r)
		}
	}
	for _, text := range []string{"", "hello:1", "team/hello:1", "ada:hunter2@example.com/a:1", "example.com/hunter2/A:1", "ftp://example.com/a", "example.com/a@sha256:12"} {
		if _, err := ParseReference(text); fault.Code(err) != "invalid_request" || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}
