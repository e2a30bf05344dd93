package hosttest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Password is that of every operator that Operator makes.
const Password = "correct horse battery"

// Revision returns the catalog's revision.
func (c *Client) Revision() string {
	c.t.Helper()
	return c.Get("/admin/api/connections?limit=1").Want(http.StatusOK).Text("revision")
}

// Save puts a connection on the current revision, enabled unless the edit says otherwise.
func (c *Client) Save(id string, edit Object) Reply {
	c.t.Helper()
	body := Object{"revision": c.Revision(), "enabled": true}
	maps.Copy(body, edit)
	return c.Put("/admin/api/connections/"+id, body)
}

// Connect saves a connection, and waits until it runs.
func (c *Client) Connect(id string, edit Object) {
	c.t.Helper()
	c.Save(id, edit).Want(http.StatusOK)
	c.WaitFor("/admin/api/connections/"+id, "status", "running")
}

// WaitFor reads path until the value at a gjson path is as wanted, and returns that reply.
func (c *Client) WaitFor(path, value, want string) (reply Reply) {
	c.t.Helper()
	defer func() {
		if reply.Text(value) != want {
			c.t.Logf("the last reply: %.3000s", reply.Body)
		}
	}()
	testenv.Eventually(c.t, fmt.Sprintf("%s of %s is %q", value, path, want), func() bool {
		reply = c.Get(path)
		return reply.Text(value) == want
	})
	return reply
}

// Operator adds an operator, and returns a client that is signed in as them.
func (c *Client) Operator(name, role string) *Client {
	c.t.Helper()
	c.Post("/admin/api/operators", Object{"name": name, "role": role, "password": Password}).Want(http.StatusCreated)
	cookie := c.As("").Post("/admin/api/login", Object{"name": name, "password": Password}).Want(http.StatusOK).Header.Get("Set-Cookie")
	cookie, _, _ = strings.Cut(cookie, ";")
	return c.As("").With("Cookie", cookie)
}

// Race makes n requests at once, and counts their statuses.
func Race(n int, request func(i int) Reply) map[int]int {
	var mu sync.Mutex
	var racing sync.WaitGroup
	statuses := map[int]int{}
	for i := range n {
		racing.Go(func() {
			status := request(i).Status
			mu.Lock()
			defer mu.Unlock()
			statuses[status]++
		})
	}
	racing.Wait()
	return statuses
}

// SQL runs a statement on the host's database, for what no route does, such as making time pass.
func (h *Host) SQL(statement string, args ...any) {
	h.t.Helper()
	db := postgrestest.Connect(h.t, h.Config.DatabaseURL)
	defer db.Close()
	_, err := db.Exec(statement, args...)
	testenv.Check(h.t, err)
}

// Dump returns every row of every table as text, with bytes as they are.
func (h *Host) Dump() string {
	h.t.Helper()
	db := postgrestest.Connect(h.t, h.Config.DatabaseURL+"&bytea_output=escape")
	defer db.Close()
	var tables, rows []string
	var dump strings.Builder
	testenv.Check(h.t, db.Select(&tables, `SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'connector_versions'`))
	for _, table := range tables {
		testenv.Check(h.t, db.Select(&rows, `SELECT t::text FROM `+table+` t`))
		fmt.Fprintln(&dump, table, rows)
	}
	return dump.String()
}

const hookKey = "a key for tests to sign with"

// HookSecret is the secret that Signed signs with.
var HookSecret = "whsec_" + base64.StdEncoding.EncodeToString([]byte(hookKey))

// WebhookConnection returns the edit for a webhook connection that admits everyone. replyURL may be empty.
func WebhookConnection(replyURL string) Object {
	config := Object{"allowed_user_ids": []string{"*"}}
	edit := Object{"plugin": "webhook", "config": config, "secrets": Object{"secret": HookSecret}}
	if replyURL != "" {
		config["reply_url"], edit["allow_private"] = replyURL, []string{Address(replyURL)}
	}
	return edit
}

// Address returns the host:port of a test server's URL.
func Address(url string) string { return strings.Split(url, "/")[2] }

// Signed returns a client that signs this body as Standard Webhooks does.
func (c *Client) Signed(id, body string) *Client {
	now := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, []byte(hookKey))
	mac.Write([]byte(id + "." + now + "." + body))
	signature := "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	return c.As("").With("Webhook-Id", id).With("Webhook-Timestamp", now).With("Webhook-Signature", signature)
}

// Hook delivers a signed message to a webhook connection.
func (c *Client) Hook(connection, id string, message Object) Reply {
	c.t.Helper()
	body, err := json.Marshal(message)
	if err != nil {
		c.t.Error(err)
	}
	return c.Signed(id, string(body)).Post("/hooks/"+connection, body)
}
