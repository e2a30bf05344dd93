package main

import (
	"encoding/json"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

func TestAWriteArrivesOnceWithItsSubjectAndSignature(t *testing.T) {
	s := newSystem(t, reply(`{"ok":true}`))
	c := s.connect(t, fields{"base_url": s.URL + "/v1"}, map[string]string{"signing_secret": "signing-0123456789abcdef"})
	const body = `{"total":12345678901234567890.10,"note":"é <&>\n"}`
	got := c.Invoke(operations(t, c)["putOrder"], `{"path":{"id":"a b?c"},"body":`+body+`}`, alice)
	if got.Outcome != connectortest.Executed || got.Text != `{"ok":true}` {
		t.Fatalf("got %+v", got)
	}
	r := s.popRequest()
	if r.Method != http.MethodPut || r.RequestURI != "/v1/orders/a%20b%3Fc" || r.body != body || r.Header.Get("Content-Type") != "application/json" {
		t.Errorf("got %s %s %s %v", r.Method, r.RequestURI, r.body, r.Header)
	}
	if r.Header.Get("X-Bulkhead-Subject") != "alice" || r.Header.Get("X-Bulkhead-Signature") == "" {
		t.Errorf("got the headers %v", r.Header)
	}
}

func TestOutcomes(t *testing.T) {
	s := newSystem(t, func(w http.ResponseWriter, r *http.Request) {
		status, err := strconv.Atoi(path.Base(r.URL.Path))
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "because")
	})
	// Without this, a write could use a kept-alive connection that the system is closing, and be uncertain.
	s.Config.SetKeepAlivesEnabled(false)
	c := s.connect(t, nil, nil)
	put := operations(t, c)["putOrder"]
	for id, want := range map[string]connectortest.Invoked{
		"201":    {Outcome: connectortest.Executed, Text: "because"},
		"409":    {Outcome: connectortest.Rejected, Text: "HTTP 409 Conflict\nbecause"},
		"503":    {Outcome: connectortest.Uncertain, Text: "503"},
		"cut":    {Outcome: connectortest.Uncertain},
		"..":     {Outcome: connectortest.Refused, Text: "path.id cannot be"},
		"export": {Outcome: connectortest.Refused, Text: "another operation"},
	} {
		got := c.Invoke(put, `{"path":{"id":"`+id+`"}}`, alice)
		if got.Outcome != want.Outcome || !strings.Contains(got.Text, want.Text) {
			t.Errorf("%s: got %+v, want %+v", id, got, want)
		}
		if arrived := s.popRequest().Request != nil; arrived == (want.Outcome == connectortest.Refused) {
			t.Errorf("%s: arrived is %v", id, arrived)
		}
	}
	s.Close()
	if got := c.Invoke(put, `{"path":{"id":"200"}}`, alice); got.Outcome != connectortest.Unsent {
		t.Errorf("with the system down, got %+v", got)
	}
}

// What the connector accepts, the host must accept too, and send unchanged with the subject.
func TestValuesArriveExactlyOrAreRefused(t *testing.T) {
	s := newSystem(t, reply("fine"))
	c := s.connect(t, nil, nil)
	get := operations(t, c)["getOrder"]
	pieces := rapid.SampledFrom([]string{"a", "b", "7", "é", ".", "..", "/", "?", "#", "%", "%2e", "%2F", ";", "&", "=", "+", " ", "{", "}", "\r\n", "export"})
	texts := rapid.Map(rapid.SliceOfN(pieces, 0, 3), func(parts []string) string { return strings.Join(parts, "") })
	executed := 0
	rapid.Check(t, func(t *rapid.T) {
		id, key, value := texts.Draw(t, "id"), "k"+texts.Draw(t, "key"), texts.Draw(t, "value")
		arguments, _ := json.Marshal(fields{"path": fields{"id": id}, "query": fields{"filter": fields{key: value}}})
		got, r := c.Invoke(get, string(arguments), alice), s.popRequest()
		if got.Outcome == connectortest.Refused && r.Request == nil {
			return
		}
		if got.Outcome != connectortest.Executed {
			t.Fatalf("got %+v", got)
		}
		executed++
		query := r.URL.Query()
		if r.URL.Path != "/orders/"+id || len(query) != 1 || len(query[key]) != 1 || query.Get(key) != value || r.Header.Get("X-Bulkhead-Subject") != "alice" {
			t.Fatalf("got %s with %v", r.RequestURI, r.Header)
		}
	})
	if executed == 0 {
		t.Error("every call was refused")
	}
}
