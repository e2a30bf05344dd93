package driver

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func cutOff(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "/cut") {
		raw(w, "")
	}
}

func TestTheHostJudgesWhatTheGuestCannotKnow(t *testing.T) {
	server := serve(t, cutOff)
	answered, cut := requests(post("api", "/v1", "")).Calls, requests(post("api", "/v1/cut", "")).Calls
	for name, test := range map[string]struct {
		send script.Script
		want Outcome
	}{
		"success claimed with no answer": {script.Script{Calls: cut}, Unknown},
		"failure claimed with no answer": {script.Script{Calls: cut, Reply: abi.Reply{Err: &abi.Error{Permanent: true}}}, Unknown},
		"a crash after the request":      {script.Script{Calls: answered, Panic: true}, Unknown},
		"a crash before it":              {script.Script{Panic: true}, Retry},
		"a read with no answer":          {requests(get("api", "/v1/cut")), Retry},
		"a refused request":              {requests(post("api", "/admin", "")), Failed},
	} {
		p := start(t, setup{config: server.config(), scripts: script.Set{"send": test.send}})
		p.waitFor(abi.Running)
		equal(t, name, p.Send(t.Context(), abi.Delivery{}, nil).Outcome, test.want)
	}
}

// The transport would retry a request that has this header, if it came on a used connection.
func TestASendIsNotRepeatedByTheTransport(t *testing.T) {
	server, send := serve(t, cutOff), post("api", "/v1/cut", "hello")
	send.Headers = map[string]string{"Idempotency-Key": "k"}
	p := start(t, setup{config: server.config(), scripts: script.Set{"send": requests(get("api", "/v1"), send)}})
	p.waitFor(abi.Running)
	equal(t, "outcome", p.Send(t.Context(), abi.Delivery{}, nil).Outcome, Unknown)
	equal(t, "requests", len(server.received()), 2)
	equal(t, "key", server.received()[1].Header.Get("Idempotency-Key"), "k")
}

func TestFilesGoOutByHandle(t *testing.T) {
	file := File{File: abi.File{Handle: "h", Name: "a\"\r\n.png", MediaType: "image/png"}, Data: []byte("\x89PNG\x00")}
	whole, form := post("api", "/v1", ""), post("api", "/v1", "")
	whole.File, form.Form = "h", []abi.FormField{{Name: "chat", Value: "7"}, {Name: "photo", File: "h"}}
	server := serve(t, nil)
	p := start(t, setup{config: server.config(), scripts: script.Set{"send": requests(whole, form)}})
	p.waitFor(abi.Running)
	parts, _ := p.Render(t.Context(), abi.Outgoing{Text: "look", Files: []abi.File{file.File}})
	equal(t, "plain parts", fmt.Sprint(len(parts), parts[0].Text, parts[1].File.Handle), "2lookh")
	equal(t, "with its file", p.Send(t.Context(), abi.Delivery{Part: parts[1]}, &file).Outcome, Sent)
	equal(t, "in another call", p.Send(t.Context(), abi.Delivery{}, nil).Outcome, Failed)

	seen := server.received()
	equal(t, "body", seen[0].body, string(file.Data))
	r := &http.Request{Header: seen[1].Header, Body: io.NopCloser(strings.NewReader(seen[1].body))}
	fields := testenv.Must(testenv.Must(r.MultipartReader())(t).ReadForm(1 << 20))(t)
	photo := fields.File["photo"][0]
	equal(t, "form", fmt.Sprint(fields.Value["chat"], photo.Filename, " ", photo.Header.Get("Content-Type")), "[7]a%22%0D%0A.png image/png")
	equal(t, "content", string(testenv.Must(io.ReadAll(testenv.Must(photo.Open())(t)))(t)), string(file.Data))
}

func TestRenderCannotInventAFile(t *testing.T) {
	rendered := testenv.Must(abi.Marshal(abi.Rendered{Parts: []abi.Part{{File: &abi.File{Handle: "other"}}}}))(t)
	p := start(t, setup{scripts: script.Set{"render": {Reply: abi.Reply{OK: rendered}}}})
	p.waitFor(abi.Running)
	_, result := p.Render(t.Context(), abi.Outgoing{Text: "hi"})
	equal(t, "outcome", result.Outcome, Failed)
}

func TestAnAttachmentStaysInTheHost(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/gone" {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		fmt.Fprint(w, token, oversized)
	})
	found, gone := get("api", "/v1"), get("api", "/v1/gone")
	found.Save, gone.Save = true, true
	p := start(t, setup{config: server.config(), scripts: script.Set{"attachment a.txt": requests(found), "attachment b.txt": requests(gone)}})
	file := testenv.Must(p.Attachment(t.Context(), abi.Attachment{Name: "a.txt"}))(t)
	equal(t, "file", fmt.Sprint(file.Name, " ", file.MediaType, " ", string(file.Data) == "[redacted]"+oversized), "a.txt text/plain; charset=utf-8 true")
	equal(t, "bytes given to the guest", len(decode[abi.Response](p.waitAnswers(1)[0].OK).Body), 0)
	_, err := p.Attachment(t.Context(), abi.Attachment{Name: "b.txt"})
	equal(t, "an error page", fault.Code(err), "connector_failed")
}
