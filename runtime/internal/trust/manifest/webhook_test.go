package manifest

import (
	"strings"
	"testing"
)

func TestOnlyASignatureSaysWhichBytesItCovers(t *testing.T) {
	const signature, token = `"hmac": "key", "header": "X-Signature", "signed": "{body}"`, `"equals": "key", "header": "X-Token"`
	for proof, refusal := range map[string]string{
		signature + `, "covers": "sent"`:     "",
		signature + `, "covers": "unpacked"`: "",
		signature + `, "covers": "gzip"`:     `"webhook.verify.covers" must be "sent"`,
		token + `, "covers": "unpacked"`:     "compares a token",
	} {
		_, err := FromJSON([]byte(`{"abi": 1, "id": "a", "version": "1", "generated": ["key"], "channel": {}, "webhook": {"verify": {` + proof + `}}}`))
		if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s: got %v, want %q", proof, err, refusal)
		}
	}
}
