package business

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/route"
)

func TestAnApprovalsDigestCoversEveryRequest(t *testing.T) {
	digest := func(operation abi.Operation) []byte {
		return routeOperation{&operation, &providerTools{source: &route.Source{}}}.digest()
	}
	steps := []abi.Step{{Method: "POST", Path: "/notes"}, {Method: "PATCH", Path: "/items"}}
	for _, changed := range [][]abi.Step{
		steps[:1], append(slices.Clone(steps), steps[1]),
		{steps[0], {Method: "DELETE", Path: "/items"}}, {steps[0], {Method: "PATCH", Path: "/users"}}, {steps[0], {Method: "PATCH", Path: "/items", ReadOnly: true}},
	} {
		if bytes.Equal(digest(abi.Operation{Requests: steps}), digest(abi.Operation{Requests: changed})) {
			t.Errorf("%v has the digest of %v", changed, steps)
		}
	}
	// An approval that waits while the host is upgraded stays valid.
	stored := sha256.Sum256([]byte(`"refund""""POST""/refund"""""""""true`))
	if !bytes.Equal(digest(abi.Operation{Name: "refund", Method: "POST", Path: "/refund", Writes: true}), stored[:]) {
		t.Error("the digest of an operation with one request has changed")
	}
}
