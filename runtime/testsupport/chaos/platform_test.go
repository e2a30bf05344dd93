package chaos

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

type object = map[string]any

// platform is a mock of Telegram's Bot API that records what it is sent. While faulty, it fails, stalls and rate-limits at random.
type platform struct {
	url string

	mu      sync.Mutex
	random  *rand.Rand
	faulty  bool
	pending map[string][]object // by the bot's token
	pushed  chan struct{}
	updates int
	// confirmed and delivered hold texts, in order.
	confirmed, delivered []string
	// heard has the texts that reached the agent's chats, by chat. They are not in delivered.
	heard map[string][]string
}

func startPlatform(t *testing.T, seed uint64) *platform {
	p := &platform{random: rand.New(rand.NewPCG(seed, 1)), pending: map[string][]object{}, heard: map[string][]string{}, pushed: make(chan struct{})}
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *platform) locked(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *platform) push(token string, chat int, text string) {
	p.locked(func() {
		p.updates++
		p.pending[token] = append(p.pending[token], object{"update_id": p.updates, "message": object{
			"message_id": p.updates, "date": 1, "text": text, "chat": object{"id": chat, "type": "private"}, "from": object{"id": chat, "first_name": "User"},
		}})
		close(p.pushed)
		p.pushed = make(chan struct{})
	})
}

func (p *platform) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Offset, Timeout int
		Text            string
		Chat            json.Number `json:"chat_id"`
	}
	_ = json.NewDecoder(r.Body).Decode(&request)
	token, method := strings.TrimPrefix(path.Dir(r.URL.Path), "/bot"), path.Base(r.URL.Path)
	roll := 1000
	p.locked(func() {
		if p.faulty {
			roll = p.random.IntN(1000)
		}
	})
	if status := map[int]int{0: 429, 1: 500, 2: 400}[roll]; status != 0 && (status != 400 || method == "sendMessage") {
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"ok": false, "error_code": %d, "description": "not now", "parameters": {"retry_after": 1}}`, status)
		return
	}
	var result any = true
	switch method {
	case "getMe":
		result = object{"id": 1, "is_bot": true, "first_name": "Bot", "username": "bot"}
	case "getUpdates":
		result = p.poll(r, token, request.Offset, request.Timeout > 0)
	case "sendMessage":
		p.locked(func() {
			if chat, _ := request.Chat.Int64(); chat >= firstChat {
				p.heard[request.Chat.String()] = append(p.heard[request.Chat.String()], request.Text)
			} else {
				p.delivered = append(p.delivered, request.Text)
			}
		})
		result = object{"message_id": 1}
	}
	switch roll {
	case 3:
		panic(http.ErrAbortHandler)
	case 4:
		time.Sleep(time.Second)
	}
	_ = json.NewEncoder(w).Encode(object{"ok": true, "result": result})
}

func (p *platform) poll(r *http.Request, token string, offset int, waits bool) (updates []object) {
	for deadline := time.After(25 * time.Second); ; {
		var pushed chan struct{}
		p.locked(func() {
			for len(p.pending[token]) > 0 && p.pending[token][0]["update_id"].(int) < offset {
				p.confirmed = append(p.confirmed, p.pending[token][0]["message"].(object)["text"].(string))
				p.pending[token] = p.pending[token][1:]
			}
			updates, pushed = slices.Concat([]object{}, p.pending[token][:min(len(p.pending[token]), 100)]), p.pushed
		})
		if len(updates) > 0 || !waits {
			return append([]object{}, updates...)
		}
		select {
		case <-pushed:
		case <-deadline:
			waits = false
		case <-r.Context().Done():
			waits = false
		}
	}
}
