package standalone

import (
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// Input is an op and its arguments.
type Input struct {
	Op abi.Op
	// args is the op's own type, or abi.Raw for arguments that the guest gets byte for byte.
	args any
}

// delivery is the arguments of send. Text takes the place of the part, and is rendered first.
type delivery struct {
	abi.Delivery
	Text string `json:"text"`
}

// invocation is the arguments of invoke. Its Arguments are a JSON object, or the text of one.
type invocation struct {
	Name      string         `json:"name"`
	Binding   abi.Bytes      `json:"binding"`
	Arguments jsontext.Value `json:"arguments"`
}

const defaultConversation = "test"

// defaultArgs has the arguments that each op starts with.
func defaultArgs() map[abi.Op]any {
	return map[abi.Op]any{
		abi.OpOpen:       &abi.Open{Attempt: 1},
		abi.OpFetched:    &abi.Fetched{},
		abi.OpSocket:     &abi.SocketEvent{Event: abi.SocketMessage},
		abi.OpStream:     &abi.StreamEvent{Event: abi.SocketMessage},
		abi.OpTimer:      &abi.Timer{},
		abi.OpWebhook:    &abi.WebhookRequest{Method: http.MethodPost},
		abi.OpRender:     &abi.Outgoing{ConversationID: defaultConversation},
		abi.OpSend:       &delivery{Delivery: abi.Delivery{Key: rand.Text(), ConversationID: defaultConversation, Count: 1}},
		abi.OpAction:     &abi.Action{Key: rand.Text(), ConversationID: defaultConversation},
		abi.OpAttachment: &abi.Attachment{},
		abi.OpHistory:    &abi.HistoryRequest{ConversationID: defaultConversation, Limit: abi.MaxHistory},
		abi.OpTools:      &struct{}{},
		abi.OpInvoke:     &invocation{Arguments: jsontext.Value("{}")},
	}
}

func argsOf(op abi.Op) (any, error) {
	all := defaultArgs()
	if args, known := all[op]; known {
		return args, nil
	}
	var names []string
	for _, op := range slices.Sorted(maps.Keys(all)) {
		names = append(names, string(op))
	}
	return nil, fault.Request("op", "there is no op %.40q; choose one of %s", op, strings.Join(names, ", "))
}

// NewInput reads an op's arguments from a JSON object with the ABI's keys.
func NewInput(op abi.Op, argsJSON []byte) (Input, error) {
	args, err := argsOf(op)
	if err == nil && len(argsJSON) > 0 {
		err = decodeJSON(argsJSON, args, "the arguments of "+string(op))
	}
	return Input{op, args}, err
}

// ParseInput reads {op, args} as JSON, or as the CBOR envelope that a guest gets.
func ParseInput(data []byte) (Input, error) {
	const majorTypeMap = 5
	if len(data) == 0 || data[0]>>5 != majorTypeMap {
		var envelope struct {
			Op   abi.Op         `json:"op"`
			Args jsontext.Value `json:"args"`
		}
		if err := decodeJSON(data, &envelope, "the input"); err != nil {
			return Input{}, err
		}
		return NewInput(envelope.Op, envelope.Args)
	}
	var call abi.Call
	if err := abi.Unmarshal(data, &call); err != nil {
		return Input{}, fault.Request("", "the input is not a whole CBOR envelope: %v", err)
	}
	args, err := argsOf(call.Op)
	switch {
	case err != nil || len(call.Args) == 0:
		return Input{call.Op, args}, err
	case call.Op != abi.OpInvoke:
		return Input{call.Op, call.Args}, nil
	}
	var invoked abi.Invocation
	if err := abi.Unmarshal(call.Args, &invoked); err != nil {
		return Input{}, fault.Request("args", "the arguments of invoke cannot be read: %v", err)
	}
	return Input{call.Op, &invocation{Name: invoked.Name, Arguments: jsontext.Value(invoked.Arguments)}}, nil
}

// binary is how JSON holds bytes that are not text.
type binary struct {
	Base64 []byte `json:"base64"`
}

// BytesValue returns what stands for bytes in the JSON of arguments.
func BytesValue(data []byte) any { return plain(data) }

// decodeJSON reads JSON in which the ABI's bytes are text, or binary.
func decodeJSON(data []byte, into any, what string) error {
	// This explains the usual mistakes of syntax.
	var anything jsontext.Value
	if data = textfile.Decode(data); !jsontext.Value(data).IsValid() {
		return fault.Request("", "%s cannot be read: %v", what, strictjson.Decode(data, &anything))
	}
	err := json.Unmarshal(data, into, json.RejectUnknownMembers(true), json.WithUnmarshalers(json.UnmarshalFunc(decodeBytes)))
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	// No message quotes a value, which may be a secret.
	switch key := strings.Join(slices.Collect(semantic.JSONPointer.Tokens()), "."); {
	case errors.Is(err, json.ErrUnknownName):
		return fault.Request(key, "%q is not a key of %s; docs/commands.md lists them", key, what)
	case errors.Is(err, errNotBytes):
		return fault.Request(key, "in %s, %q %v", what, key, errNotBytes)
	case key == "" || semantic.GoType == nil:
		return fault.Request("", "%s must be a JSON object", what)
	default:
		return fault.Request(key, "in %s, %q must be %s", what, key, fault.Expected(semantic.GoType))
	}
}

var errNotBytes = errors.New(`must be a string, or {"base64": "..."}`)

func decodeBytes(data []byte, into *abi.Bytes) error {
	var text string
	var encoded binary
	if json.Unmarshal(data, &text) == nil {
		*into = abi.Bytes(text)
	} else if json.Unmarshal(data, &encoded, json.RejectUnknownMembers(true)) == nil {
		*into = encoded.Base64
	} else {
		return errNotBytes
	}
	return nil
}
