package pack

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Capabilities describes a manifest to an operator, with a sentence for each thing that it asks for.
type Capabilities struct {
	Network  []string `json:"network"`
	Secrets  []string `json:"secrets"`
	Inbound  []string `json:"inbound"`
	Features []string `json:"features"`
}

// Describe returns a manifest's capabilities. If config is not nil, the sentences name the
// addresses that a connection with that config would use.
func Describe(m *abi.Manifest, config map[string]any) Capabilities {
	d := describer{m: m, config: config}
	c := Capabilities{Network: []string{}, Secrets: []string{}, Inbound: d.inbound(), Features: d.features()}
	for _, name := range slices.Sorted(maps.Keys(m.Endpoints)) {
		c.Network = append(c.Network, d.endpoint(m.Endpoints[name]))
	}
	if len(c.Network) == 0 {
		c.Network = []string{"Connects nowhere."}
	}
	for _, credential := range m.Credentials {
		c.Secrets = append(c.Secrets, d.credential(credential))
	}
	for _, capture := range m.Captures {
		if len(capture.Spend) > 0 {
			c.Secrets = append(c.Secrets, d.capture(capture))
		}
	}
	if m.Tools != nil && m.Tools.Sign != "" {
		c.Secrets = append(c.Secrets, fmt.Sprintf("The secret %q signs each operation sent to %s, and is not itself sent.", m.Tools.Sign, d.endpointAddress(m.Tools.Endpoint)))
	}
	if len(c.Secrets) == 0 {
		c.Secrets = []string{"Sends no secret anywhere."}
	}
	// Endpoints that share an origin produce identical sentences.
	c.Secrets = slices.Compact(c.Secrets)
	return c
}

type describer struct {
	m      *abi.Manifest
	config map[string]any
}

func (d describer) origin(origin abi.Origin) string {
	if origin.URL != "" {
		return origin.URL
	}
	if given, _ := d.config[origin.Config].(string); given != "" {
		return given
	}
	defaultValue, _ := manifest.Properties(d.m)[origin.Config]["default"].(string)
	switch {
	case defaultValue != "" && d.config != nil:
		return defaultValue
	case defaultValue != "":
		return fmt.Sprintf("%s (or the address that you set as %q)", defaultValue, origin.Config)
	}
	return fmt.Sprintf("the address that you set as %q", origin.Config)
}

func (d describer) endpointAddress(endpoint string) string {
	return d.origin(d.m.Endpoints[endpoint].Origin)
}

func (d describer) endpoint(e abi.Endpoint) string {
	text := fmt.Sprintf("Sends %s requests to %s", strings.Join(e.Methods, ", "), d.origin(e.Origin))
	switch e.Socket {
	case abi.WebSocket:
		text = "Opens a WebSocket to " + d.origin(e.Origin)
	case abi.Lines:
		text = "Exchanges lines of text with " + d.origin(e.Origin)
	}
	if len(e.Paths) > 0 {
		text += ", only under " + strings.Join(e.Paths, ", ")
	}
	return sentence(text, e.When)
}

func (d describer) credential(c abi.Credential) string {
	what := fmt.Sprintf("The secret %q", c.Secret)
	if c.Host != "" {
		what = "This connection's webhook address"
	} else if slices.Contains(d.m.Generated, c.Secret) {
		what += ", which the host makes,"
	}
	if c.OAuth != nil {
		what += " goes to " + d.origin(c.OAuth.TokenURL) + " for an access token, which"
	}
	text := what + " goes to " + d.endpointAddress(c.Endpoint) + " " + position(c)
	if c.Sign != nil {
		text = what + " signs requests to " + d.endpointAddress(c.Endpoint) + ", and is not itself sent"
	}
	if c.Request != "" {
		text += ", only for " + c.Request
	}
	return sentence(text, c.When)
}

func position(c abi.Credential) string {
	named := func(kind, name string) string {
		if field, ok := manifest.NamedField(name); ok {
			return fmt.Sprintf("in the %s that you name as %q", kind, field)
		}
		return "in the " + kind + " " + name
	}
	switch {
	case c.Header != "":
		return named("header", c.Header)
	case c.Query != "":
		return named("query parameter", c.Query)
	case c.PathPrefix != "":
		return "in the path, as " + strings.Replace(c.PathPrefix, "{}", "<secret>", 1)
	case c.Frame != nil:
		return fmt.Sprintf("in the field %s of frames where %s", c.JSON, conditions(c.Frame))
	case c.JSON != "":
		return "in the JSON field " + c.JSON
	}
	return fmt.Sprintf("in the line %q", strings.Replace(c.Format, "{}", "<secret>", 1))
}

func (d describer) capture(c abi.Capture) string {
	source := "webhooks"
	if !c.Webhook {
		source = d.endpointAddress(c.Endpoint) + c.Request
	}
	text := fmt.Sprintf("The value %q from %s is kept from the connector", strings.TrimSpace(c.Form+c.JSON+" "+c.Parameter), source)
	for _, spend := range c.Spend {
		text += fmt.Sprintf(", and may go to %s as %q for %d s", d.endpointAddress(spend.Endpoint), cmp.Or(spend.Query, spend.Path), c.TTLS)
	}
	return text + "."
}

func (d describer) inbound() []string {
	sentences := []string{}
	hook := d.m.Webhook
	if hook == nil {
		return sentences
	}
	for _, route := range append([]abi.Route{{Method: "POST", Verify: hook.Verify}}, hook.Routes...) {
		receives := strings.TrimSpace("Receives " + route.Method + " webhooks " + route.Path)
		if route.Verify.None {
			sentences = append(sentences, sentence(receives+" from anyone who knows its address, without verification", hook.When))
		}
		for _, proof := range route.Verify.Proofs {
			when := abi.When{}
			maps.Copy(when, hook.When)
			maps.Copy(when, proof.When)
			how := fmt.Sprintf(" that are signed with %q", cmp.Or(proof.HMAC, proof.Ed25519))
			if proof.Equals != "" {
				how = fmt.Sprintf(" that carry the secret %q", proof.Equals)
			}
			how += " in " + cmp.Or(proof.Header, proof.Query)
			if proof.Covers == abi.CoversUnpacked {
				how += ", which covers a compressed body as it is once unpacked"
			}
			sentences = append(sentences, sentence(receives+how, when))
		}
	}
	return sentences
}

func (d describer) features() []string {
	sentences := []string{}
	if channel := d.m.Channel; channel != nil {
		sentences = append(sentences, "Reads and sends its own connection's messages.")
		if channel.Approvals {
			sentences = append(sentences, approvalsSentence)
		}
	}
	if d.m.Tools != nil {
		sentences = append(sentences, toolsSentence)
	}
	return append(sentences, raisedLimits(&abi.Manifest{}, d.m)...)
}

const (
	approvalsSentence = "Can pass on people's answers to approval prompts."
	toolsSentence     = "Offers operations of a business system as tools."
)

func sentence(text string, when abi.When) string {
	if len(when) > 0 {
		text += ", when " + conditions(when)
	}
	return text + "."
}

func conditions(when map[string]any) string {
	var clauses []string
	for _, field := range slices.Sorted(maps.Keys(when)) {
		clauses = append(clauses, fmt.Sprintf("%s is %v", field, when[field]))
	}
	return strings.Join(clauses, " and ")
}
