package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheManualsExample(t *testing.T) {
	testenv.Program(t, "curl")
	testenv.Program(t, "openssl")
	page, err := os.ReadFile("../../docs/connectors/webhook.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(page), "```sh\n")
	example, _, _ = strings.Cut(example, "```")

	c := start(t, nil)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.WriteHeader(c.Webhook(r).Status) }))
	defer server.Close()
	shell := exec.CommandContext(t.Context(), "sh", "-ec", example)
	shell.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "URL=" + server.URL, "SECRET=" + secret}
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if got := c.Messages(); len(got) != 1 || got[0].SenderID != "sam" || got[0].Text != "Hello" {
		t.Errorf("stored %+v", got)
	}
}
