package main

import (
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// multiline names both the capability and the type of batch with which several lines are one message.
const multiline = "draft/multiline"

// The lines of any further batch arrive one by one.
const maxBatches, maxBatchText = 4, 16 << 10

// batch is a message whose lines are still arriving.
type batch struct {
	Reference, Source, Target string
	Tags                      map[string]string
	Text                      string
	Lines                     int
	Cut                       bool
}

var openBatches = sdk.Entry[[]batch]{Key: "batches", Volatile: true}

func indexOfBatch(batches []batch, reference string) int {
	return slices.IndexFunc(batches, func(b batch) bool { return b.Reference == reference })
}

// trackBatch handles "BATCH +reference type target" and "BATCH -reference".
func (s *session) trackBatch(l line) {
	batches := openBatches.Get(s.call)
	if reference, opens := strings.CutPrefix(l.param(0), "+"); opens {
		if l.param(1) == multiline && len(batches) < maxBatches {
			openBatches.Set(s.call, append(batches, batch{Reference: reference, Source: l.source, Target: l.param(2), Tags: l.tags}))
		}
		return
	}
	at := indexOfBatch(batches, strings.TrimPrefix(l.param(0), "-"))
	if at < 0 {
		return
	}
	b := batches[at]
	openBatches.Set(s.call, slices.Delete(batches, at, at+1))
	var omitted []string
	if b.Cut {
		omitted = []string{"the rest of the text, which is too long"}
	}
	s.receive(line{tags: b.Tags, source: b.Source, command: "PRIVMSG", params: []string{b.Target, b.Text}}, omitted...)
}

// addToBatch reports whether a PRIVMSG is a line of an open batch, and if so adds it.
func (s *session) addToBatch(l line) bool {
	reference, tagged := l.tags["batch"]
	if !tagged {
		return false
	}
	batches := openBatches.Get(s.call)
	at := indexOfBatch(batches, reference)
	if at < 0 || batches[at].Source != l.source {
		return false
	}
	b, text := &batches[at], l.param(1)
	if _, continues := l.tags[multiline+"-concat"]; !continues && b.Lines > 0 {
		text = "\n" + text
	}
	if b.Cut = b.Cut || len(b.Text)+len(text) > maxBatchText; !b.Cut {
		b.Text += text
	}
	b.Lines++
	openBatches.Set(s.call, batches)
	return true
}
