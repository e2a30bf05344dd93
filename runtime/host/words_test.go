package host_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var goWords = regexp.MustCompile(`context (deadline|canceled)|dial tcp|i/o timeout|\bEOF\b|x509:|another type|unmarshal|Go (struct|value)`)

// eachWrongType calls try with a body for each field of a schema, in which that field has a value of the wrong type.
func eachWrongType(schema gjson.Result, field, around string, try func(field, body string)) {
	if kind := schema.Get("type"); kind.Exists() && field != "" {
		wrong := "true"
		if strings.Contains(kind.Raw, "boolean") {
			wrong = "1"
		}
		try(field[1:], fmt.Sprintf(around, wrong))
	}
	for name, property := range schema.Get("properties").Map() {
		eachWrongType(property, field+"."+name, fmt.Sprintf(around, `{"`+name+`": %s}`), try)
	}
	if items := schema.Get("items"); items.Exists() {
		eachWrongType(items, field+".0", fmt.Sprintf(around, `[%s]`), try)
	}
}

func TestEveryFieldOfTheAPISaysWhichTypeItWants(t *testing.T) {
	t.Parallel()
	h, tried := hosttest.Start(t), 0
	for path, methods := range h.Get("/openapi.json").Get("paths").Map() {
		for method, operation := range methods.Map() {
			eachWrongType(operation.Get(`requestBody.content.application/json.schema`), "", "%s", func(field, body string) {
				reply := h.Do(strings.ToUpper(method), regexp.MustCompile(`\{.*?\}`).ReplaceAllString(path, "1"), body)
				if reply.Status == http.StatusUnauthorized {
					return // The route is not for operators.
				}
				if tried++; reply.Text("field") != field || !strings.Contains(reply.Body, "must be") || goWords.MatchString(reply.Body) {
					t.Errorf("%s %s with %s: %d %s", method, path, body, reply.Status, reply.Body)
				}
			})
		}
	}
	if tried < 100 {
		t.Errorf("only %d fields were tried", tried)
	}
}

func TestAServerThatFailsIsDescribedInPlainWords(t *testing.T) {
	t.Parallel()
	closed := httptest.NewServer(http.NotFoundHandler())
	closed.Close()
	rude := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer rude.Close()
	h := hosttest.Start(t)
	want := func(what, text, cause string) {
		t.Helper()
		if !strings.Contains(text, cause) || goWords.MatchString(text) {
			t.Errorf("%s says %s, want %q in plain words", what, text, cause)
		}
	}
	for id, c := range map[string]struct{ url, cause string }{
		"closed": {closed.URL, "connection refused by " + hosttest.Address(closed.URL)},
		"rude":   {rude.URL, "it was cut off"},
	} {
		h.Connect(id, hosttest.WebhookConnection(c.url))
		entry := send(h.Client, id, "c", "hello")
		testenv.Eventually(t, "the send has a reason", func() bool { return h.Get(entry).Text("reason") != "" })
		want("a send", h.Get(entry).Text("reason"), c.cause)
		want("the model's test", h.Post("/admin/api/model/test", object{
			"revision": h.Get("/admin/api/model").Text("revision"), "provider": "openai", "base_url": c.url, "model": "m", "key": "a-key-for-the-model",
		}).Want(200).Text("detail"), c.cause)

		h.Save(id+"-bot", object{
			"plugin": "telegram", "config": object{"api_base": c.url}, "secrets": object{"token": "1234567:" + strings.Repeat(id[:1], 35)},
			"allow_private": []string{hosttest.Address(c.url)},
		}).Want(200)
		want("a connection", h.WaitFor("/admin/api/connections/"+id+"-bot", "status", "error").Body, c.cause)
		want("a connection's log", h.WaitFor("/admin/api/connections/"+id+"-bot/log", "lines.0.level", "error").Body, c.cause)
	}
}
