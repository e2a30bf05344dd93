package messages

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// editableChat is a transport with no connector. It splits a text at each "|", and drops a send whose key it has seen.
type editableChat struct {
	*conntest.Stores
	t       *testing.T
	outbox  *Outbox
	key     int64
	channel *abi.Channel
	// before is called with "send" or an action's name. It may block, and a result that it returns replaces the real one.
	before atomic.Pointer[func(request string) *driver.Result]
	// rendered is the latest text that was rendered.
	rendered atomic.Value

	mu    sync.Mutex
	texts []string // by id; a deleted message's is empty
	keys  []string
}

func setupEditable(t *testing.T, channel string) *editableChat {
	t.Parallel()
	s := conntest.Open(t, `{"abi": 1, "id": "editable", "version": "1.0.0", "channel": `+channel+`}`)
	c := &editableChat{Stores: s, t: t, outbox: NewOutbox(s.DB, s.Registry, s.Catalog, s.Log), key: s.Save(t, "bot", `{"plugin": "editable"}`).Key}
	c.channel = new(testenv.Must(s.Catalog.ChannelOf(t.Context(), c.key))(t))
	return c
}

func (c *editableChat) Channel() *abi.Channel           { return c.channel }
func (*editableChat) WaitRunning(context.Context) error { return nil }

func (c *editableChat) Render(_ context.Context, message abi.Outgoing) (parts []abi.Part, _ driver.Result) {
	c.rendered.Store(message.Text)
	for text := range strings.SplitSeq(message.Text, "|") {
		parts = append(parts, abi.Part{Text: text})
	}
	return parts, driver.Result{Outcome: driver.Sent}
}

