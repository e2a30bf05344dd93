// Package logfold keeps a lasting failure from flooding the host's log.
//
// A warning or error is written at once. Its repeats are counted, and the latest
// of them is written once a minute, with the count as the attribute "repeats". Errors
// in attributes are put into plain words. Since one Handler serves the whole
// host, other code logs every failure and needs no memory of its own.
package logfold

import (
	"context"
	"hash/maphash"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const (
	interval = time.Minute
	// maxVariants is how many different lines are told apart for one message. Further ones share one count.
	maxVariants = 32
	// maxMessages is well above the number of messages in the code. Further ones are written unfolded.
	maxMessages = 256
)

// Handler folds the repeated warnings and errors on their way to another handler.
type Handler struct {
	next slog.Handler
	// with holds the attributes that next has been given, which also tell lines apart.
	with []slog.Attr
	seen *seen
}

// seen holds the recent lines by their message, and then by a hash of their attributes.
type seen struct {
	mu    sync.Mutex
	lines map[string]map[uint64]*line
	seed  maphash.Seed
}

// line is a line's latest repeat, and the number of repeats that have not been reported.
type line struct {
	handler slog.Handler
	latest  slog.Record
	repeats int
}

// New returns a handler, which reports no counts until Run.
func New(next slog.Handler) *Handler {
	return &Handler{next: next, seen: &seen{lines: map[string]map[uint64]*line{}, seed: maphash.MakeSeed()}}
}

// Enabled implements slog.Handler.
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

// WithAttrs implements slog.Handler.
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{next: h.next.WithAttrs(attrs), with: slices.Concat(h.with, attrs), seen: h.seen}
}

// WithGroup implements slog.Handler.
func (h *Handler) WithGroup(name string) slog.Handler {
	return &Handler{next: h.next.WithGroup(name), with: h.with, seen: h.seen}
}

// Handle writes a record. It lowers a repeat to the debug level, where every request's id can still be found.
func (h *Handler) Handle(ctx context.Context, given slog.Record) error {
	if given.Level < slog.LevelWarn {
		return h.next.Handle(ctx, given)
	}
	record := slog.NewRecord(given.Time, given.Level, given.Message, given.PC)
	for attr := range given.Attrs {
		if err, isError := attr.Value.Any().(error); isError {
			attr.Value = slog.StringValue(fault.Plain(err))
		}
		record.AddAttrs(attr)
	}
	if h.countRepeat(record) {
		if record.Level = slog.LevelDebug; !h.next.Enabled(ctx, record.Level) {
			return nil
		}
	}
	return h.next.Handle(ctx, record)
}

// countRepeat remembers the record, and reports whether one like it was written recently.
func (h *Handler) countRepeat(record slog.Record) bool {
	key := h.variant(record)
	h.seen.mu.Lock()
	defer h.seen.mu.Unlock()
	variants := h.seen.lines[record.Message]
	if variants == nil {
		if len(h.seen.lines) == maxMessages {
			return false
		}
		variants = map[uint64]*line{}
		h.seen.lines[record.Message] = variants
	}
	if variants[key] == nil && len(variants) >= maxVariants {
		key = 0
	}
	known := variants[key]
	if known == nil {
		variants[key] = &line{}
		return false
	}
	*known = line{handler: h.next, latest: record.Clone(), repeats: known.repeats + 1}
	return true
}

var digits = regexp.MustCompile(`\d+`)

// variant hashes a record's attributes, without what differs at each try: the request's id, and numbers in the error, such as ports.
func (h *Handler) variant(record slog.Record) uint64 {
	var text []byte
	for _, attr := range slices.AppendSeq(slices.Clone(h.with), record.Attrs) {
		switch attr.Key {
		case "request_id":
		case "error":
			text = append(text, digits.ReplaceAllString(attr.String(), "0")...)
		default:
			text = append(text, attr.String()...)
		}
	}
	return maphash.Bytes(h.seen.seed, text)
}

// Run reports the counts once a minute, and a last time when ctx ends.
func (h *Handler) Run(ctx context.Context) {
	for tick := time.Tick(interval); ctx.Err() == nil; {
		select {
		case <-tick:
			h.report(ctx)
		case <-ctx.Done():
		}
	}
	h.report(context.WithoutCancel(ctx))
}

// report writes each line that was repeated, and forgets those that were not.
func (h *Handler) report(ctx context.Context) {
	var repeated []line
	h.seen.mu.Lock()
	for message, variants := range h.seen.lines {
		for key, known := range variants {
			if known.repeats == 0 {
				delete(variants, key)
			} else {
				repeated = append(repeated, *known)
				*known = line{}
			}
		}
		if len(variants) == 0 {
			delete(h.seen.lines, message)
		}
	}
	h.seen.mu.Unlock()
	slices.SortFunc(repeated, func(a, b line) int { return a.latest.Time.Compare(b.latest.Time) })
	for _, l := range repeated {
		l.latest.AddAttrs(slog.Int("repeats", l.repeats))
		_ = l.handler.Handle(ctx, l.latest) // A log that cannot be written has nowhere to say so.
	}
}
