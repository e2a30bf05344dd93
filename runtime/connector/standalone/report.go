package standalone

import (
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// Report is what happened in a call. Secrets are redacted, and bytes are text where they can be.
type Report struct {
	Op abi.Op `json:"op"`
	// Outcome is how a host would classify a send, an action or an invocation.
	Outcome string `json:"outcome,omitempty"`
	Result  any    `json:"result"`
	// Effects were not carried out.
	Effects  []Effect  `json:"effects"`
	Requests []Request `json:"requests"`
	Log      []Line    `json:"log"`
	// Notes say where the call differed from a host's.
	Notes []string `json:"notes"`
	// Missing is a required field that was not given, as in "secrets.token" or "config.url".
	Missing string `json:"-"`
	// RefusedAddress is a host:port that could have been allowed.
	RefusedAddress string `json:"-"`
}

// Effect is one that the guest returned.
type Effect struct {
	Op   abi.Op `json:"op"`
	Args any    `json:"args"`
}

// Request is one that the guest made, before the credentials were added.
type Request struct {
	Request any `json:"request"`
	// Left says whether it was really sent.
	Left   bool   `json:"left"`
	Status int    `json:"status,omitempty"`
	Error  string `json:"error,omitempty"`
}

func (r *Report) add(recording *driver.Recording) {
	if r.Result == nil {
		r.Result = fromCBOR(recording.Result)
	}
	r.Effects, r.Requests = []Effect{}, []Request{}
	for _, effect := range recording.Effects {
		r.Effects = append(r.Effects, Effect{effect.Op, fromCBOR(effect.Args)})
	}
	for _, exchange := range recording.Requests {
		r.Requests = append(r.Requests, Request{fromABI(exchange.Request), exchange.Left, exchange.Status, exchange.Error})
	}
}

func fromABI(value any) any {
	encoded, _ := abi.Marshal(value) // Every type of the ABI can be encoded.
	return fromCBOR(encoded)
}

// fromCBOR returns a value for JSON, which is nil if there is none.
func fromCBOR(data []byte) any {
	var value any
	if abi.Unmarshal(data, &value) != nil {
		return binary{data}
	}
	return plain(value)
}

func plain(value any) any {
	switch value := value.(type) {
	case []byte:
		if utf8.Valid(value) {
			return string(value)
		}
		return binary{value}
	case []any:
		for i, item := range value {
			value[i] = plain(item)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = plain(item)
		}
	}
	return value
}
