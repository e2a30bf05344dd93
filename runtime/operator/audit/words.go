package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Words is an event as the Audit page shows it.
type Words struct {
	What    string   `json:"what"`
	Details []string `json:"details"`
	Who     string   `json:"who"`
	How     string   `json:"how"`
	Subject string   `json:"subject"`
}

// describe fills in the words, and the kind of actor where the record has none.
func (e *Event) describe() {
	detail, _ := decode(e.Detail).(map[string]any)
	if e.ActorKind == "" {
		e.ActorKind = e.inferKind(detail)
	}
	e.Words = Words{What: title(e.Action, detail), Details: detailLines(e.Action, detail), Who: e.who(), How: e.how(), Subject: e.Target}
}

// searchText is what a search looks in: the words, and the identifiers that programs search for.
func (e Event) searchText() string {
	w := e.Words
	return postgres.Text(strings.Join(append([]string{e.Actor + " " + e.Action + " " + e.Target, w.What, w.Who, w.How}, w.Details...), "\n"))
}

// inferKind tells who made a record of schema 8, which let an operator take a name of the host's.
// Both could upload a connector, and the migration has marked the uploads that were an operator's.
func (e Event) inferKind(detail map[string]any) access.Kind {
	switch {
	case e.Actor == access.CommandLine.Name,
		e.Actor == access.PluginPath.Name && e.Action == "connector.upload",
		e.Actor == access.Host.Name && (e.Action == "connector.upload" || strings.HasPrefix(e.Action, "host.") || detail["reason"] == "a credential was used twice"):
		return access.KindHost
	case strings.HasPrefix(e.Actor, "agent-session:"):
		return access.KindAgent
	case strings.HasPrefix(e.Actor, "client:") && strings.HasPrefix(e.Action, "agent."):
		return access.KindClient
	case strings.Contains(e.Actor, ":"):
		return access.KindSender
	}
	return access.KindOperator
}

var hostParts = map[string]string{access.CommandLine.Name: "The command line", access.PluginPath.Name: "The host's folder of connectors"}

func (e Event) who() string {
	prefix, id, _ := strings.Cut(e.Actor, ":")
	switch e.ActorKind {
	case access.KindHost:
		return cmp.Or(hostParts[e.Actor], "The host")
	case access.KindStranger:
		return "Someone not signed in"
	case access.KindClient:
		return "The client " + id
	case access.KindSender:
		return "Sender " + id + " on " + prefix
	case access.KindAgent:
		return cmp.Or(e.ActorLabel, "Local agent "+id)
	}
	if e.Actor != access.Automation && access.Reserved(e.Actor) {
		return e.Actor + " (an operator)"
	}
	return e.Actor
}

func (e Event) how() string {
	var way string
	switch e.Via.Way {
	case access.ViaPanel:
		way = "in the panel"
	case access.ViaToken:
		way = fmt.Sprintf("with the token “%s” (number %d)", e.Via.Name, e.Via.TokenID)
	case access.ViaAdminToken:
		way = "with the admin token"
	case access.ViaChat:
		way = "in a conversation"
	case access.ViaDevice:
		way = fmt.Sprintf("by a local agent on “%s” (login %s)", cmp.Or(e.Via.Name, "an unnamed device"), strings.TrimPrefix(e.Actor, "agent-session:"))
	}
	if !e.Via.Agent {
		return way
	} else if way == "" {
		return "by the agent on their behalf"
	}
	return "by the agent on their behalf, asked " + way
}

// detailLines returns a line for each fact that has a value, and for each change.
func detailLines(action string, detail map[string]any) []string {
	lines := []string{}
	for _, key := range slices.Sorted(maps.Keys(detail)) {
		list, isList := detail[key].([]any)
		switch value := valueWords(detail[key]); {
		case key == "changed" && isList && len(list) == 0:
			lines = append(lines, "Nothing changed")
		case (key == "changed" || key == "changes") && isList:
			for _, change := range list {
				lines = append(lines, changeLine(action, change))
			}
		case key == "reason" && !strings.Contains(value, " ") && value != "":
			lines = append(lines, "Reason: "+strings.ReplaceAll(value, "_", " "))
		case value != "":
			lines = append(lines, label(action, key)+": "+choiceWords(key, value))
		}
	}
	return lines
}

// changeLine describes a Change, or a change of a toolset's operation.
func changeLine(action string, value any) string {
	change, _ := value.(map[string]any)
	if operation := valueWords(change["operation"]); operation != "" {
		return operation + ": " + valueWords(change["detail"])
	}
	field, isChange := change["field"].(string)
	if !isChange {
		return valueWords(value)
	}
	var parts []string
	for _, verb := range []string{"added", "removed"} {
		if names := valueWords(change[verb]); names != "" {
			parts = append(parts, verb+" "+names)
		}
	}
	from, to := choiceWords(field, valueWords(change["from"])), choiceWords(field, valueWords(change["to"]))
	switch {
	case parts != nil:
	case change["to"] == true:
		parts = []string{"turned on"}
	case change["from"] == true:
		parts = []string{"turned off"}
	case from == "":
		parts = []string{"set to " + to}
	case to == "":
		parts = []string{"cleared; it was " + from}
	case from == to:
		parts = []string{"changed; still " + to}
	default:
		parts = []string{"from " + from + " to " + to}
	}
	return cmp.Or(valueWords(change["label"]), label(action, field)) + ": " + strings.Join(parts, "; ")
}

// valueWords is empty for a value that says nothing.
func valueWords(value any) string {
	var parts []string
	switch value := value.(type) {
	case nil:
	case bool:
		if value {
			return "yes"
		}
		return "no"
	case []any:
		for _, entry := range value {
			parts = append(parts, valueWords(entry))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if words := valueWords(value[key]); words != "" && key != "revision" {
				parts = append(parts, strings.ReplaceAll(key, "_", " ")+" = "+words)
			}
		}
	default:
		return fmt.Sprint(value)
	}
	return strings.Join(parts, ", ")
}
