package driver

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
)

var loopEffects = []abi.Op{
	abi.OpEmit, abi.OpStateSet, abi.OpStateDelete, abi.OpMoved, abi.OpAccount, abi.OpFetch,
	abi.OpSocketOpen, abi.OpSocketWrite, abi.OpSocketClose, abi.OpTimerSet, abi.OpTimerClear, abi.OpStatus,
	abi.OpStreamOpen, abi.OpStreamClose,
}

var deliveryEffects = []abi.Op{abi.OpSocketWrite, abi.OpMoved}

// allowedEffects lists the effects that each guest call may return. A call that is not listed may return none.
var allowedEffects = map[abi.Op][]abi.Op{
	abi.OpOpen: loopEffects, abi.OpFetched: loopEffects, abi.OpSocket: loopEffects, abi.OpStream: loopEffects, abi.OpTimer: loopEffects,
	abi.OpWebhook: {abi.OpEmit, abi.OpRespond, abi.OpMoved},
	abi.OpRender:  deliveryEffects, abi.OpSend: deliveryEffects, abi.OpAction: deliveryEffects, abi.OpAttachment: deliveryEffects,
}

// checkedEffects holds a reply's effects, all decoded and checked before any of them happens.
type checkedEffects struct {
	commit Commit
	// state holds the durable and volatile changes, with nil for a deletion.
	state    map[abi.StateKey][]byte
	response abi.Response
	// steps run after the commit. Each is an abi.Fetch, abi.Target (open a socket), frame,
	// abi.SocketClose, abi.StreamOpen, abi.StreamClose, abi.Timer, clearTimer or abi.Status.
	steps []any
}

type clearTimer abi.Timer

func (c *call) checkEffects(effects []abi.Call) (*checkedEffects, error) {
	if len(effects) > maxEffects {
		return nil, fmt.Errorf("%d effects in one call; the limit is %d", len(effects), maxEffects)
	}
	checked := &checkedEffects{}
	for _, effect := range effects {
		if !slices.Contains(allowedEffects[c.op], effect.Op) {
			return nil, fmt.Errorf("the effect %.80q is not allowed during %s", effect.Op, c.op)
		}
		if err := c.addEffect(checked, effect); err != nil {
			// Not wrapped, so that callers do not mistake it for an *abi.Error that the guest returned.
			return nil, fmt.Errorf("the effect %s: %s", effect.Op, err.Error())
		}
	}
	if c.attempt == nil {
		return checked, nil
	}
	checked.commit.Epoch = c.attempt.lease.Epoch
	if err := c.attempt.state.check(checked.state, c.driver.limits.StateKiB<<10); err != nil {
		return nil, err
	}
	if slices.Equal(allowedEffects[c.op], loopEffects) {
		return checked, c.attempt.checkSteps(checked.steps)
	}
	return checked, nil
}

func (c *call) addEffect(checked *checkedEffects, effect abi.Call) error {
	switch effect.Op {
	case abi.OpEmit:
		return decodeEffect(effect, checked.emit)
	case abi.OpStateSet:
		return decodeEffect(effect, func(e abi.StateEntry) error { return checked.setState(e.StateKey, append([]byte{}, e.Value...)) })
	case abi.OpStateDelete:
		return decodeEffect(effect, func(key abi.StateKey) error { return checked.setState(key, nil) })
	case abi.OpMoved:
		return decodeEffect(effect, checked.move)
	case abi.OpAccount:
		return decodeEffect(effect, checked.setAccount)
	case abi.OpRespond:
		return decodeEffect(effect, checked.setResponse)
	case abi.OpSocketWrite:
		return decodeEffect(effect, func(write abi.SocketWrite) error {
			f, err := c.encodeFrame(write)
			checked.steps = append(checked.steps, f)
			return err
		})
	case abi.OpFetch:
		return addStep[abi.Fetch](checked, effect)
	case abi.OpSocketOpen:
		return addStep[abi.Target](checked, effect)
	case abi.OpSocketClose:
		return addStep[abi.SocketClose](checked, effect)
	case abi.OpStreamOpen:
		return addStep[abi.StreamOpen](checked, effect)
	case abi.OpStreamClose:
		return addStep[abi.StreamClose](checked, effect)
	case abi.OpTimerSet:
		return addStep[abi.Timer](checked, effect)
	case abi.OpTimerClear:
		return addStep[clearTimer](checked, effect)
	default:
		return addStep[abi.Status](checked, effect)
	}
}

func decodeEffect[T any](effect abi.Call, use func(T) error) error {
	var args T
	if err := abi.Unmarshal(effect.Args, &args); err != nil {
		return err
	}
	return use(args)
}

