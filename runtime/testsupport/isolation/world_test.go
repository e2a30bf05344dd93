package isolation_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

type object = hosttest.Object

// There is one more name than is in use, so that a rename always takes a name that may have been someone else's.
var (
	connectionNames = []string{"support", "sales", "help"}
	operatorNames   = []string{"eda", "eve", "eli"}
	senders         = []string{"ann", "bob"}
	// Every connection has these conversations, with the same ids: each sender's own, and a group.
	conversations = []string{"ann", "bob", "group"}
)

type connection struct {
	*hosttest.Bot
	serial   int
	gone     bool
	revoked  string
	standsAs map[string]string
}

func (c *connection) room(conversation string) label {
	return label(fmt.Sprintf("%s #%d, %s", c.ID, c.serial, conversation))
}

type operator struct {
	*hosttest.Client
	name, role string
	serial     int
	gone       bool
	root       string
	events     *hosttest.Stream
	// wasAdmin stays set after a demotion, since the stream may hold events from before it.
	wasAdmin bool
}

func (o *operator) label() label { return label(fmt.Sprintf("%s #%d", o.name, o.serial)) }

type localAgent struct {
	*hosttest.Client
	subject                   string
	clientSerial, routeSerial int
	revoked                   bool
}

// world is a host, and what the test knows about who is who in it.
type world struct {
	*marks
	h      *hosttest.Host
	shop   *hosttest.Shop
	random *rand.Rand

	serial, clientSerial, routeSerial int
	// These three keep their former members too.
	connections []*connection
	operators   []*operator
	agents      []*localAgent
	// resultFor is who may see the shop's next answer.
	resultFor atomic.Pointer[[]label]
	// wakeUps has the speaker of each wake-up, by its prompt.
	wakeUps map[string]speaker
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		marks: &marks{t: t, readers: map[string][]label{}, found: map[string]int{}}, h: hosttest.Start(t, hosttest.ExternalEngine),
		random: rand.New(rand.NewPCG(seed, 0)), wakeUps: map[string]speaker{},
	}
	w.shop = w.h.OpenShop()
	w.shop.Intercept(func(reply http.ResponseWriter, _ *http.Request) bool {
		reply.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(reply, `{"item": %q}`, w.make(*w.resultFor.Load()...))
		return true
	})
	for i := range 2 {
		w.addConnection(connectionNames[i])
		w.addOperator(operatorNames[i], []string{"admin", "editor"}[i])
	}
	// The last admin cannot be removed, so one stays throughout.
	w.h.Post("/admin/api/operators", object{"name": "keeper", "role": "admin", "password": hosttest.Password}).Want(201)
	w.logInAgent()
	return w
}

func pick[T any](w *world, list []T) T { return list[w.random.IntN(len(list))] }

func (w *world) nextSerial() int {
	w.serial++
	return w.serial
}

func (w *world) liveConnections() []*connection {
	return slices.DeleteFunc(slices.Clone(w.connections), func(c *connection) bool { return c.gone })
}

func (w *world) liveOperators() []*operator {
	return slices.DeleteFunc(slices.Clone(w.operators), func(o *operator) bool { return o.gone })
}

func (w *world) addConnection(name string) {
	bot := w.h.OpenBot(name, object{"auto_reply": true, "routes": []string{"orders"}})
	w.connections = append(w.connections, &connection{Bot: bot, serial: w.nextSerial(), standsAs: map[string]string{}})
}

func (w *world) addOperator(name, role string) {
	o := &operator{Client: w.h.Operator(name, role), name: name, role: role, serial: w.nextSerial(), wasAdmin: role == "admin"}
	o.root, o.events = o.OpenRoot(), o.Watch("/api/v1/events")
	w.operators = append(w.operators, o)
}

func (w *world) logInAgent() {
	subject := pick(w, senders)
	w.agents = append(w.agents, &localAgent{Client: w.h.LocalAgent(w.shop, subject, "*"), subject: subject, clientSerial: w.clientSerial, routeSerial: w.routeSerial})
}

func (w *world) remove(path string) {
	w.h.Delete(path + "?revision=" + w.h.Get(path).Want(200).Text("revision")).Want(204)
}

