package abi

import "errors"

// Manifest says what a connector is and everything that it may do. Unlike an envelope it may have no unknown key,
// since a misspelt limit would grant more than its author meant.
type Manifest struct {
	ABI         int    `json:"abi"`
	ID          string `json:"id"`
	Version     string `json:"version"`
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	// Schema is the JSON Schema of a connection's settings. Its writeOnly
	// properties are secrets.
	Schema map[string]any `json:"schema,omitempty"`
	// Generated names secrets that the host makes.
	Generated   []string            `json:"generated,omitempty"`
	Endpoints   map[string]Endpoint `json:"endpoints,omitempty"`
	Credentials []Credential        `json:"credentials,omitempty"`
	Captures    []Capture           `json:"captures,omitempty"`
	Webhook     *Webhook            `json:"webhook,omitempty"`
	Channel     *Channel            `json:"channel,omitempty"`
	Tools       *Tools              `json:"tools,omitempty"`
	Limits      *Limits             `json:"limits,omitempty"`
	// LastingState has the key prefixes of the state entries that a rollback and a reset leave as they are.
	LastingState []string `json:"lasting_state,omitempty"`
}

// When makes an entry apply only if each named config field has the given value.
type When map[string]any

// SocketKind says how a socket is framed.
type SocketKind string

// The kinds of socket.
const (
	WebSocket SocketKind = "websocket"
	Lines     SocketKind = "lines"
)

// Endpoint is a server that a connector may reach: by HTTP with the listed methods, or as a socket.
type Endpoint struct {
	When    When     `json:"when,omitempty"`
	Origin  Origin   `json:"origin"`
	Methods []string `json:"methods,omitempty"`
	// Paths are prefixes of whole segments. None allows every path.
	Paths  []string   `json:"paths,omitempty"`
	Socket SocketKind `json:"socket,omitempty"`
}

// Origin is a fixed URL, or the config field that holds one. A host may start
// with "*." to stand for its subdomains. A lines socket has "tls://host:port"
// or "tcp://host:port"; in a config field, just "host:port".
type Origin struct {
	URL    string `json:"url,omitempty"`
	Config string `json:"config,omitempty"`
	// TLS names the boolean config field that can turn TLS off for a lines socket.
	TLS string `json:"tls,omitempty"`
}

// HookURL is the one value of Credential.Host: the connection's webhook address.
const HookURL = "hook_url"

// Credential puts a value that the guest never sees into one position of one
// endpoint. It has one of Secret and Host, and one of Header, Query,
// PathPrefix, JSON, Line and Sign. A credential whose secret is not set is left out.
type Credential struct {
	When     When   `json:"when,omitempty"`
	Secret   string `json:"secret,omitempty"`
	Host     string `json:"host,omitempty"`
	Endpoint string `json:"endpoint"`
	// Request limits the credential to one path prefix. JSON needs it, or Frame.
	Request string `json:"request,omitempty"`

	// Header and Query hold a name, or "{field}" to take it from a config field.
	Header string `json:"header,omitempty"`
	Query  string `json:"query,omitempty"`
	// PathPrefix goes before the guest's path, with the value in place of "{}".
	PathPrefix string `json:"path_prefix,omitempty"`
	// JSON points at a field of an object (RFC 6901).
	JSON string `json:"json,omitempty"`
	// Line is the name by which the guest asks for a whole protocol line.
	Line string `json:"line,omitempty"`
	// Sign adds an HMAC-SHA256 of the request, keyed with the secret.
	Sign *Signature `json:"sign,omitempty"`

	// Format surrounds the value, as in "Bearer {}". Line needs it.
	Format string `json:"format,omitempty"`
	// Frame picks the WebSocket frames that get a JSON credential: those with
	// these values at these pointers.
	Frame map[string]any `json:"frame,omitempty"`
	// SASLPlain names the config field with the account. The value of a Line is
	// then the SASL PLAIN response in base64, in pieces of 400 bytes.
	SASLPlain string `json:"sasl_plain,omitempty"`
	// Basic names the config field with a user name. The value is then
	// "name:secret" in base64, as HTTP's Basic scheme wants it.
	Basic string `json:"basic,omitempty"`
	// OAuth makes the value an access token, which the host gets with the secret.
	OAuth *OAuth `json:"oauth,omitempty"`
}

