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
	// MaxEdit is the most bytes of JSON, apart from one document that a connector takes as a setting.
	MaxEdit = 1 << 20
	// MaxDocument is the most bytes in such a document.
	MaxDocument = 1 << 20
	// MaxEncodedEdit leaves room for a document with every byte escaped.
	MaxEncodedEdit  = MaxEdit + 6*MaxDocument
	MaxInstructions = 20_000

	maxListed = 256
)

// Settings are the keys of a connection that an agent may propose too.
type Settings struct {
	Plugin        string `json:"plugin"`
	Enabled       *bool  `json:"enabled"`
	AutoReply     *bool  `json:"auto_reply,omitempty"`
	ChatApprovals *bool  `json:"chat_approvals,omitempty"`
	// Config replaces the public settings.
	Config json.RawMessage `json:"config,omitempty"`
	// Secrets that are left out are kept for the same plugin, and an empty one is cleared.
	Secrets       map[string]*string `json:"secrets,omitempty"`
	MainSessionID string             `json:"main_session_id,omitempty"`
}

// OperatorSettings are the keys that only an operator may set. Each is kept when it is left out.
type OperatorSettings struct {
	AllowPrivate *[]string `json:"allow_private,omitempty"`
	CA           *string   `json:"ca,omitempty"`
	Agent        *bool     `json:"agent,omitempty"`
	Instructions *string   `json:"instructions,omitempty"`
	Routes       *[]string `json:"routes,omitempty"`
	// These two vouch for senders, so they do not pass to another connector.
	SenderLinks *bool                 `json:"sender_links,omitempty"`
	Principals  *map[string]Principal `json:"principals,omitempty"`
}

// Edit is a save of one connection.
type Edit struct {
	Revision string `json:"revision"`
	Settings
	OperatorSettings
	// Restart restarts the connector even if none of its settings changed.
	Restart bool `json:"-"`
	// size is that of the JSON that the edit came in.
	size int
}

// ParseEdit reads an edit strictly.
func ParseEdit(data []byte) (Edit, error) {
	edit := Edit{size: len(data)}
	if err := strictjson.Decode(data, &edit); err != nil && len(data) > MaxEdit {
		return edit, errEditTooLarge
	} else if err != nil {
		return edit, err
	}
	return edit, nil
}

var errEditTooLarge = fault.New(fault.TooLarge, "too_large",
	"the JSON may have %d MiB, apart from a pasted document of up to %d MiB where the connector takes one", MaxEdit>>20, MaxDocument>>20)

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

// checkShape finds what is wrong whatever the catalog holds, and returns the config.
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
	return config, CheckID("id", id)
}

// checkSize lets an edit exceed MaxEdit only by a setting that the schema marks as a document.
func (e *Edit) checkSize(m *abi.Manifest, config map[string]any) error {
	var encoded map[string]json.RawMessage
	if e.size <= MaxEdit || json.Unmarshal(e.Config, &encoded) != nil {
		encoded = nil
	}
	document := 0
	for name, property := range manifest.Properties(m) {
		if text, _ := config[name].(string); property["contentMediaType"] != nil && len(text) <= MaxDocument {
			document = max(document, len(encoded[name]))
		}
	}
	if e.size-document > MaxEdit {
		return errEditTooLarge
	}
	return nil
}

// apply returns the connection that the edit makes of before, which may be nil. Its secrets are not yet checked.
func (e *Edit) apply(id string, before *Connection, m *abi.Manifest, config map[string]any) (*Connection, error) {
	after := Connection{ID: id, Agent: true, AllowPrivate: []string{}, Routes: []string{}}
	if before != nil {
		after = *before
	}
	if after.Plugin != e.Plugin {
		after.Key, after.AutoReply, after.ChatApprovals = 0, false, false
		after.SenderLinks, after.Principals.V = false, map[string]Principal{}
	}
	after.Plugin, after.Enabled = e.Plugin, *e.Enabled
	after.MainSessionID = cmp.Or(postgres.Text(e.MainSessionID), after.MainSessionID)
	set(&after.AutoReply, e.AutoReply)
	set(&after.ChatApprovals, e.ChatApprovals)

	var err error
	if after.Admission.V = (Admission{}); m.Channel != nil {
		if after.Admission.V, err = takeAdmission(m, config); err != nil {
			return nil, err
		}
	}
	if after.Config, err = json.Marshal(config); err != nil {
		return nil, err
	}
	return &after, e.OperatorSettings.apply(&after)
}

// trim takes off what copying leaves around a value: white space, and invisible marks such as a byte order mark.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

func set[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}

func (s OperatorSettings) apply(c *Connection) error {
	set(&c.Agent, s.Agent)
	set(&c.Instructions, s.Instructions)
	set(&c.CA, s.CA)
	set((*[]string)(&c.Routes), s.Routes)
	set((*[]string)(&c.AllowPrivate), s.AllowPrivate)
	set(&c.SenderLinks, s.SenderLinks)
	set(&c.Principals.V, s.Principals)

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
	if len(c.Routes) > maxListed {
		return invalid("routes", `"routes" may have %d entries`, maxListed)
	}
	if at := slices.IndexFunc(c.Routes, func(key string) bool { return !idPattern.MatchString(key) }); at >= 0 {
		return invalid("routes", `"routes" has %.80q, which is not a route's key; give each key as an entry of its own, without spaces`, c.Routes[at])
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

// String is the principal for a person to read: tenant/id, or the id alone.
func (p Principal) String() string {
	if p.Tenant == "" {
		return p.ID
	}
	return p.Tenant + "/" + p.ID
}

// Check returns a fault, at the given field, unless the principal can be stated in a request exactly as it is.
func (p Principal) Check(field string) error {
	unfit := func(text string) bool {
		return len(text) > abi.MaxID || strings.TrimSpace(text) != text || strings.ContainsFunc(text, unicode.IsControl)
	}
	switch {
	case p.ID == "" || unfit(p.ID):
		field += ".id"
	case unfit(p.Tenant):
		field += ".tenant"
	case len(p.Roles) > maxListed || slices.ContainsFunc(p.Roles, unfit):
		field += ".roles"
	default:
		return nil
	}
	return fault.Request(field, "%q must be one line of 1 to %d bytes, with no space at either end", field, abi.MaxID)
}
