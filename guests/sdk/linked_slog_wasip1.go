//go:build bulkhead_slog

package sdk

import (
	"context"
	"log/slog"
	"os"
	"strconv"
	"strings"
)

func init() { slog.SetDefault(slog.New(hostHandler{})) }

// hostHandler writes records of every level to the connection's log, as the message and then key=value pairs.
type hostHandler struct {
	// attributes holds those of Logger.With, as text. group goes before each further key.
	attributes, group string
}

func (hostHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h hostHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	for _, a := range attributes {
		h.attributes += attributeText(h.group, a)
	}
	return h
}

func (h hostHandler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func (h hostHandler) Handle(_ context.Context, record slog.Record) error {
	text := record.Message + h.attributes
	for a := range record.Attrs {
		text += attributeText(h.group, a)
	}
	// The host shows less still. It cuts after it has searched for secrets, so this leaves room for the longest.
	const maxText = 32 << 10
	text = text[:min(len(text), maxText)]
	const step = slog.LevelWarn - slog.LevelInfo
	level := (slog.LevelDebug + (min(max(record.Level, slog.LevelDebug), slog.LevelError)-slog.LevelDebug)/step*step).String()
	if handling && askFromLibrary("log", map[string]string{"level": strings.ToLower(level), "text": text}, &struct{}{}) == nil {
		return nil
	}
	// There is no host call during init. The host reads the level from this form too.
	_, err := os.Stdout.WriteString("level=" + level + " " + text + "\n")
	return err
}

// attributeText returns " key=value", once for each member of a group.
func attributeText(group string, a slog.Attr) (text string) {
	value := a.Value.Resolve()
	switch {
	case value.Kind() == slog.KindGroup:
		if a.Key != "" {
			group += a.Key + "."
		}
		for _, member := range value.Group() {
			text += attributeText(group, member)
		}
		return text
	case a.Key == "" && value.Any() == nil:
		return ""
	}
	text = value.String()
	if data, isBytes := value.Any().([]byte); isBytes {
		text = string(data)
	}
	if quoted := strconv.Quote(text); text == "" || len(quoted) != len(text)+2 || strings.ContainsAny(text, " =") {
		text = quoted
	}
	return " " + group + a.Key + "=" + text
}