// OAuth is the client credentials grant of OAuth 2.
type OAuth struct {
	TokenURL Origin `json:"token_url"`
	// ClientID and Scope name config fields. Scopes are separated by spaces.
	ClientID string `json:"client_id"`
	Scope    string `json:"scope,omitempty"`
}

// Channel says that a connector carries messages.
type Channel struct {
	Approvals bool     `json:"approvals,omitempty"`
	Files     bool     `json:"files,omitempty"`
	Actions   []string `json:"actions,omitempty"`
	// EditParts says that an edit may have a rendered part in place of its text. The message then shows what a send of that part would.
	EditParts bool `json:"edit_parts,omitempty"`
	// Threads says that a message in a group is answered in a new thread, which has that message's id.
	Threads bool `json:"threads,omitempty"`
	// Verbatim says that the connector passes a text on as it was written, and does not read its Markdown.
	Verbatim bool `json:"verbatim,omitempty"`
	// SendNeeds names the settings and secrets without which a connection only receives.
	SendNeeds []string `json:"send_needs,omitempty"`
	// LowerCaseIDs says that the platform ignores case in the ids of senders and conversations, and that the
	// connector emits them in lower case.
	LowerCaseIDs bool `json:"lower_case_ids,omitempty"`
	// UnprovenPrefix starts the sender ids that anyone can take. No allowlist admits a sender by such an id.
	UnprovenPrefix string `json:"unproven_prefix,omitempty"`
	// RepeatSafe says that the platform drops a duplicate send with the same key, so an uncertain send can be
	// retried.
	RepeatSafe bool  `json:"repeat_safe,omitempty"`
	Rate       *Rate `json:"rate,omitempty"`
}

// Rate limits sending, in parts per second. Zero means no limit.
type Rate struct {
	Conversation float64 `json:"conversation,omitempty"`
	Total        float64 `json:"total,omitempty"`
	// Burst is how many parts may go at once after a pause; default 1.
	Burst int `json:"burst,omitempty"`
}

// Limits changes the sandbox's defaults. Zero keeps a default.
type Limits struct {
	MemoryMiB   int64 `json:"memory_mib,omitempty"`
	ExecutionMS int64 `json:"execution_ms,omitempty"`
	CallMS      int64 `json:"call_ms,omitempty"`
	EnvelopeKiB int64 `json:"envelope_kib,omitempty"`
	WebhookKiB  int64 `json:"webhook_kib,omitempty"`
	StateKiB    int64 `json:"state_kib,omitempty"`
}

// Capture hides from the guest a credential that the platform issues, such as a socket's ticket. The guest gets a
// handle instead, and writes that where the value would go. A capture has one of Endpoint and Webhook.
type Capture struct {
	// Endpoint names the source of the responses or frames that hold the value.
	Endpoint string `json:"endpoint,omitempty"`
	// Request limits the capture to one path prefix of that endpoint.
	Request string `json:"request,omitempty"`
	// Webhook says that the value is in a webhook's body.
	Webhook bool `json:"webhook,omitempty"`

	// Form names the field of a webhook's form that holds the value, or that holds the JSON with the value.
	Form string `json:"form,omitempty"`
	// JSON points at a string (RFC 6901).
	JSON string `json:"json,omitempty"`
	// Parameter says that the string is a URL, and names the query parameter that is the value.
	Parameter string `json:"parameter,omitempty"`

	// Spend lists where the host replaces the handle with the value. With none, the value is discarded.
	Spend []Spend `json:"spend,omitempty"`
	// Seal names the generated secret with which the value is encrypted into the handle.
	Seal string `json:"seal,omitempty"`
	// TTLS is how many seconds a handle lasts.
	TTLS int64 `json:"ttl_s,omitempty"`
}

// Spend is a position for a captured value. It has one of Query and Path.
type Spend struct {
	Endpoint string `json:"endpoint"`
	// Query is the name of a parameter.
	Query string `json:"query,omitempty"`
	// Path is a whole path, in which the segment "{}" is the value and "*" is any one segment.
	Path string `json:"path,omitempty"`
}

