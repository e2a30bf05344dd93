package grant

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
)

var twoAddresses = &abi.Manifest{
	Endpoints: map[string]abi.Endpoint{"api": {Origin: abi.Origin{Config: "base"}}, "reply": {Origin: abi.Origin{Config: "reply"}}},
	Tools:     &abi.Tools{Endpoint: "api"},
}

func TestWhatIsPublicOfAnAddress(t *testing.T) {
	for tail, want := range map[string][2]string{
		"":                             {"", ""},
		"/":                            {"/", "/"},
		"/wp-json/wc/v3/":              {"/wp-json/wc/v3/", "/[redacted]"},
		"/admin/api/2024-01/Sales.svc": {"/admin/api/2024-01/Sales.svc", "/[redacted]"},
		"/rest/1/k8s0q2zz/v1beta1":     {"/rest/1/[redacted]/v1beta1", "/[redacted]"},
		"?key=word":                    {"?[redacted]", "/[redacted]"},
		"/v1#part":                     {"/v1?[redacted]", "/[redacted]"},
	} {
		const origin = "https://a.example:8443"
		hidden := HideAddresses(twoAddresses, map[string]any{"base": origin + tail, "reply": origin + tail})
		if got := [2]any{hidden["base"], hidden["reply"]}; got != [2]any{origin + want[0], origin + want[1]} {
			t.Errorf("%q shows as %q", tail, got)
		}
		if again := HideAddresses(twoAddresses, hidden); fmt.Sprint(again) != fmt.Sprint(hidden) {
			t.Errorf("%v is masked again as %v", hidden, again)
		}
	}
}

func TestNoRandomTokenStaysPublic(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	alphabets := []string{"0123456789abcdef", "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_", "abcdefghijklmnopqrstuvwxyz0123456789"}
	for range 2000 {
		alphabet, token := alphabets[random.IntN(len(alphabets))], make([]byte, 16+random.IntN(30))
		for i := range token {
			token[i] = alphabet[random.IntN(len(alphabet))]
		}
		tail := fmt.Sprintf([]string{"/%s", "/v1/%s/api", "/api?key=%s", "?a=1&%s", "/bot%s/"}[random.IntN(5)], token)
		config := map[string]any{"base": "https://a.example" + tail, "reply": "https://b.example" + tail, "path": tail + "/openapi.json"}
		if hidden := fmt.Sprint(HideAddresses(twoAddresses, config)); strings.Contains(hidden, string(token)) {
			t.Fatalf("%s is in %s", token, hidden)
		}
	}
}
