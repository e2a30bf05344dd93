package host_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func followLink(h *hosttest.Host, token string) hosttest.Reply {
	return h.As("").Post("/admin/api/setup", object{"token": token, "name": "eve", "password": hosttest.Password})
}

// addReleaseLink stores a link as the release did at each start, and returns its token.
func addReleaseLink(h *hosttest.Host) string {
	token, hash := access.NewToken("bhi")
	h.SQL(`INSERT INTO setup_links VALUES ($1, now() + interval '1 day')`, hash)
	return token
}

func TestAHostWithAnAdminTokenHasNoLink(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	logged := addReleaseLink(h)
	if token := testenv.Must(h.Runtime.Operators.SetupToken(t.Context()))(t); token != "" {
		t.Error("a link was made")
	}
	followLink(h.Replica(func(c *host.Config) { c.AdminToken = "" }), logged).Fault(403, "forbidden")
	followLink(h, addReleaseLink(h)).Fault(403, "forbidden", "bulkhead operator add")
	for _, page := range []string{"/sign-in", "/setup"} {
		h.As("").Get(page).Has("bulkhead operator add NAME").Lacks("one-time link")
	}
}

func TestOnlyTheNewestLinkWorksAndNoneOutlivesTheFirstOperator(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	logged := addReleaseLink(h)
	first, older := h.WithSetupLink()
	_, newer := h.WithSetupLink()
	followLink(first, logged).Fault(403, "forbidden", "not the newest")
	followLink(first, older).Fault(403, "forbidden", "not the newest")

	h.Operator("val", "viewer")
	h.Delete("/admin/api/operators/val").Want(204)
	followLink(first, newer).Fault(403, "forbidden")

	// A replica of the release adds its link to the others.
	superseded := testenv.Must(first.Runtime.Operators.SetupToken(t.Context()))(t)
	newest := addReleaseLink(h)
	followLink(first, superseded).Fault(403, "forbidden")
	followLink(first, newest).Want(201)
}

func outsideEngine(c *host.Config) { c.Engine = "external" }

func revisionOf(h *hosttest.Host, name string) string {
	return h.Get("/admin/api/operators").Text(`operators.#(name=="` + name + `").revision`)
}

func TestAResetLiftsALockoutAndEndsWhatThePasswordCouldMake(t *testing.T) {
	t.Parallel()
	for name, reset := range map[string]func(*testing.T, *hosttest.Host) string{
		"in the panel": func(_ *testing.T, h *hosttest.Host) string {
			h.Put("/admin/api/operators/ann", object{"revision": revisionOf(h, "ann"), "role": "admin", "password": "a new password"}).Want(200)
			return "a new password"
		},
		"by the command": func(t *testing.T, h *hosttest.Host) (password string) {
			testenv.Check(t, host.WithOperators(t.Context(), h.Config, func(operators *operator.Store) (err error) {
				password, err = operators.ResetPassword(t.Context(), "ann")
				return err
			}))
			return password
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := hosttest.Start(t, outsideEngine)
			bot := h.OpenBot("bot", nil)
			ann, bob := bot.LinkAdmin("ann"), bot.LinkAdmin("bob")
			annsToken := h.As(ann.Post("/admin/api/tokens", object{"name": "x"}).Want(201).Text("token"))
			bobsToken := h.As(bob.Post("/admin/api/tokens", object{"name": "x"}).Want(201).Text("token"))
			code := ann.Post("/admin/api/me/link-code", nil).Want(200).Text("code")
			login := func(name, password string) hosttest.Reply {
				return h.As("").Post("/admin/api/login", object{"name": name, "password": password})
			}
			// Both her own count and her address's are used up.
			login("ann", "guess").Want(401)
			h.SQL(`UPDATE password_attempts SET attempts = 100`)
			login("ann", hosttest.Password).Fault(429, "too_many_attempts")

			password := reset(t, h)
			login("ann", password).Want(200)
			login("bob", "guess").Fault(429, "too_many_attempts")
			ann.Get("/admin/api/me").Fault(401, "unauthorized")
			annsToken.Get("/admin/api/me").Fault(401, "unauthorized")
			bot.Say("links", "thief", "/link "+code)
			bot.WaitReply("links", "wrong or has expired")
			bobsToken.Get("/admin/api/links").Is("links.#.operator", `["bob"]`)
			if statuses := hosttest.Race(11, func(int) hosttest.Reply { return login("ann", "guess") }); statuses[429] != 1 {
				t.Errorf("guesses after the reset: %v", statuses)
			}
		})
	}
}

func TestARequestThatBeganBeforeAResetMakesNoToken(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	cookie := testenv.Must(h.Operator("ann", "editor").Request(http.MethodGet, "/", nil))(t).Header.Get("Cookie")
	conn := testenv.Must(net.Dial("tcp", hosttest.Address(h.URL)))(t)
	defer conn.Close()
	fmt.Fprint(conn, "POST /admin/api/tokens HTTP/1.1\r\nHost: a\r\nCookie: "+cookie+"\r\nTransfer-Encoding: chunked\r\n\r\nc\r\n"+`{"name":"x"}`+"\r\n")
	h.Put("/admin/api/operators/ann", object{"revision": revisionOf(h, "ann"), "role": "editor", "password": "a new password"}).Want(200)
	fmt.Fprint(conn, "0\r\n\r\n")
	if status := testenv.Must(bufio.NewReader(conn).ReadString('\n'))(t); !strings.Contains(status, " 401 ") {
		t.Errorf("the answer was %q", status)
	}
}

func TestRemovingAnOperatorFromAStalePageConflicts(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Operator("ann", "editor")
	stale := revisionOf(h, "ann")
	h.Delete("/admin/api/operators/ann?revision=" + stale).Want(204)
	successor := h.Operator("ann", "editor")
	h.Delete("/admin/api/operators/ann?revision="+stale).Fault(409, "stale_revision")
	successor.Get("/admin/api/me").Want(200)
}

func TestAnOperatorWhoLosesAuthorityIsSentNothingLater(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, outsideEngine)
	replica := h.Replica()
	h.Connect("hooks", hosttest.WebhookConnection(""))
	for name, change := range map[string]func(name string){
		"removed": func(name string) { h.Delete("/admin/api/operators/" + name).Want(204) },
		"demoted": func(name string) {
			h.Put("/admin/api/operators/"+name, object{"revision": revisionOf(h, name), "role": "viewer"}).Want(200)
		},
		"reset": func(name string) {
			h.Put("/admin/api/operators/"+name, object{"revision": revisionOf(h, name), "role": "editor", "password": "a new password"}).Want(200)
		},
	} {
		watcher := replica.Operator(name, "editor")
		response, err := http.DefaultClient.Do(testenv.Must(watcher.Request(http.MethodGet, "/api/v1/events", nil))(t))
		testenv.Check(t, err)
		defer response.Body.Close()
		polled, next := make(chan hosttest.Reply), h.Get("/api/v1/messages").Text("next")
		go func() { polled <- watcher.Get("/api/v1/messages?wait=60&after=" + next) }()

		change(name)
		h.Hook("hooks", name, say("c", "ann", "said afterwards")).Want(200)
		turn := h.Claim()
		turn.Finish("")
		if events := string(testenv.Must(io.ReadAll(response.Body))(t)); strings.Contains(events, turn.ID) {
			t.Errorf("%s: the stream told of a later run: %s", name, events)
		}
		// A viewer may read messages, so only the others' polls must be empty.
		if reply := <-polled; name != "demoted" {
			reply.Lacks("said afterwards")
		}
	}
}
