package driver

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
)

var laneEffects = []abi.Op{
	abi.OpEmit, abi.OpStateSet, abi.OpStateDelete, abi.OpMoved, abi.OpFetch,
	abi.OpSocketOpen, abi.OpSocketWrite, abi.OpSocketClose, abi.OpTimerSet, abi.OpTimerClear, abi.OpStatus,
}

var besideEffects = []abi.Op{abi.OpSocketWrite, abi.OpMoved}

var allowedEffects = map[abi.Op][]abi.Op{
	abi.OpOpen: laneEffects, abi.OpFetched: laneEffects, abi.OpSocket: laneEffects, abi.OpTimer: laneEffects,
	abi.OpWebhook: {abi.OpEmit, abi.OpRespond},
	abi.OpRender:  besideEffects, abi.OpSend: besideEffects, abi.OpAction: besideEffects, abi.OpAttachment: besideEffects,
}

// plan is a reply's effects, decoded and checked before any of them happens.
type plan struct {
	commit Commit
	// state has both scopes, with nil for a deletion.
	state    map[abi.StateKey][]byte
	response abi.Response
	// steps follow the commit: abi.Fetch, abi.Target, frame, abi.SocketClose,
	// abi.Timer, clearTimer and abi.Status.
	steps []any
}

type clearTimer abi.Timer

func (c *call) plan(effects []abi.Call) (*plan, error) {
	if len(effects) > maxEffects {
		return nil, fmt.Errorf("%d effects in one call; the limit is %d", len(effects), maxEffects)
	}
	p := &plan{}
	for _, effect := range effects {
		if !slices.Contains(allowedEffects[c.op], effect.Op) {
			return nil, fmt.Errorf("the effect %.80q is not allowed during %s", effect.Op, c.op)
		}
		if err := c.add(p, effect); err != nil {
			// Not wrapped: a refusal here is a broken contract, not an error that the guest reported.
			return nil, fmt.Errorf("the effect %s: %s", effect.Op, err.Error())
		}
	}
	if c.attempt == nil {
		return p, nil
	}
	p.commit.Epoch = c.attempt.lease.Epoch
	if err := c.attempt.state.check(p.state, c.d.limits.StateKiB<<10); err != nil {
		return nil, err
	}
	if slices.Equal(allowedEffects[c.op], laneEffects) {
		return p, c.attempt.checkSteps(p.steps)
	}
	return p, nil
}

func (c *call) add(p *plan, effect abi.Call) error {
	switch effect.Op {
	case abi.OpEmit:
		return with(effect, p.emit)
	case abi.OpStateSet:
		return with(effect, func(e abi.StateEntry) error { return p.write(e.StateKey, append([]byte{}, e.Value...)) })
	case abi.OpStateDelete:
		return with(effect, func(key abi.StateKey) error { return p.write(key, nil) })
	case abi.OpMoved:
		return with(effect, p.move)
	case abi.OpRespond:
		return with(effect, p.respond)
	case abi.OpSocketWrite:
		return with(effect, func(write abi.SocketWrite) error {
			f, err := c.encodeFrame(write)
			p.steps = append(p.steps, f)
			return err
		})
	case abi.OpFetch:
		return step[abi.Fetch](p, effect)
	case abi.OpSocketOpen:
		return step[abi.Target](p, effect)
	case abi.OpSocketClose:
		return step[abi.SocketClose](p, effect)
	case abi.OpTimerSet:
		return step[abi.Timer](p, effect)
	case abi.OpTimerClear:
		return step[clearTimer](p, effect)
	default:
		return step[abi.Status](p, effect)
	}
}

func with[T any](effect abi.Call, use func(T) error) error {
	var args T
	if err := abi.Unmarshal(effect.Args, &args); err != nil {
		return err
	}
	return use(args)
}

func step[T any](p *plan, effect abi.Call) error {
	return with(effect, func(args T) error {
		p.steps = append(p.steps, args)
		return nil
	})
}

func (p *plan) emit(m abi.Message) error {
	if m.ConversationID == "" || m.SenderID == "" {
		return errors.New("conversation_id and sender_id are required")
	}
	if max(len(m.MessageID), len(m.ConversationID), len(m.SenderID), len(m.ThreadID), len(m.ReplyTo)) > abi.MaxID {
		return fmt.Errorf("an id is longer than %d bytes", abi.MaxID)
	}
	if len(m.Attachments) > maxAttachments {
		return fmt.Errorf("more than %d attachments", maxAttachments)
	}
	for i, a := range m.Attachments {
		if len(a.Ref) > maxRef {
			return fmt.Errorf("an attachment's ref is longer than %d bytes", maxRef)
		}
		m.Attachments[i].Name, m.Attachments[i].MediaType = clip(a.Name, maxName), clip(a.MediaType, maxName)
	}
	m.ConversationName, m.SenderName = clip(m.ConversationName, maxName), clip(m.SenderName, maxName)
	if len(m.SenderUsername) > maxName {
		m.SenderUsername = "" // a cut one could match an allowlist
	}
	p.commit.Messages = append(p.commit.Messages, m)
	return nil
}

func (p *plan) write(key abi.StateKey, value []byte) error {
	if len(key.Key) > abi.MaxID {
		return fmt.Errorf("a key is longer than %d bytes", abi.MaxID)
	}
	if p.state == nil {
		p.state, p.commit.State = map[abi.StateKey][]byte{}, map[string][]byte{}
	}
	p.state[key] = value
	if !key.Volatile {
		p.commit.State[key.Key] = value
	}
	return nil
}

func (p *plan) move(move abi.Move) error {
	if move.From == "" || move.To == "" || move.From == move.To || max(len(move.From), len(move.To)) > abi.MaxID {
		return fmt.Errorf("from and to must be two different ids of at most %d bytes", abi.MaxID)
	}
	p.commit.Moves = append(p.commit.Moves, move)
	return nil
}

// checkSteps refuses, before the commit, steps that could not all be taken.
func (a *attempt) checkSteps(steps []any) error {
	fetches, dialed, timers := a.fetches, a.dialed, map[string]bool{}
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

func (p *plan) reportsStatus() bool {
	for _, step := range p.steps {
		if _, ok := step.(abi.Status); ok {
			return true
		}
	}
	return false
}
