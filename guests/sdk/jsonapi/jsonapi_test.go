package jsonapi

import (
	"testing"
	"testing/synctest"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

func TestField(t *testing.T) {
	for head, want := range map[string]string{
		`{"d": {"s": 1}, "s": 23, "more": "cut sho`: "23",
		`{"s": "a\"b", `: `a"b`,
		`{"s": 23`:       "",
		`{"s": null}`:    "",
		`{"s": [1]}`:     "",
		`{"d": {"s": 1,`: "",
		`["s", 1]`:       "",
	} {
		if got := Field([]byte(head), "s"); got != want {
			t.Errorf("%s gives %q, want %q", head, got, want)
		}
	}
}

func TestRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // whose clock stands at the start of 2000
		for header, want := range map[string]int64{
			"": 0, "soon": 0, "7": 7000, "Sat, 01 Jan 2000 00:01:00 GMT": 60_000, "Fri, 31 Dec 1999 23:59:00 GMT": 0,
		} {
			if got := RetryAfterMS(sdk.Response{Headers: map[string]string{"retry-after": header}}); got != want {
				t.Errorf("%q gives %d ms, want %d", header, got, want)
			}
		}
	})
}

func TestDecodeSortsFailures(t *testing.T) {
	plain := API{}
	reading := API{ReadError: func(e *Error) { e.Message = Field(e.Body, "message") }}
	enveloped := API{OKField: "ok", ReadError: reading.ReadError}
	retry := sdk.Error{Code: "failed", RetryAfterMS: 7000}
	permanent := sdk.Error{Code: "failed", RetryAfterMS: 7000, Permanent: true}
	uncertain := sdk.Error{Code: sdk.CodeUncertain}
	const own = `{"message": "no", "id": []}`
	for name, test := range map[string]struct {
		api    API
		status int
		body   string
		want   sdk.Error
	}{
		"a result":                        {plain, 200, `{"id": "1"}`, sdk.Error{}},
		"a page in place of a result":     {plain, 200, "<html>", uncertain},
		"a redirect":                      {plain, 302, "", retry},
		"a client error":                  {plain, 403, "", permanent},
		"a timeout":                       {plain, 408, "", retry},
		"a rate limit":                    {plain, 429, "", retry},
		"a server error":                  {plain, 500, "", retry},
		"the platform's client error":     {reading, 403, own, permanent},
		"a proxy's client error":          {reading, 403, "<html>", retry},
		"a proxy's size limit":            {reading, 413, "<html>", permanent},
		"a result that is like an error":  {reading, 200, own, uncertain},
		"an error with status 200":        {enveloped, 200, own, retry},
		"status 200 with no success mark": {enveloped, 200, `{"id": "1"}`, uncertain},
		"a success mark":                  {enveloped, 200, `{"ok": true}`, sdk.Error{}},
	} {
		response := sdk.Response{Status: test.status, Headers: map[string]string{"retry-after": "7"}, Body: []byte(test.body)}
		got := sdk.ErrorOf(test.api.DecodeFetched(sdk.Fetched{Response: &response}, &struct{ ID string }{}))
		if got.Message = ""; got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestAFailedFetchKeepsTheHostsError(t *testing.T) {
	err := API{}.DecodeFetched(sdk.Fetched{Error: &sdk.Error{Code: sdk.CodeTooLarge}}, nil)
	if !sdk.Withheld(err) || Ignore(err, "") == nil {
		t.Errorf("got %v, and %v when the empty code is ignored", err, Ignore(err, ""))
	}
}

func TestAMistypedResultNamesItsField(t *testing.T) {
	var sent struct {
		ID string `json:"id"`
	}
	e := ErrorOf(API{}.Decode(sdk.Response{Status: 200, Body: []byte(`{"id":7}`)}, &sent))
	if !e.Uncertain || e.Message != `the answer's field "id" cannot be decoded as string` {
		t.Errorf("got %+v", e)
	}
}
