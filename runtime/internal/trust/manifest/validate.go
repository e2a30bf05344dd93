package manifest

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/abi"
)

const (
	maxName        = 120
	maxDescription = 2000
	maxRate        = 10_000
	// minRate keeps the delay between two message parts under an hour.
	minRate = 0.001
)

var (
	namePattern    = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,63}$`)
	versionPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}$`)
)

// checker records only the first error, so that its methods can be plain lists of rules. Each
// method checks the part of the manifest that it is named after.
type checker struct {
	m          *abi.Manifest
	properties map[string]map[string]any
	public     []string // sorted
	secrets    []string // sorted, including generated ones
	endpoints  []string // sorted
	err        error
}

func (c *checker) require(ok bool, path, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = invalid(path, format, args...)
	}
}

func validate(m *abi.Manifest) error {
	c := &checker{m: m, properties: Properties(m), secrets: SecretFields(m), endpoints: sortedKeys(m.Endpoints)}
	c.name("id", m.ID)
	c.require(versionPattern.MatchString(m.Version), "version", `must be up to 64 letters, digits and "._+-", such as "1.0.0"`)
	c.require(utf8.RuneCountInString(m.Name) <= maxName, "name", "may have at most %d characters", maxName)
	c.require(utf8.RuneCountInString(m.Description) <= maxDescription, "description", "may have at most %d characters", maxDescription)
	c.schema()
	c.generated()
	for _, name := range c.endpoints {
		c.endpoint(name, m.Endpoints[name])
	}
	for i, credential := range m.Credentials {
		c.credential(item("credentials", i), credential)
	}
	for i, capture := range m.Captures {
		c.capture(item("captures", i), capture)
	}
	if m.Webhook != nil {
		c.webhook(m.Webhook)
	}
	c.require(m.Channel != nil || m.Tools != nil, "channel", `is missing; a connector is a channel or offers tools, so add "channel": {} or "tools"`)
	c.require(m.Channel != nil || m.Webhook == nil, "webhook", `needs "channel", since it receives messages`)
	c.channel(m.Channel)
	c.tools(m.Tools)
	c.limits()
	c.lastingState()
	return c.err
}

func (c *checker) name(path, name string) {
	c.require(namePattern.MatchString(name), path, `must start with a letter and have up to 64 letters, digits and "_.-"`)
}

func (c *checker) generated() {
	seen := map[string]bool{}
	for i, name := range c.m.Generated {
		path := item("generated", i)
		c.name(path, name)
		c.require(c.properties[name] == nil && !seen[name], path, "repeats the name %q; give each secret and setting its own", name)
		seen[name] = true
	}
	c.secrets = append(c.secrets, c.m.Generated...)
	slices.Sort(c.secrets)
}

func (c *checker) lastingState() {
	const maxPrefixes = 32
	c.require(len(c.m.LastingState) <= maxPrefixes, "lasting_state", "may have at most %d prefixes", maxPrefixes)
	for i, prefix := range c.m.LastingState {
		c.require(prefix != "" && len(prefix) <= abi.MaxID, item("lasting_state", i), "must be the start of a state key, of 1 to %d bytes", abi.MaxID)
	}
}

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

// reference checks that a name is among the sorted names of its kind.
func (c *checker) reference(path, kind, name string, known []string) {
	if c.err == nil && !has(known, name) {
		c.err = invalid(path, "names the %s %.80q, which the manifest does not declare; %s", kind, name, hint(name, known))
	}
}

func (c *checker) secret(path, name string) {
	c.require(!has(c.public, name), path, `names %q, which is not a secret; give that property "writeOnly": true`, name)
	c.reference(path, "secret", name, c.secrets)
}

// setting checks that a name is a public config field, of the given JSON type if it states one.
func (c *checker) setting(path, name, jsonType string) {
	c.require(!has(c.secrets, name), path, "names the secret %q; only a setting that is not writeOnly is allowed here", name)
	c.reference(path, "setting", name, c.public)
	if declared, ok := c.properties[name]["type"].(string); ok && jsonType != "" {
		c.require(declared == jsonType, path, "names the setting %q, whose type must be %q", name, jsonType)
	}
}

func (c *checker) when(parent string, when abi.When) {
	for _, field := range sortedKeys(when) {
		path, value := at(parent, "when."+field), when[field]
		c.setting(path, field, "")
		c.scalar(path, value)
		if choices, ok := c.properties[field]["enum"].([]any); ok && c.err == nil {
			c.require(slices.Contains(choices, value), path, "can never match; use a value from the enum of %q", field)
		}
		switch c.properties[field]["type"] {
		case "boolean":
			c.require(is[bool](value), path, "can never match; use true or false, without quotes")
		case "string":
			c.require(is[string](value), path, "can never match; use a string, in quotes")
		case "integer", "number":
			c.require(!is[bool](value) && !is[string](value), path, "can never match; use a number, without quotes")
		}
	}
}

func (c *checker) scalar(path string, value any) {
	c.require(value != nil && !is[[]any](value) && !is[map[string]any](value), path, "must be one string, number or boolean")
}

// choice is one of several mutually exclusive keys.
type choice struct {
	key string
	set bool
}

func (c *checker) exactlyOne(path string, choices ...choice) {
	var keys []string
	count := 0
	for _, choice := range choices {
		keys = append(keys, choice.key)
		if choice.set {
			count++
		}
	}
	c.require(count == 1, path, "must have exactly one of %s; it has %d", strings.Join(keys, ", "), count)
}

func (c *checker) channel(channel *abi.Channel) {
	if channel == nil {
		return
	}
	for i, action := range channel.Actions {
		c.name(item("channel.actions", i), action)
	}
	c.require(!channel.EditParts || slices.Contains(channel.Actions, abi.ActionEdit), "channel.edit_parts", `needs "edit" in "actions"`)
	for i, name := range channel.SendNeeds {
		c.reference(item("channel.send_needs", i), "property", name, sortedKeys(c.properties))
	}
	if rate := channel.Rate; rate != nil {
		c.rate("channel.rate.conversation", rate.Conversation)
		c.rate("channel.rate.total", rate.Total)
		c.require(rate.Burst >= 0 && rate.Burst <= maxRate, "channel.rate.burst", "must be between 1 and %d", maxRate)
	}
}

func (c *checker) rate(path string, perSecond float64) {
	c.require(perSecond == 0 || perSecond >= minRate && perSecond <= maxRate, path,
		"must be between %v and %d parts per second; leave it out for no pacing", minRate, maxRate)
}

func (c *checker) tools(tools *abi.Tools) {
	if tools == nil {
		return
	}
	c.reference("tools.endpoint", "endpoint", tools.Endpoint, c.endpoints)
	if tools.Sign != "" {
		c.secret("tools.sign", tools.Sign)
	}
}
