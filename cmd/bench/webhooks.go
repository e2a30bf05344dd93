package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	hookKey       = "the key that signs every webhook"
	hookText      = "Could you look up where order 8841 is, and tell me when it arrives?"
	clients       = 32
	conversations = 1000
	spinners      = 4
)

// hooksSent numbers the webhooks, so that none is a duplicate.
var hooksSent atomic.Int64

// connectWebhook adds the bundled webhook connector as "hook". replyTo is a host:port, or empty.
func (s *hostProcess) connectWebhook(replyTo string) {
	config := object{"allowed_user_ids": []string{"*"}}
	edit := object{"plugin": "webhook", "config": config, "secrets": object{"secret": "whsec_" + base64.StdEncoding.EncodeToString([]byte(hookKey))}}
	if replyTo != "" {
		config["reply_url"], edit["allow_private"] = "http://"+replyTo+"/reply", []string{replyTo}
	}
	s.connect("hook", edit)
}

// hook delivers a new message, with a Standard Webhooks signature.
func (s *hostProcess) hook() error {
	n := hooksSent.Add(1)
	id, now := fmt.Sprint("msg_", n), strconv.FormatInt(time.Now().Unix(), 10)
	body := fmt.Appendf(nil, `{"conversation_id":"chat-%d","sender_id":"ada","text":"%s"}`, n%conversations, hookText)
	mac := hmac.New(sha256.New, []byte(hookKey))
	mac.Write([]byte(id + "." + now + "."))
	mac.Write(body)
	status, reply := s.request(http.MethodPost, "/hooks/hook", body,
		"Webhook-Id", id, "Webhook-Timestamp", now, "Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	if status != http.StatusOK {
		return fmt.Errorf("a webhook got %d: %s", status, reply)
	}
	return nil
}

func (b *suite) webhooks() []row {
	s := b.startHost()
	defer s.stop()
	s.connectWebhook("")
	must(s.sql().ExecContext(ctx, `CREATE TABLE pgbench_rows (id bigserial PRIMARY KEY, text text NOT NULL)`))
	rates := interleave(size.loadRounds, s.webhookRate, s.pgbenchRate)

	b.build()
	version := s.api(http.MethodPost, "/admin/api/connectors", must(os.ReadFile(guestPath(b.dir, "bulkhead"))))
	s.post("/admin/api/connectors/bench/activate", object{"digest": version.Get("digest").Str})
	s.connect("spinner", object{"plugin": "bench", "config": object{}, "secrets": object{"token": token}})
	latencies := interleave(size.loadRounds, s.p99WithSpinners, s.p99)
	return []row{
		{name: "Signed webhooks stored, 32 clients", unit: "a second", ours: rates[0], against: "pgbench", theirs: rates[1], goal: atLeast, target: 0.4},
		{name: "99th percentile of webhooks while another guest spins", unit: "ms", ours: latencies[0], against: "without it", theirs: latencies[1], goal: atMost, target: 3},
	}
}

func (s *hostProcess) webhookRate() float64 {
	stored, sent, began := s.count("inbox"), hooksSent.Load(), time.Now()
	var senders errgroup.Group
	for range clients {
		senders.Go(func() (err error) {
			for err == nil && time.Since(began) < size.loadPeriod {
				err = s.hook()
			}
			return err
		})
	}
	check(senders.Wait())
	took := time.Since(began)
	stored, sent = s.count("inbox")-stored, hooksSent.Load()-sent
	expect(int64(stored) == sent, "%d webhooks were acknowledged, and %d stored", sent, stored)
	return float64(stored) / took.Seconds()
}

func (s *hostProcess) pgbenchRate() float64 {
	script := filepath.Join(s.dir, "insert.sql")
	check(os.WriteFile(script, []byte("INSERT INTO pgbench_rows (text) VALUES ('"+hookText+"');\n"), 0o600))
	output, err := exec.CommandContext(ctx, "pgbench", "--no-vacuum", "--file", script, "--jobs", "2",
		"--client", strconv.Itoa(clients), "--time", strconv.Itoa(int(size.loadPeriod.Seconds())), s.databaseURL).CombinedOutput()
	rate := regexp.MustCompile(`tps = ([\d.]+)`).FindSubmatch(output)
	expect(err == nil && rate != nil, "pgbench: %v: %s", err, output)
	return must(strconv.ParseFloat(string(rate[1]), 64))
}

// p99 is the 99th percentile of one client's webhook latency, in ms.
func (s *hostProcess) p99() float64 {
	var times sample
	for began := time.Now(); time.Since(began) < size.loadPeriod; {
		sent := time.Now()
		check(s.hook())
		times = append(times, time.Since(sent).Seconds()*1000)
	}
	return times.quantile(0.99)
}

// p99WithSpinners is p99 while other calls loop until they reach their execution time limit.
func (s *hostProcess) p99WithSpinners() float64 {
	var measured atomic.Bool
	var spinning errgroup.Group
	for range spinners {
		spinning.Go(func() error {
			for !measured.Load() {
				if status, reply := s.request(http.MethodPost, "/hooks/spinner?spin", []byte("{}"), tokenHeader, token); status != http.StatusBadGateway {
					return fmt.Errorf("a spinning call got %d: %s", status, reply)
				}
			}
			return nil
		})
	}
	p99 := s.p99()
	measured.Store(true)
	check(spinning.Wait())
	return p99
}
