package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// printer has the --json flag. Every command embeds it, and prints to standard output only through it.
// With the flag, standard output holds one JSON value, or one line for each event. Progress goes to standard error.
type printer struct {
	JSON bool `help:"Print JSON, also for a failure."`
}

// fields is a JSON object that a command prints.
type fields = map[string]any

// print shows a command's result: the value with --json, and otherwise whatever text prints.
func (p printer) print(value any, text func()) error {
	if p.JSON {
		return printJSON(value)
	}
	text()
	return nil
}

// event shows one thing that happened in a command that keeps running.
func (p printer) event(name string, details fields, text func()) {
	if !p.JSON {
		text()
		return
	}
	line := fields{"event": name}
	maps.Copy(line, details)
	_ = printLine(line) // A command that serves or watches goes on, even if nobody reads its output.
}

// fail is for a command that did not do all that was asked, and has something to show. Return its error from Run.
// With --json the value becomes the failure's "result".
func (p printer) fail(err error, value any, text func()) error {
	if !p.JSON {
		text()
	}
	return &partialError{error: err, result: value}
}

// partialError is a failure with a result.
type partialError struct {
	error
	result any
	// printed is set if the command has printed its one JSON value already.
	printed bool
}

func (e *partialError) Unwrap() error { return e.error }

// failure is the JSON of an error. It has the keys of the API's errors.
type failure struct {
	Code    string `json:"error"`
	Message string `json:"message"`
	Field   string `json:"field,omitempty"`
	Result  any    `json:"result,omitempty"`
}

// printFailure prints an error as one line of JSON, so that it can also end a stream of events.
// An error that is not a fault gets the given code.
func printFailure(err error, code string) {
	f := failure{Code: cmp.Or(fault.Code(err), code), Message: fault.Plain(err)}
	if cause, ok := errors.AsType[*fault.Error](err); ok {
		f.Field = cause.Field
	}
	if partial, ok := errors.AsType[*partialError](err); ok {
		if partial.printed {
			return
		}
		f.Result = partial.result
	}
	_ = printLine(f) // The error also goes to standard error, and the exit status says that it failed.
}

// asksForJSON looks for the flag in the arguments themselves, since those that do not parse need an answer too.
func asksForJSON(args []string) (asks bool) {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	for _, arg := range args {
		if name, value, hasValue := strings.Cut(arg, "="); name == "--json" {
			on, _ := strconv.ParseBool(value)
			asks = !hasValue || on || strings.EqualFold(value, "yes")
		}
	}
	return asks
}

func printJSON(value any) error { return encodeJSON(os.Stdout, value, "  ") }

func printLine(value any) error { return encodeJSON(os.Stdout, value, "") }

// jsonText returns a value as JSON, for a part of a command's text.
func jsonText(value any, indent string) string {
	var text strings.Builder
	if err := encodeJSON(&text, value, indent); err != nil {
		return fmt.Sprint(value)
	}
	return strings.TrimSuffix(text.String(), "\n")
}

func encodeJSON(w io.Writer, value any, indent string) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// progress tells a person what a command is doing, with or without --json.
func progress(text string) { fmt.Fprintln(os.Stderr, text) }

// orEmpty makes a list without entries print as [], and not as null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
