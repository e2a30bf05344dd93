package model_test

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func TestShortAndDescriptiveHeadersLeaveAnErrorReadable(t *testing.T) {
	const said = "Helpdesk must use a context of 128000, status 1"
	f := setup(t, model.OpenAI)
	f.settings.Headers = map[string]string{"X-Retries": "1", "X-Region": "us", "X-Tier": "text", "X-Title": "Helpdesk", "X-Pin": "7412"}
	f.connect()
	f.Play(modeltest.Fail(403, said+", pin 7412"))
	if got := f.failure().Detail; !strings.Contains(got, said+", pin [redacted]") {
		t.Error(got)
	}
}

func TestASecretInsideAHeaderIsMasked(t *testing.T) {
	const inner = "INNERsecret/123456789"
	for value, everywhere := range map[string]bool{
		`{"provider":"anthropic","api_key":"` + inner + `"}`:              true,
		`{"targets":[{"headers":{"x":"Bearer INNERsecret\/123456789"}}]}`: true,
		"bearer  " + inner: true,
		"Token " + inner:   true,
		"Basic " + base64.StdEncoding.EncodeToString([]byte("ada:"+inner)): true,
		"vendor=anthropic; session=" + inner:                               true,
		`Custom realm="anthropic", key="` + inner + `"`:                    true,
		`{"k":"` + inner + `"}`:                                            false,
		"Custom " + inner:                                                  false,
	} {
		f := setup(t, model.OpenAI)
		f.settings.Headers = map[string]string{"X-Gateway": value}
		f.connect()
		f.Play(modeltest.Fail(401, "no such key: "+inner+"."))
		if got := f.failure().Detail; !strings.Contains(got, "no such key: [redacted].") {
			t.Errorf("%s: %s", value, got)
		}
		if secrets := f.settings.Secrets(); slices.Contains(secrets, inner) != everywhere || slices.Contains(secrets, "anthropic") {
			t.Errorf("%s: the secrets are %q", value, secrets)
		}
	}
}