func (c *editableChat) do(request string, apply func() (id int)) driver.Result {
	var scripted *driver.Result
	if before := c.before.Load(); before != nil {
		scripted = (*before)(request)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if id := apply(); scripted == nil {
		return driver.Result{Outcome: driver.Sent, MessageID: strconv.Itoa(id)}
	}
	return *scripted
}

func (c *editableChat) Send(_ context.Context, d abi.Delivery, _ *driver.File) driver.Result {
	return c.do("send", func() int {
		if !slices.Contains(c.keys, d.Key) {
			c.keys, c.texts = append(c.keys, d.Key), append(c.texts, d.Part.Text)
		}
		return slices.Index(c.keys, d.Key)
	})
}

func (c *editableChat) Act(_ context.Context, a abi.Action) driver.Result {
	if !slices.Contains(c.channel.Actions, a.Name) || a.Part != nil || strings.Contains(a.Text, "|") {
		c.t.Errorf("the connector cannot do %+v", a)
	}
	return c.do(a.Name, func() int {
		id := testenv.Fixture(strconv.Atoi(a.MessageID))
		c.texts[id] = a.Text
		return id
	})
}

// startSender delivers until the lease that it returns is lost.
func (c *editableChat) startSender() (lost *atomic.Bool) {
	lost = new(atomic.Bool)
	conntest.Start(c.t, func(ctx context.Context) {
		c.outbox.Deliver(ctx, Destination{Key: c.key, Transport: c, Fence: func(context.Context, *sqlx.Tx) error {
			if lost.Load() {
				return driver.ErrFenced
			}
			return nil
		}})
	})
	return lost
}

func (c *editableChat) start(text string) (started bool) {
	testenv.Check(c.t, c.DB.Tx(c.t.Context(), func(tx *sqlx.Tx) (err error) {
		started, err = c.outbox.StartPartial(c.t.Context(), tx, "run", request("room", text))
		return err
	}))
	return started
}

func (c *editableChat) update(text string) {
	testenv.Check(c.t, UpdatePartial(c.t.Context(), c.DB, "run", text))
}

func (c *editableChat) finish(text string) {
	testenv.Check(c.t, c.DB.Tx(c.t.Context(), func(tx *sqlx.Tx) error {
		receipt, err := c.outbox.EnqueueIn(c.t.Context(), tx, request("room", text))
		if err != nil {
			return err
		}
		return EndPartial(c.t.Context(), tx, "run", receipt.ID)
	}))
}

func (c *editableChat) waitSQL(condition string) {
	c.t.Helper()
	testenv.Eventually(c.t, condition, func() (holds bool) {
		testenv.Check(c.t, c.DB.Get(&holds, `SELECT `+condition))
		return holds
	})
}

// wantEnd waits until nothing is left to do, and checks every message that was ever sent.
func (c *editableChat) wantEnd(texts ...string) {
	c.t.Helper()
	c.waitSQL(`NOT EXISTS (SELECT FROM partial_answers) AND NOT EXISTS (SELECT FROM outbox WHERE status <> 'sent')`)
	c.mu.Lock()
	defer c.mu.Unlock()
	conntest.Equal(c.t, "the messages", fmt.Sprintf("%q", c.texts), fmt.Sprintf("%q", texts))
}

const (
	canDelete  = `{"actions": ["edit", "delete"]}`
	settledSQL = `EXISTS (SELECT FROM partial_answers WHERE settled)`
)

func TestOnlyAConnectorThatEditsForPeopleShowsAPartialAnswer(t *testing.T) {
	for channel, want := range map[string]bool{canDelete: true, `{"actions": ["delete"]}`: false, `{"actions": ["edit"], "verbatim": true}`: false} {
		t.Run(channel, func(t *testing.T) { conntest.Equal(t, "started", setupEditable(t, channel).start("one"), want) })
	}
}

func TestAConnectorThatEditsOnlyMarkdownEndsWithTheWholeAnswer(t *testing.T) {
	for name, test := range map[string]struct {
		channel, whole string
		want           []string
	}{
		"one part":                    {canDelete, "one two", []string{"one two"}},
		"two parts":                   {canDelete, "one|two", []string{"", "one", "two"}},
		"two parts, with no deleting": {`{"actions": ["edit"]}`, "one|two", []string{withdrawnText, "one", "two"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := setupEditable(t, test.channel)
			c.startSender()
			c.start("one")
			c.waitSQL(settledSQL)
			c.update(test.whole)
			c.waitSQL(settledSQL)
			c.finish(test.whole)
			c.wantEnd(test.want...)
		})
	}
}

func TestEditsSkipToTheLatestTextAndKeepToTheRate(t *testing.T) {
	for channel, least := range map[string]time.Duration{
		canDelete: firstEditInterval, `{"actions": ["edit"], "rate": {"conversation": 0.3}}`: 3 * time.Second, `{"actions": ["edit"], "rate": {"total": 0.3}}`: 3 * time.Second,
	} {
		t.Run(channel, func(t *testing.T) {
			c, text := setupEditable(t, channel), "one"
			var requests atomic.Int32
			c.before.Store(new(func(string) *driver.Result {
				if requests.Add(1) == 1 {
					for i := range 20 {
						c.update(text + strings.Repeat(" more", i+1))
					}
				}
				return nil
			}))
			began := time.Now()
			c.startSender()
			c.start(text)
			c.waitSQL(settledSQL)
			if took := time.Since(began); requests.Load() != 2 || took < least {
				t.Errorf("%d requests were made in %s", requests.Load(), took)
			}
		})
	}
}

// hold makes the next edit wait until release is called.
func (c *editableChat) hold() (held chan struct{}, release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	c.before.Store(new(func(request string) *driver.Result {
		if request == abi.ActionEdit {
			c.before.Store(nil)
			close(held)
			<-released
		}
		return nil
	}))
	release = sync.OnceFunc(func() { close(released) })
	c.t.Cleanup(release)
	return held, release
}

func TestTheWholeAnswerWaitsForAnEditInFlight(t *testing.T) {
	c := setupEditable(t, canDelete)
	c.startSender()
	c.start("one")
	c.waitSQL(settledSQL)
	held, release := c.hold()
	c.update("one two")
	<-held
	c.finish("one two three")
	testenv.Eventually(t, "its delivery begins", func() bool { return c.rendered.Load() == "one two three" })
	release()
	c.wantEnd("one two three")
}

func TestAnEditThatALostLeaseLeftInFlightCannotUndoTheAnswer(t *testing.T) {
	c := setupEditable(t, canDelete)
	lost := c.startSender()
	c.start("one")
	c.waitSQL(settledSQL)
	held, _ := c.hold()
	c.update("one two")
	<-held
	lost.Store(true)
	c.startSender()
	c.finish("one two three")
	// The message that the edit is for has gone.
	c.wantEnd("", "one two three")
}

func TestAFirstSendWithNoAnswerIsFoundAgainWhereThatIsSafe(t *testing.T) {
	for name, finishAtOnce := range map[string]bool{"while it is written": false, "to be removed": true} {
		t.Run(name, func(t *testing.T) {
			c := setupEditable(t, `{"actions": ["edit", "delete"], "repeat_safe": true}`)
			c.before.Store(new(func(string) *driver.Result {
				if c.before.Store(nil); finishAtOnce {
					c.finish("one two")
				} else {
					c.update("one two")
				}
				return &driver.Result{Outcome: driver.Retry, MayHaveArrived: true}
			}))
			c.startSender()
			if c.start("one"); finishAtOnce {
				c.wantEnd("", "one two")
				return
			}
			c.waitSQL(settledSQL)
			c.finish("one two")
			c.wantEnd("one two")
		})
	}
}

func TestAPartialAnswerOvertakesNoQueuedMessage(t *testing.T) {
	c := setupEditable(t, canDelete)
	c.finish("earlier")
	c.DB.MustExec(`UPDATE outbox SET due_at = now() + interval '1 second'`)
	c.start("one")
	c.startSender()
	c.waitSQL(settledSQL)
	c.finish("one two")
	c.wantEnd("earlier", "one two")
}

func TestCancellingTheWholeAnswerRemovesItsStart(t *testing.T) {
	c := setupEditable(t, canDelete)
	lost := c.startSender()
	c.start("one")
	c.waitSQL(settledSQL)
	lost.Store(true)
	c.finish("one two")
	conntest.Equal(t, "cancelled", testenv.Must(c.outbox.CancelAll(t.Context(), access.Host, Selection{}))(t).Count, 1)
	lost.Store(false)
	c.waitSQL(`NOT EXISTS (SELECT FROM partial_answers)`)
	c.DB.MustExec(`DELETE FROM outbox WHERE status = 'cancelled'`)
	c.wantEnd("")
}
