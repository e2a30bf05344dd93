package agent

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

// credentials are the secrets of a model or of the transcription service.
type credentials struct {
	key     string
	headers map[string]string
	// unreadable is set if they cannot be decrypted. The headers then have names and no values.
	unreadable error
}

// encode returns the one secret of a setting: the key, and a line for each header. A version that knows
// no headers refuses that as a key, and so makes no request without them.
func (c credentials) encode() string {
	lines := []string{c.key}
	for _, name := range c.headerNames() {
		lines = append(lines, name+": "+c.headers[name])
	}
	return strings.Join(lines, "\n")
}

func decodeCredentials(secret string) credentials {
	lines := strings.Split(secret, "\n")
	c := credentials{key: lines[0], headers: map[string]string{}}
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ": ")
		c.headers[name] = value
	}
	return c
}

// auditedParts lets the audit log say which of the credentials a save changed.
func auditedParts(secret string) (key string, others map[string]string) {
	c, others := decodeCredentials(secret), map[string]string{}
	for name, value := range c.headers {
		others["the header "+name] = value
	}
	return c.key, others
}

func (c credentials) headerNames() []string {
	return append([]string{}, slices.Sorted(maps.Keys(c.headers))...)
}

// guarded returns the texts to mask wherever they appear.
func (c credentials) guarded() []string {
	secrets := model.Settings{Key: c.key}.Secrets()
	for _, name := range c.headerNames() {
		value := c.headers[name]
		// Beside the whole value, these are the credentials inside it, such as a bearer token.
		for _, part := range (model.Settings{Headers: map[string]string{name: value}}).Secrets() {
			if !isOrdinary(part, part != value || credentialName.MatchString(name)) {
				secrets = append(secrets, part)
			}
		}
	}
	return secrets
}

// maxOrdinary is the length of the longest header value that may count as ordinary text.
const maxOrdinary = 40

var (
	// ordinaryWord matches a word, a small number or both, such as "central", "HelpDesk", "2024", "west2" and "1a".
	ordinaryWord   = regexp.MustCompile(`^([A-Z]?[a-z]{1,15}([A-Z][a-z]{2,14})?|[A-Z]{1,15})?([0-9]{1,4}[a-z]?)?$`)
	wordSeparator  = regexp.MustCompile(`[^A-Za-z0-9]+`)
	credentialName = regexp.MustCompile(`(?i)auth|cookie|credential|key|pass|secret|session|signature|token`)
)

// isOrdinary reports whether people may well write a header's value in a chat, as they do "production" or "eu-central-1".
// In a credential, several words are taken for a passphrase.
func isOrdinary(value string, credential bool) bool {
	words := wordSeparator.Split(value, -1)
	if len(value) > maxOrdinary || len(words) > 1 && credential {
		return false
	}
	return !slices.ContainsFunc(words, func(word string) bool { return !ordinaryWord.MatchString(word) })
}

// credentialsState is what is stored in the clear about credentials.
type credentialsState struct {
	HeaderNames     []string `json:"header_names,omitempty"`
	KeyRevision     string   `json:"key_revision,omitempty"`
	HeadersRevision string   `json:"headers_revision,omitempty"`
	LastSave        string   `json:"last_save,omitempty"`
}

// open returns the credentials of a saved record.
func (s credentialsState) open(secret string, unreadable error) credentials {
	c := decodeCredentials(secret)
	if c.unreadable = unreadable; unreadable != nil {
		for _, name := range s.HeaderNames {
			c.headers[name] = ""
		}
	}
	return c
}

// CredentialsView is what an operator sees of a key and the extra headers.
type CredentialsView struct {
	KeyConfigured bool     `json:"key_configured"`
	HeaderNames   []string `json:"header_names"`
	// These change when a key or a header is entered. LastSave is the SaveID of the last edit.
	KeyRevision     string `json:"key_revision"`
	HeadersRevision string `json:"headers_revision"`
	LastSave        string `json:"last_save"`
	// Problem says why the saved settings cannot be used, or is empty.
	Problem string `json:"problem"`
}

func (s credentialsState) view(c credentials, revision string) CredentialsView {
	view := CredentialsView{
		KeyConfigured: c.key != "" || c.unreadable != nil, HeaderNames: c.headerNames(),
		KeyRevision: cmp.Or(s.KeyRevision, revision), HeadersRevision: s.HeadersRevision, LastSave: s.LastSave,
	}
	if c.unreadable != nil {
		view.Problem = c.unreadable.Error()
	}
	return view
}

