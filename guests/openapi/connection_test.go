package main

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

// The settings have the white space that pasting leaves.
func TestTheHostPutsInEachKindOfCredential(t *testing.T) {
	const key, token = "key-0123456789abcdef", "token-0123456789abcdef"
	login := newSystem(t, func(w http.ResponseWriter, r *http.Request) {
		if id, secret, _ := r.BasicAuth(); id != "bulkhead" || secret != key {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token":"`+token+`","token_type":"Bearer","expires_in":3600}`)
	})
	for auth, test := range map[string]struct {
		config fields
		want   string // the query, X-Key and Authorization
	}{
		"none":   {fields{}, "||"},
		"header": {fields{"api_key_name": "X-Key "}, "|" + key + "|"},
		"query":  {fields{"api_key_name": "key"}, "key=" + key + "||"},
		"basic":  {fields{"username": " ann\n"}, "||Basic " + base64.StdEncoding.EncodeToString([]byte("ann:"+key))},
		"bearer": {fields{}, "||Bearer " + key},
		"oauth2": {fields{"token_url": login.URL + "/ ", "client_id": "bulkhead\n", "oauth_scope": "orders"}, "||Bearer " + token},
	} {
		t.Run(auth, func(t *testing.T) {
			s := newSystem(t, reply("fine"))
			test.config["auth"], test.config["base_url"] = auth, " "+s.URL+"/\n"
			c := s.connect(t, test.config, map[string]string{"api_key": " " + key + "\n", "client_secret": key + "\r\n"})
			c.WaitStatus(abi.Running)
			result := c.Invoke(operations(t, c)["exportOrders"], `{}`, alice)
			if result.Outcome != connectortest.Executed || result.Text != "fine" {
				t.Fatalf("got %+v", result)
			}
			r := s.popRequest()
			if strings.HasPrefix(r.URL.Path, "//") {
				t.Errorf("the path is %q", r.URL.Path)
			}
			if got := r.URL.RawQuery + "|" + r.Header.Get("X-Key") + "|" + r.Header.Get("Authorization"); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
	if got := login.popRequest().body; !strings.Contains(got, "scope=orders") {
		t.Errorf("the token request was %q", got)
	}
}

func TestAuthWithoutItsSecretStopsTheConnection(t *testing.T) {
	c := newSystem(t, reply("")).connect(t, fields{"auth": "bearer"}, nil)
	if status := c.WaitStatus(abi.Failing); !strings.Contains(status.Error, `auth "bearer" needs api_key`) {
		t.Errorf("got %+v", status)
	}
}

func TestFetchingTheDocument(t *testing.T) {
	s := newSystem(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.RequestURI {
		case "/api/spec?format=yaml", "/api/api/spec":
			_, _ = io.WriteString(w, "\uFEFF"+strings.ReplaceAll(orders, "\n", "\r\n"))
		case "/api/private":
			w.WriteHeader(http.StatusUnauthorized)
		case "/api/docs":
			_, _ = io.WriteString(w, "<!doctype html>")
		default:
			http.NotFound(w, r)
		}
	})
	for path, problem := range map[string]string{
		"spec?format=yaml":              "",
		s.URL + "/api/spec?format=yaml": "",
		"/api/spec":                     "",
		"/nothing":                      "the document at /api/nothing cannot be fetched: HTTP 404 Not Found",
		"/private":                      "check auth",
		"/docs":                         "is a web page",
	} {
		toolset, err := s.connect(t, fields{"base_url": s.URL + "/api/", "spec_path": path}, nil).Tools()
		if problem != "" {
			wantError(t, err, problem)
		} else if len(toolset.Operations) != 3 {
			t.Errorf("%s: got %d operations and %v", path, len(toolset.Operations), err)
		}
	}
}

func TestAnExternalReferenceIsNotFetched(t *testing.T) {
	s := newSystem(t, reply(`{"type":"object"}`))
	document := strings.Replace(orders, "application/json: {schema: {type: object}}", "application/json: {schema: {$ref: '"+s.URL+"/order.json'}}", 1)
	toolset, err := s.connect(t, fields{"spec": document}, nil).Tools()
	if err != nil || len(toolset.Operations) != 2 || len(toolset.Skipped) != 1 || !strings.Contains(toolset.Skipped[0].Reason, "is not fetched") {
		t.Errorf("got %+v, %v", toolset, err)
	}
	if r := s.popRequest(); r.Request != nil {
		t.Errorf("%s was fetched", r.URL)
	}
}

func TestAPastedDocumentOfOneMebibyteLoads(t *testing.T) {
	document := orders + "#" + strings.Repeat("x", maxPasted-len(orders)-1)
	if all := operations(t, newSystem(t, reply("")).connect(t, fields{"spec": document}, nil)); len(all) != 3 {
		t.Errorf("got %d operations", len(all))
	}
}