// change makes one random change to who is who.
func (w *world) change() {
	pick(w, []func(){
		w.replaceConnection, w.replaceConnection, w.replaceOperator, w.demoteOperator, w.replaceRoute, w.replaceClient,
		w.revokeDevices, w.revokeSender, w.remapSender,
	})()
}

// replaceConnection deletes a connection, and makes one under the same name or the free one.
func (w *world) replaceConnection() {
	old := pick(w, w.liveConnections())
	w.h.Delete("/admin/api/connections/" + old.ID + "?revision=" + w.h.Revision()).Want(200)
	old.gone = true
	name := pick(w, slices.DeleteFunc(slices.Clone(connectionNames), func(name string) bool { return name == w.liveConnections()[0].ID }))
	w.note("the connection %s is replaced by %s", old.ID, name)
	w.addConnection(name)
}

func (w *world) replaceOperator() {
	old := pick(w, w.liveOperators())
	w.h.Delete("/admin/api/operators/" + old.name).Want(204)
	old.gone = true
	name := pick(w, slices.DeleteFunc(slices.Clone(operatorNames), func(name string) bool { return name == w.liveOperators()[0].name }))
	role := pick(w, []string{"admin", "editor"})
	w.note("the operator %s is replaced by the %s %s", old.name, role, name)
	w.addOperator(name, role)
}

func (w *world) demoteOperator() {
	o := pick(w, w.liveOperators())
	w.note("%s becomes an editor", o.name)
	revision := w.h.Get("/admin/api/operators").Text(`operators.#(name=="` + o.name + `").revision`)
	w.h.Put("/admin/api/operators/"+o.name, object{"revision": revision, "role": "editor"}).Want(200)
	o.role = "editor"
}

func (w *world) replaceRoute() {
	w.note("the route is made again")
	use := func(routes ...string) {
		routes = append([]string{}, routes...)
		for _, c := range w.liveConnections() {
			c.Change(object{"routes": routes})
		}
		w.h.Amend("/admin/api/clients/shop/agent-setup", object{"allowed_routes": routes}).Want(200)
	}
	use()
	w.remove("/admin/api/routes/orders")
	w.h.Post("/admin/api/routes", object{"route_key": "orders", "name": "Orders", "permission": "read"}).Want(201)
	w.h.Amend("/admin/api/routes/orders/agent-setup", object{
		"agent_client": object{"enabled": true}, "agent_direct": object{"enabled": true},
		"tool_sources": []object{{"provider": "orders-api", "allow": []string{"*"}}},
	}).Want(200)
	use("orders")
	w.routeSerial = w.nextSerial()
	w.logInAgent()
}

func (w *world) replaceClient() {
	w.note("the client is made again")
	w.remove("/admin/api/clients/shop")
	w.shop.ClientToken = w.h.Post("/admin/api/clients", object{"app_id": "shop", "name": "Shop"}).Want(201).Text("client_token")
	w.h.Amend("/admin/api/clients/shop/agent-setup", object{"agent_authorize_url": w.shop.URL + "/authorize", "allowed_routes": []string{"orders"}}).Want(200)
	w.clientSerial = w.nextSerial()
	w.logInAgent()
}

func (w *world) revokeDevices() {
	w.note("every device is revoked")
	for _, id := range w.h.Get("/admin/api/agent-sessions").Want(200).Get("agent_sessions.#.id").Array() {
		w.h.Delete("/admin/api/agent-sessions/" + id.String())
	}
	for _, agent := range w.agents {
		agent.revoked = true
	}
	w.logInAgent()
}

// revokeSender stops admitting one sender on a connection, and admits the other.
func (w *world) revokeSender() {
	c, index := pick(w, w.liveConnections()), w.random.IntN(len(senders))
	c.revoked = senders[index]
	w.note("%s refuses %s", c.ID, c.revoked)
	c.Admit(senders[1-index])
}

func (w *world) remapSender() {
	c, sender := pick(w, w.liveConnections()), pick(w, senders)
	c.standsAs[sender] = fmt.Sprint("employee-", w.nextSerial())
	w.note("%s on %s stands for %s", sender, c.ID, c.standsAs[sender])
	principals := object{}
	for sender, id := range c.standsAs {
		principals[sender] = object{"id": id}
	}
	c.Change(object{"principals": principals})
}
