package catalog

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Everyone is the entry of an admission list that matches every message.
const Everyone = "*"

const maxAdmitted = 10_000

// Admission says whose messages are stored. The zero value admits nobody.
type Admission struct {
	UserIDs          []string `json:"allowed_user_ids,omitzero"`
	Usernames        []string `json:"allowed_usernames,omitzero"`
	ConversationIDs  []string `json:"allowed_conversation_ids,omitzero"`
	PrivateChatsOnly *bool    `json:"private_chats_only,omitempty"`
	// IDs come from the manifest, and are no part of the API's "config".
	IDs IDRules `json:"ids,omitzero"`
}

// Admits reports whether the message may be stored. formerIDs are its conversation's earlier ids.
func (a Admission) Admits(m abi.Message, formerIDs ...string) bool {
	if a.privateOnly() && !m.Private {
		return false
	}
	listed := func(list []string, matches func(entry string) bool) bool {
		return slices.ContainsFunc(list, func(entry string) bool { return entry == Everyone || matches(entry) })
	}
	return listed(a.UserIDs, func(id string) bool { return a.IDs.same(id, m.SenderID) && !a.IDs.unproven(id) }) ||
		listed(a.Usernames, func(name string) bool { return m.SenderUsername != "" && sameUsername(name, m.SenderUsername) }) ||
		listed(a.ConversationIDs, func(id string) bool { return id == m.ConversationID || slices.Contains(formerIDs, id) })
}

func (a Admission) privateOnly() bool { return a.PrivateChatsOnly != nil && *a.PrivateChatsOnly }

func sameUsername(a, b string) bool {
	return lowerASCII(strings.TrimPrefix(a, "@")) == lowerASCII(strings.TrimPrefix(b, "@"))
}

// lowerASCII lowers only A to Z. Unicode folding would let a look-alike, such as the Kelvin sign, match "k".
func lowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}

// extractAdmission parses the admission keys of a channel's config, and deletes them from it.
func extractAdmission(m *abi.Manifest, config map[string]any) (a Admission, err error) {
	a.IDs = idRulesOf(m)
	for _, list := range []struct {
		key  string
		into *[]string
	}{{"allowed_user_ids", &a.UserIDs}, {"allowed_usernames", &a.Usernames}, {"allowed_conversation_ids", &a.ConversationIDs}} {
		if value, given := config[list.key]; given {
			if *list.into, err = admissionList(list.key, value); err != nil {
				return a, err
			}
			for i := 0; i < len(*list.into) && m.Channel.LowerCaseIDs; i++ {
				(*list.into)[i] = lowerASCII((*list.into)[i])
			}
			delete(config, list.key)
		}
	}
	if value, given := config["private_chats_only"]; given {
		only, ok := value.(bool)
		if !ok {
			return a, invalid("config.private_chats_only", `"private_chats_only" must be true or false, without quotes`)
		}
		a.PrivateChatsOnly = &only
		delete(config, "private_chats_only")
	}
	// Catch a misspelt admission key here. The schema's error would list only the connector's own settings.
	for key := range config {
		if lower := strings.ToLower(key); manifest.Properties(m)[key] == nil && (strings.HasPrefix(lower, "allowed") || strings.HasPrefix(lower, "private_chat")) {
			return a, invalid("config."+key, "there is no setting %.80q; senders are admitted by "+
				"allowed_user_ids, allowed_usernames, allowed_conversation_ids and private_chats_only", key)
		}
	}
	return a, nil
}

var severalNumbers = regexp.MustCompile(`^-?\d+([,;\s]+-?\d+)+$`)

func admissionList(key string, value any) ([]string, error) {
	items, ok := value.([]any)
	if !ok || len(items) > maxAdmitted {
		return nil, invalid("config."+key, `%q must be a list of up to %d entries, such as ["123"] or ["*"]`, key, maxAdmitted)
	}
	list := []string{}
	for _, item := range items {
		entry, _ := item.(string)
		if number, ok := item.(json.Number); ok && !strings.ContainsAny(number.String(), ".eE") {
			entry = number.String()
		}
		if entry = trim(entry); entry == "" || len(entry) > abi.MaxID || postgres.Text(entry) != entry {
			return nil, invalid("config."+key, "each entry of %q must be a whole number, or text of 1 to %d bytes", key, abi.MaxID)
		}
		if severalNumbers.MatchString(entry) || key == "allowed_usernames" && strings.Contains(entry, ",") {
			return nil, invalid("config."+key, "%q has several values in the entry %.80q; give each an entry of its own", key, entry)
		}
		list = append(list, entry)
	}
	return list, nil
}
