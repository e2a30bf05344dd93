// Package shop is an example business system: an API of orders (shop.go), verification of
// Bulkhead's signature (signature.go), and the page on which a user authorizes a local agent (authorize.go).
package shop

import (
	_ "embed"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
)

//go:embed openapi.json
var document []byte

// Config is what the shop shares with Bulkhead.
type Config struct {
	Hub, ClientToken, SigningSecret string
	Log                             func(format string, args ...any)
}

// Order is an order, kept in memory.
type Order struct {
	ID     string   `json:"id"`
	Item   string   `json:"item"`
	Status string   `json:"status"`
	Notes  []string `json:"notes"`
}

type shop struct {
	Config
	mu     sync.Mutex
	orders []*Order
}

// New returns the shop, with three orders.
func New(config Config) http.Handler {
	s := &shop{Config: config, orders: []*Order{
		{"1001", "Kettle", "shipped", []string{}}, {"1002", "Desk lamp", "paid", []string{}}, {"1003", "Notebook", "paid", []string{}},
	}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, json.RawMessage(document)) })
	mux.HandleFunc("GET /authorize", s.showRequest)
	mux.Handle("POST /authorize", http.NewCrossOriginProtection().Handler(http.HandlerFunc(s.decideRequest)))
	mux.HandleFunc("GET /orders", s.signed(func(*http.Request, string) (int, any) { return http.StatusOK, s.orders }))
	mux.HandleFunc("GET /orders/{id}", s.withOrder(func(_ *http.Request, _ string, order *Order) (int, any) { return http.StatusOK, order }))
	mux.HandleFunc("POST /orders/{id}/notes", s.withOrder(addNote))
	mux.HandleFunc("POST /orders/{id}/refund", s.withOrder(refund))
	return mux
}

func (s *shop) withOrder(handle func(r *http.Request, subject string, order *Order) (int, any)) http.HandlerFunc {
	return s.signed(func(r *http.Request, subject string) (int, any) {
		index := slices.IndexFunc(s.orders, func(o *Order) bool { return o.ID == r.PathValue("id") })
		if index < 0 {
			return http.StatusNotFound, problem("there is no such order")
		}
		return handle(r, subject, s.orders[index])
	})
}

func addNote(r *http.Request, subject string, order *Order) (int, any) {
	var note struct{ Text string }
	if json.NewDecoder(r.Body).Decode(&note) != nil || note.Text == "" {
		return http.StatusBadRequest, problem("a note needs a text")
	}
	order.Notes = append(order.Notes, subject+": "+note.Text)
	return http.StatusCreated, order
}

// refund shows that the business system can still refuse a call that was approved.
func refund(_ *http.Request, _ string, order *Order) (int, any) {
	if order.Status != "paid" {
		return http.StatusConflict, problem("only a paid order that has not shipped can be refunded")
	}
	order.Status = "refunded"
	return http.StatusOK, order
}

func problem(text string) any { return map[string]string{"error": text} }

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // This fails only if the caller has disconnected.
}
