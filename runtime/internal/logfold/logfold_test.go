package logfold

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

type lineWriter chan string

func (w lineWriter) Write(line []byte) (int, error) {
	w <- string(line)
	return len(line), nil
}

func TestTheFirstFailureIsWrittenAtOnceAndItsRepeatsAsACount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := make(lineWriter, 200)
		handler := New(slog.NewTextHandler(written, nil))
		log := slog.New(handler)
		go handler.Run(t.Context())
		want := func(lines int, texts ...string) {
			t.Helper()
			synctest.Wait()
			var out strings.Builder
			for len(written) > 0 {
				out.WriteString(<-written)
			}
			for _, text := range texts {
				if !strings.Contains(out.String(), text) {
					t.Errorf("%q is missing from %s", text, &out)
				}
			}
			if strings.Count(out.String(), "\n") != lines {
				t.Errorf("want %d lines: %s", lines, &out)
			}
		}
		for i := range 100 {
			log.Warn("storing", "request_id", i, "error", fmt.Errorf("port %d: %w", i, context.DeadlineExceeded))
		}
		want(1, `request_id=0 error="port 0: it timed out"`)

		log.Warn("storing", "error", errors.New("another cause"))
		log.With("connection", "a1").Warn("storing", "error", errors.New("another cause"))
		log.With("connection", "a2").Warn("storing", "error", errors.New("another cause"))
		want(3, "connection=a1", "connection=a2")

		time.Sleep(interval)
		want(1, "level=WARN", "request_id=99", "repeats=99")
		time.Sleep(interval)
		want(0)
		log.Warn("storing", "request_id", 7, "error", fmt.Errorf("port 1: %w", context.DeadlineExceeded))
		want(1, "request_id=7")
	})
}

func TestEveryFailureIsWrittenOrCountedInBoundedMemory(t *testing.T) {
	repeats := regexp.MustCompile(`repeats=(\d+)`)
	rapid.Check(t, func(t *rapid.T) {
		var out bytes.Buffer
		handler := New(slog.NewTextHandler(&out, nil))
		log, logged := slog.New(handler), 0
		for range rapid.IntRange(1, 4).Draw(t, "minutes") {
			messages, variants := rapid.IntRange(1, 2*maxMessages).Draw(t, "messages"), rapid.IntRange(1, 3*maxVariants).Draw(t, "variants")
			for i := range rapid.IntRange(0, 400).Draw(t, "failures") {
				log.Error(fmt.Sprint("job ", i%messages), "connection", i%variants)
				logged++
			}
			for _, known := range handler.seen.lines {
				if len(handler.seen.lines) > maxMessages || len(known) > maxVariants+1 {
					t.Fatalf("it remembers %d messages, one with %d lines", len(handler.seen.lines), len(known))
				}
			}
			handler.report(context.Background())
		}
		accounted := strings.Count(out.String(), "\n")
		for _, match := range repeats.FindAllStringSubmatch(out.String(), -1) {
			count, _ := strconv.Atoi(match[1])
			accounted += count - 1
		}
		if handler.report(context.Background()); accounted != logged || len(handler.seen.lines) != 0 {
			t.Fatalf("%d of %d failures are accounted for, and %d messages outlast a quiet minute", accounted, logged, len(handler.seen.lines))
		}
	})
}
