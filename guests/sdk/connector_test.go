package sdk

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/bulkhead-host/bulkhead/abi"
)

func encode(value any) []byte {
	data, err := abi.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// open returns the reply to an open call, when every host call gets the same answer.
func open(connector Connector, answer abi.Reply) string {
	Register(connector)
	text, err := cbor.Diagnose(registered.serve(encode(abi.Call{Op: abi.OpOpen}), func([]byte) []byte { return encode(answer) }))
	if err != nil {
		panic(err)
	}
	return text
}

func TestAnErrorKeepsItsIntentAndDropsTheEffects(t *testing.T) {
	for want, err := range map[string]error{
		`{"err": {"code": "failed", "message": "plain"}}`:                             errors.New("plain"),
		`{"err": {"code": "failed", "message": "login: revoked", "permanent": true}}`: fmt.Errorf("login: %w", Permanent("revoked")),
		`{"err": {"code": "failed", "message": "slow down", "retry_after_ms": 2000}}`: RetryAfter(2*time.Second, "slow down"),
	} {
		got := open(Connector{Open: func(c *Call, _ Open) error {
			c.Running("")
			return err
		}}, abi.Reply{})
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if got := open(Connector{}, abi.Reply{}); got != `{"err": {"code": "unsupported", "message": "this connector does not handle \"open\""}}` {
		t.Errorf("with no handler: %s", got)
	}
}

func TestAHandlerReadsItsOwnWrites(t *testing.T) {
	var read []string
	open(Connector{Open: func(c *Call, _ Open) error {
		get := func(s State) {
			n := 0
			found := s.Get("n", &n)
			read = append(read, fmt.Sprint(found, n))
		}
		c.State().Set("n", 2)
		get(c.State())
		get(c.Volatile())
		c.State().Delete("n")
		get(c.State())
		return nil
	}}, abi.Reply{OK: encode(abi.StateValue{Found: true, Value: encode(1)})})
	if got := fmt.Sprint(read); got != "[true 2 true 1 false 0]" {
		t.Errorf("read %s", got)
	}
}

func TestUnreadableStateFailsTheCall(t *testing.T) {
	got := open(Connector{Open: func(c *Call, _ Open) error {
		if !c.State().Get("cursor", new(int)) {
			c.State().Set("cursor", 0)
		}
		return nil
	}}, abi.Reply{Err: abi.Errorf(abi.CodeUnavailable, "away")})
	if got != `{"err": {"code": "unavailable", "message": "away"}}` {
		t.Errorf("got %s", got)
	}
}

func TestASettingOfAnotherTypeFailsTheCall(t *testing.T) {
	config = nil
	got := open(Connector{Open: func(c *Call, _ Open) error {
		c.Running(Setting[string](c, "port"))
		return nil
	}}, abi.Reply{OK: encode(abi.Config{Config: encode(map[string]int{"port": 6697})})})
	if !strings.HasPrefix(got, `{"err": `) {
		t.Errorf("got %s", got)
	}
}