// Webhook says that a connector receives POST requests at its connection's address, and how the host verifies
// them.
type Webhook struct {
	When   When    `json:"when,omitempty"`
	Verify Verify  `json:"verify"`
	Routes []Route `json:"routes,omitempty"`
}

// Route is a further method or sub-path of a webhook, with its own verification.
type Route struct {
	Method string `json:"method"`
	Path   string `json:"path,omitempty"`
	Verify Verify `json:"verify"`
}

// Verify says how to verify a webhook. It is written as "none", one Proof, or a list of them, of which the first
// whose When matches is used. If none matches, every request is refused.
type Verify struct {
	None   bool
	Proofs []Proof
}

// Proof is a secret or signature that a webhook must carry. It has one of Equals, HMAC and Ed25519.
type Proof struct {
	When When `json:"when,omitempty"`
	// Equals names the secret that the header or query parameter must hold.
	Equals string `json:"equals,omitempty"`
	// HMAC names the secret that keys an HMAC-SHA256.
	HMAC string `json:"hmac,omitempty"`
	// Ed25519 names the config field or secret with the public key.
	Ed25519 string `json:"ed25519,omitempty"`
	// Query can take the place of Header for Equals.
	Query string `json:"query,omitempty"`
	// Covers says which bytes of a compressed body a signature covers: "sent", the default, or "unpacked".
	Covers string `json:"covers,omitempty"`
	Signature
}

// The values of Proof.Covers.
const (
	CoversSent     = "sent"     // the body as it arrived, compressed or not
	CoversUnpacked = "unpacked" // the body before the sender compressed it
)

// Encoding says how bytes are written as text.
type Encoding string

// The encodings of keys and signatures.
const (
	Hex    Encoding = "hex"
	Base64 Encoding = "base64"
)

// Signature describes a signature on a request, coming in or going out.
type Signature struct {
	Header string `json:"header,omitempty"`
	// Separator splits a header that holds a list; any one match passes.
	Separator string `json:"separator,omitempty"`
	// Prefix comes before the value, as in "sha256=".
	Prefix string `json:"prefix,omitempty"`
	// Encoding is the signature's encoding; default Hex.
	Encoding Encoding `json:"encoding,omitempty"`
	// Signed is the signed text, in which {body}, {body_sha256}, {timestamp},
	// {method}, {path}, {query} and {header:Name} stand for parts of the request.
	Signed    string     `json:"signed,omitempty"`
	Timestamp *Timestamp `json:"timestamp,omitempty"`
	// KeyPrefix is removed from the key, if it is there, and the rest is decoded by KeyEncoding. With no
	// KeyEncoding, the key's text is used as it is.
	KeyPrefix   string   `json:"key_prefix,omitempty"`
	KeyEncoding Encoding `json:"key_encoding,omitempty"`
}

// Timestamp says where a request holds its time, in Unix seconds.
type Timestamp struct {
	Header string `json:"header"`
	Prefix string `json:"prefix,omitempty"`
	// ToleranceS is how many seconds it may differ from the host's clock; default 300.
	ToleranceS int64 `json:"tolerance_s,omitempty"`
}

// MarshalCBOR writes the shortest of the three forms.
func (v Verify) MarshalCBOR() ([]byte, error) {
	switch {
	case v.None:
		return Marshal("none")
	case len(v.Proofs) == 1:
		return Marshal(v.Proofs[0])
	default:
		return Marshal(v.Proofs)
	}
}

// UnmarshalCBOR reads any of the three forms.
func (v *Verify) UnmarshalCBOR(data []byte) error {
	var form any
	if err := Unmarshal(data, &form); err != nil {
		return err
	}
	switch form.(type) {
	case []any:
		return Unmarshal(data, &v.Proofs)
	case map[string]any:
		v.Proofs = make([]Proof, 1)
		return Unmarshal(data, &v.Proofs[0])
	}
	if v.None = form == "none"; !v.None {
		return errors.New(`verify must be "none", a proof or a list of proofs`)
	}
	return nil
}
