package catalog

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// Limits on an edit.
const (
	// maxEdit is the most bytes of JSON in an edit, not counting one document.
	maxEdit = 1 << 20
	// maxDocument is the most bytes in a setting that the schema marks as a document, such as an OpenAPI file.
	maxDocument = 1 << 20
	// MaxEncodedEdit leaves room for a document with every byte escaped.
	MaxEncodedEdit  = maxEdit + 6*maxDocument
	MaxInstructions = 20_000

	maxListed = 256
)

// DefaultModel is the name of the model that a connection has unless it names another.
const DefaultModel = "default"

// Settings are the fields of a connection that an operator may set, and an agent may propose.
type Settings struct {
	Plugin        string `json:"plugin"`
	Enabled       *bool  `json:"enabled"`
	AutoReply     *bool  `json:"auto_reply,omitempty"`
	ChatApprovals *bool  `json:"chat_approvals,omitempty"`
	// Config replaces the public settings.
	Config json.RawMessage `json:"config,omitempty"`
	// A secret that is left out is kept, unless Plugin changes. An empty one is cleared.
	Secrets       map[string]*string `json:"secrets,omitempty"`
	MainSessionID string             `json:"main_session_id,omitempty"`
	// KeepConversations says whether the connection still reaches the same system. It is not stored.
	KeepConversations *bool `json:"keep_conversations,omitempty"`
}

// OperatorSettings are the fields that only an operator may set. A field that is left out keeps its value.
type OperatorSettings struct {
	AllowPrivate *[]string `json:"allow_private,omitempty"`
	CA           *string   `json:"ca,omitempty"`
	Agent        *bool     `json:"agent,omitempty"`
	Instructions *string   `json:"instructions,omitempty"`
	Routes       *[]string `json:"routes,omitempty"`
	// Model decides which provider reads the connection's chats. An empty name is the default model.
	Model *string `json:"model,omitempty"`
	// These two trust the connector's sender ids, so they are reset when Plugin changes.
	SenderLinks *bool                 `json:"sender_links,omitempty"`
	Principals  *map[string]Principal `json:"principals,omitempty"`
}

// Edit is a request to create or change one connection.
type Edit struct {
	Revision string `json:"revision"`
	// SaveID is any name for this save. It comes back as EditState.LastSave.
	SaveID string `json:"save_id,omitempty"`
	Settings
	OperatorSettings
	// Restart restarts the connector even if none of its settings changed.
	Restart bool `json:"-"`
	// size is the length of the JSON that the edit was parsed from.
	size int
	// imported is set for an entry of a file, which may hold what an earlier version let an operator save.
	imported bool
}

// ParseEdit decodes an edit from strict JSON.
func ParseEdit(data []byte) (Edit, error) {
	edit := Edit{size: len(data)}
	err := strictjson.Decode(data, &edit)
	if err != nil && len(data) > maxEdit {
		return edit, errEditTooLarge
	}
	return edit, err
}

var errEditTooLarge = fault.New(fault.TooLarge, "too_large",
	"the JSON may have %d MiB, apart from a pasted document of up to %d MiB where the connector takes one", maxEdit>>20, maxDocument>>20)

var idPattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,63}$`)

// CheckID returns a fault unless id can name a connection, client or route.
func CheckID(field, id string) error {
	if !idPattern.MatchString(id) {
		return fault.Request(field, `%q must start with a letter, and have up to 64 letters, digits and "_.-"`, field)
	}
	return nil
}

func invalid(field, format string, args ...any) error {
	return fault.New(fault.Invalid, "invalid_config", format, args...).At(field)
}

// checkShape validates what does not depend on the catalog, and returns the decoded config.
func (e *Edit) checkShape(id string) (map[string]any, error) {
	switch {
	case e.Revision == "":
		return nil, fault.Request("revision", `"revision" is required; take it from discovery`)
	case e.Plugin == "":
		return nil, fault.Request("plugin", `"plugin" is required; take an id from discovery`)
	case e.Enabled == nil:
		return nil, fault.Request("enabled", `"enabled" is required: true or false`)
	}
	for name, value := range e.Secrets {
		if value == nil {
			return nil, fault.Request("secrets."+name, `the secret %q must be a string; "" clears it, and leaving it out keeps it`, name)
		}
	}
	config := map[string]any{}
	if e.Config != nil {
		var err error
		if config, err = grant.DecodeObject(e.Config); err != nil {
			return nil, fault.Request("config", `"config" must be an object`)
		}
	}
	return config, cmp.Or(CheckID("id", id), CheckSaveID(e.SaveID))
}

// checkSize lets an edit exceed maxEdit only by one setting that the schema marks as a document.
func (e *Edit) checkSize(m *abi.Manifest, config map[string]any) error {
	var encoded map[string]json.RawMessage
	if e.size <= maxEdit || json.Unmarshal(e.Config, &encoded) != nil {
		encoded = nil
	}
	document := 0
	for name, property := range manifest.Properties(m) {
		if text, _ := config[name].(string); property["contentMediaType"] != nil && len(text) <= maxDocument {
			document = max(document, len(encoded[name]))
		}
	}
	if e.size-document > maxEdit {
		return errEditTooLarge
	}
	return nil
}

func newConnection(id string) *Connection {
	return &Connection{Fingerprint: Fingerprint{ID: id}, Agent: true, AllowPrivate: []string{}, Routes: []string{}}
}

// apply returns the connection as it is after the edit. For a new connection, before is nil.
// The connector's own settings and secrets are left to Plan.setSettings.
func (e *Edit) apply(id string, before *Connection, m *abi.Manifest, config map[string]any) (*Connection, error) {
	after := *newConnection(id)
	if before != nil {
		after = *before
	}
	if after.Plugin != e.Plugin {
		after.Key, after.AutoReply, after.ChatApprovals, after.NamesAccount = 0, false, false, false
		after.SenderLinks, after.Principals.V, after.Trial = false, map[string]Principal{}, ""
	}
	after.Plugin, after.Enabled = e.Plugin, *e.Enabled
	after.MainSessionID = cmp.Or(postgres.Text(e.MainSessionID), after.MainSessionID)
	setIfGiven(&after.AutoReply, e.AutoReply)
	setIfGiven(&after.ChatApprovals, e.ChatApprovals)

	var err error
	if after.Admission.V = (Admission{}); m.Channel != nil {
		if after.Admission.V, err = extractAdmission(m, config); err != nil {
			return nil, err
		}
	}
	return &after, e.OperatorSettings.apply(&after)
}

// trim removes what copy and paste leaves around a value: white space, and invisible format characters.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

func setIfGiven[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}

func (s OperatorSettings) apply(c *Connection) error {
	setIfGiven(&c.Agent, s.Agent)
	setIfGiven(&c.Instructions, s.Instructions)
	setIfGiven(&c.Model, s.Model)
	setIfGiven(&c.CA, s.CA)
	setIfGiven((*[]string)(&c.Routes), s.Routes)
	setIfGiven((*[]string)(&c.AllowPrivate), s.AllowPrivate)
	setIfGiven(&c.SenderLinks, s.SenderLinks)
	setIfGiven(&c.Principals.V, s.Principals)

	for sender, principal := range c.Principals.V {
		if err := principal.Check("principals." + sender); err != nil {
			return err
		}
	}
	if utf8.RuneCountInString(c.Instructions) > MaxInstructions {
		return invalid("instructions", "instructions may have %d characters", MaxInstructions)
	}
	c.Instructions, c.CA = postgres.Text(c.Instructions), postgres.Text(trim(c.CA))
	if err := egress.CheckCA(c.CA); err != nil {
		return invalid("ca", `"ca": %v`, err)
	}
	if c.Model = trim(c.Model); c.Model == DefaultModel {
		c.Model = ""
	} else if c.Model != "" && !idPattern.MatchString(c.Model) {
		return invalid("model", `"model" has %.80q, which is not the name of a saved model; leave it empty for the default model`, c.Model)
	}
	if len(c.Routes) > maxListed {
		return invalid("routes", `"routes" may have %d entries`, maxListed)
	}
	if i := slices.IndexFunc(c.Routes, func(key string) bool { return !idPattern.MatchString(key) }); i >= 0 {
		return invalid("routes", `"routes" has %.80q, which is not a route's key; give each key as an entry of its own, without spaces`, c.Routes[i])
	}
	if len(c.AllowPrivate) > maxListed {
		return invalid("allow_private", `"allow_private" may have %d entries`, maxListed)
	}
	allowed := []string{}
	for _, entry := range c.AllowPrivate {
		entry, err := egress.NormalizeEntry(entry)
		if err != nil {
			return invalid("allow_private", "%v", err)
		}
		if !slices.Contains(allowed, entry) {
			allowed = append(allowed, entry)
		}
	}
	c.AllowPrivate = allowed
	return nil
}

// Principal is a user as a business system knows them.
type Principal struct {
	ID     string   `json:"id"`
	Tenant string   `json:"tenant,omitempty"`
	Roles  []string `json:"roles,omitempty"`
}

// String returns "tenant/id", or the id alone if there is no tenant.
func (p Principal) String() string {
	if p.Tenant == "" {
		return p.ID
	}
	return p.Tenant + "/" + p.ID
}

// Check returns a fault for the given field, unless the principal can be sent in a request unchanged.
func (p Principal) Check(field string) error {
	malformed := func(text string) bool {
		return len(text) > abi.MaxID || strings.TrimSpace(text) != text || strings.ContainsFunc(text, unicode.IsControl)
	}
	switch {
	case p.ID == "" || malformed(p.ID):
		field += ".id"
	case malformed(p.Tenant):
		field += ".tenant"
	case len(p.Roles) > maxListed || slices.ContainsFunc(p.Roles, malformed):
		field += ".roles"
	default:
		return nil
	}
	return fault.Request(field, "%q must be one line of 1 to %d bytes, with no space at either end", field, abi.MaxID)
}
