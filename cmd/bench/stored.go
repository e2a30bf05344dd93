package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/jmoiron/sqlx"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

func (b *suite) stored() (rows []row) {
	many, few := size.messages, size.messages/10
	withCommas := message.NewPrinter(language.English)
	arrived := make(chan struct{}, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived <- struct{}{} }))
	defer receiver.Close()
	hosts := map[int]*hostProcess{}
	for _, count := range []int{many, few} {
		s := b.startHost()
		defer s.stop()
		s.connectWebhook(receiver.Listener.Addr().String())
		s.fill(count)
		hosts[count] = s
	}

	random := rand.New(rand.NewPCG(1, 2))
	chat := func() string { return fmt.Sprint("chat-", random.IntN(conversations)) }
	compare := func(verb string, step func(s *hostProcess, count int)) {
		side := func(count int) func() float64 { return timed(size.queryPeriod, func() { step(hosts[count], count) }) }
		s := interleave(size.queryRounds, side(many), side(few))
		rows = append(rows, row{
			name: withCommas.Sprintf("%s at %d stored messages", verb, many), unit: "µs", ours: s[0],
			against: withCommas.Sprintf("at %d", few), theirs: s[1], goal: atMost, target: 1.5,
		})
	}
	compare("Storing", func(s *hostProcess, _ int) { check(s.hook()) })
	compare("Listing", func(s *hostProcess, count int) {
		page := s.get(fmt.Sprint("/api/v1/messages?connection=hook&limit=50&after=", 1+random.IntN(count/2)))
		expect(page.Get("messages.#").Int() == 50, "a page has too few messages")
		s.get("/api/v1/connections/hook/history?limit=50&conversation_id=" + chat())
		s.get("/api/v1/conversations?limit=50")
	})
	compare("Sending", func(s *hostProcess, _ int) {
		s.post("/api/v1/connections/hook/messages", object{"conversation_id": chat(), "text": hookText})
		select {
		case <-arrived:
		case <-time.After(time.Minute):
			panic("a message was not sent")
		}
	})
	return rows
}

// fill stores a history in which every fifth message was sent, and the rest received.
func (s *hostProcess) fill(count int) {
	const batch = 50_000
	const given = `WITH given AS (
		SELECT n, key, 'chat-' || (n / 5 % $3) AS chat, $4::text AS text
		FROM generate_series($1::int, $2::int) n, connections WHERE connections.id = 'hook') `
	for first := 1; first < count; first += batch {
		check(s.sql().Tx(ctx, func(tx *sqlx.Tx) error {
			_, err := tx.ExecContext(ctx, given+`, received AS (
					INSERT INTO inbox (id, connection, connection_key, dedupe, message_id, conversation_id, sender_id, text, details)
					SELECT n, 'hook', key, sha256(n::text::bytea), n, chat, 'ada', text, '{}' FROM given WHERE n % 5 <> 0)
				INSERT INTO outbox (id, connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files,
					action, message_id, request_hash, delivery_key, status)
				SELECT n, 'hook', key, chat, chat, 'automation', '', '', text, '[]', '', '', sha256(n::text::bytea), n, 'sent'
				FROM given WHERE n % 5 = 0`, first, min(first+batch-1, count), conversations, hookText)
			return err
		}))
	}
	must(s.sql().ExecContext(ctx, `SELECT setval('message_ids', $1)`, count))
	// A database that grew over time would have been vacuumed and checkpointed.
	must(s.sql().ExecContext(ctx, `VACUUM ANALYZE inbox, outbox`))
	must(s.sql().ExecContext(ctx, `CHECKPOINT`))
}