// CredentialsEdit changes a key and the extra headers. One that is left out is kept, and an empty one is cleared.
type CredentialsEdit struct {
	Key     *string           `json:"key,omitempty" jsonschema:"The API key. A saved one is kept if this is left out, and cleared if it is empty."`
	Headers map[string]string `json:"headers,omitempty" jsonschema:"Extra headers by name. A saved one is kept if it is left out, and cleared if it is empty."`
}

// keptHeaders returns the names of the saved headers that the edit does not name, in any letter case.
func (e CredentialsEdit) keptHeaders(saved credentials) []string {
	given := slices.Collect(maps.Keys(e.Headers))
	return slices.DeleteFunc(saved.headerNames(), func(name string) bool {
		return slices.ContainsFunc(given, func(other string) bool { return strings.EqualFold(strings.TrimSpace(other), name) })
	})
}

// merge returns the credentials after the edit, not yet normalized.
func (e CredentialsEdit) merge(saved credentials) (credentials, error) {
	kept := e.keptHeaders(saved)
	if saved.unreadable != nil && e.Key == nil {
		return saved, fault.Locate(saved.unreadable, "key")
	} else if saved.unreadable != nil && len(kept) > 0 {
		return saved, fault.New(fault.Conflict, "secret_unreadable", "the header %s cannot be decrypted; enter it again, or remove it", kept[0]).At("headers")
	}
	merged := credentials{key: *cmp.Or(e.Key, &saved.key), headers: map[string]string{}}
	for _, name := range kept {
		merged.headers[name] = saved.headers[name]
	}
	for name, value := range e.Headers {
		if value != "" {
			merged.headers[name] = value
		}
	}
	return merged, nil
}

// checkAddress refuses to take a saved secret along to another address. Both addresses are normalized.
func (e CredentialsEdit) checkAddress(saved credentials, from, to string) error {
	switch kept := e.keptHeaders(saved); {
	case from == to:
	case e.Key == nil && saved.key != "":
		return fault.New(fault.Invalid, "secret_rebind_required", "the key was saved for another address; enter it again to send it there").At("key")
	case len(kept) > 0:
		return fault.New(fault.Invalid, "secret_rebind_required",
			"the header %s was saved for another address; enter its value again to send it there, or remove it", kept[0]).At("headers")
	}
	return nil
}

// state returns what to store beside the edited credentials.
func (e CredentialsEdit) state(edited credentials, before CredentialsView, saveID string) credentialsState {
	state := credentialsState{edited.headerNames(), before.KeyRevision, before.HeadersRevision, saveID}
	if e.Key != nil {
		state.KeyRevision = postgres.NewRevision()
	}
	if len(e.Headers) > 0 {
		state.HeadersRevision = postgres.NewRevision()
	}
	return state
}

// retire keeps masking each secret that a save or a deletion drops.
func (a *Agent) retire(ctx context.Context, tx *sqlx.Tx, before, after credentials) error {
	kept := after.guarded()
	for _, secret := range before.guarded() {
		if slices.Contains(kept, secret) {
			continue
		}
		if err := a.config.Catalog.KeepMasking(ctx, tx, secret); err != nil {
			return err
		}
	}
	return nil
}

// knownSecrets are the results of Secrets at some revisions of the settings.
type knownSecrets struct {
	revisions string
	secrets   []string
}

// Secrets returns the keys and headers of the models and of the transcription service, so that they can be masked like
// any other saved secret. The caller must not change the slice.
func (a *Agent) Secrets(ctx context.Context, q sqlx.QueryerContext) ([]string, error) {
	revisions, err := settings.Revisions(ctx, q, modelKind, transcriptionKind)
	if err != nil {
		return nil, err
	} else if known := a.secrets.Load(); known != nil && known.revisions == revisions {
		return known.secrets, nil
	}
	models, err := a.models.All(ctx, q)
	if err != nil {
		return nil, err
	}
	transcription, err := a.transcription.In(ctx, q, "")
	if err != nil {
		return nil, err
	}
	secrets := slices.Concat(
		credentials{key: a.config.Model.Key, headers: a.config.Model.Headers}.guarded(),
		credentials{key: a.config.Transcription.Key, headers: a.config.Transcription.Headers}.guarded(),
		decodeCredentials(transcription.Secret).guarded())
	for _, record := range models {
		secrets = append(secrets, decodeCredentials(record.Secret).guarded()...)
	}
	a.secrets.Store(&knownSecrets{revisions, secrets})
	return secrets, nil
}