func addStep[T any](checked *checkedEffects, effect abi.Call) error {
	return decodeEffect(effect, func(args T) error {
		checked.steps = append(checked.steps, args)
		return nil
	})
}

func (checked *checkedEffects) emit(m abi.Message) error {
	if err := checkMessage(&m); err != nil {
		return err
	}
	checked.commit.Messages = append(checked.commit.Messages, m)
	return nil
}

// checkMessage refuses a message that breaks the ABI, and cuts what a person can make too long.
func checkMessage(m *abi.Message) error {
	if m.ConversationID == "" || m.SenderID == "" {
		return errors.New("conversation_id and sender_id are required")
	}
	if max(len(m.MessageID), len(m.ConversationID), len(m.SenderID), len(m.ThreadID), len(m.ReplyTo), len(m.Album)) > abi.MaxID {
		return fmt.Errorf("an id is longer than %d bytes", abi.MaxID)
	}
	if len(m.Attachments) > abi.MaxAttachments {
		return fmt.Errorf("more than %d attachments", abi.MaxAttachments)
	}
	for i, a := range m.Attachments {
		if len(a.Ref) > maxRef {
			return fmt.Errorf("an attachment's ref is longer than %d bytes", maxRef)
		}
		m.Attachments[i].Name, m.Attachments[i].MediaType = truncate(a.Name, maxName), truncate(a.MediaType, maxName)
	}
	m.ConversationName, m.SenderName = truncate(m.ConversationName, maxName), truncate(m.SenderName, maxName)
	if len(m.SenderUsername) > maxName {
		m.SenderUsername = "" // a truncated name could match an allowlist
	}
	if m.ForwardedFrom != "" {
		m.Command, m.Approval = nil, nil // the words are not the sender's
	}
	limitQuotes(m)
	return nil
}

func (checked *checkedEffects) setState(key abi.StateKey, value []byte) error {
	if len(key.Key) > abi.MaxID {
		return fmt.Errorf("a key is longer than %d bytes", abi.MaxID)
	}
	if checked.state == nil {
		checked.state, checked.commit.State = map[abi.StateKey][]byte{}, map[string][]byte{}
	}
	checked.state[key] = value
	if !key.Volatile {
		checked.commit.State[key.Key] = value
	}
	return nil
}

func (checked *checkedEffects) move(move abi.Move) error {
	if move.From == "" || move.To == "" || move.From == move.To || max(len(move.From), len(move.To)) > abi.MaxID {
		return fmt.Errorf("from and to must be two different ids of at most %d bytes", abi.MaxID)
	}
	checked.commit.Moves = append(checked.commit.Moves, move)
	return nil
}

func (checked *checkedEffects) setAccount(account abi.Account) error {
	if account.ID == "" || len(account.ID) > abi.MaxID {
		return fmt.Errorf("the id must have 1 to %d bytes", abi.MaxID)
	}
	checked.commit.EarlierAccount, checked.commit.Account = cmp.Or(checked.commit.EarlierAccount, account.ID), account.ID
	return nil
}

// checkSteps checks the steps against the attempt's limits, so that a bad one is refused before the commit.
func (a *attempt) checkSteps(steps []any) error {
	if len(steps) == 0 {
		return nil
	}
	fetches, dialed, timers, streams := a.fetches, a.dialed, map[string]bool{}, map[string]bool{}
	for id := range a.streams {
		streams[id] = true
	}
	for id := range a.timers {
		timers[id] = true
	}
	for _, step := range steps {
		switch step := step.(type) {
		case abi.Fetch:
			if fetches++; fetches > maxFetches {
				return fmt.Errorf("more than %d fetches at once", maxFetches)
			}
		case abi.Target:
			if dialed {
				return errors.New("an attempt has one socket")
			}
			dialed = true
		case abi.StreamOpen:
			if err := checkStreamOpen(step, streams); err != nil {
				return err
			}
			streams[step.ID] = true
		case abi.StreamClose:
			delete(streams, step.ID)
		case abi.Timer:
			if timers[step.ID] = true; len(timers) > maxTimers || len(step.ID) > abi.MaxID {
				return fmt.Errorf("more than %d timers, or an id longer than %d bytes", maxTimers, abi.MaxID)
			}
		case clearTimer:
			delete(timers, step.ID)
		case abi.Status:
			if step.Status != abi.Running && step.Status != abi.Starting {
				return errors.New(`the status must be "starting" or "running"`)
			}
		}
	}
	return nil
}

func (checked *checkedEffects) reportsStatus() bool {
	for _, step := range checked.steps {
		if _, ok := step.(abi.Status); ok {
			return true
		}
	}
	return false
}
