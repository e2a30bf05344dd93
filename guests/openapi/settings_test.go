package main

import (
	"net/url"
	"strings"
	"testing"
)

func TestSpecPathAsPeopleTypeIt(t *testing.T) {
	base, _ := url.Parse("https://shop.example/api/")
	for typed, want := range map[string]string{
		"openapi.json":                              "/openapi.json?",
		"/openapi.json":                             "/openapi.json?",
		"./openapi.json#/orders":                    "/openapi.json?",
		"/v3/docs?group=a%20b&from=https://x":       "/v3/docs?group=a%20b&from=https://x",
		"/my docs.yaml":                             "/my%20docs.yaml?",
		"/api-docs":                                 "/api-docs?",
		"/api/openapi.json":                         "/openapi.json? /api/openapi.json?",
		"shop.example/api/openapi.json":             "/openapi.json?",
		"HTTPS://Shop.example:443/api/openapi.json": "/openapi.json?",
		"https://shop.example/openapi.json":         "",
		"https://other.example/api/openapi.json":    "",
		"http://shop.example/api/openapi.json":      "",
		"../openapi.json":                           "",
	} {
		targets, err := specTargets(base, typed)
		if want == "" {
			wantError(t, err, "not under base_url")
		}
		var got []string
		for _, target := range targets {
			got = append(got, target.Path+"?"+target.Query)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", typed, got, want)
		}
	}
}

func TestIncompleteSettingsSayWhatIsMissing(t *testing.T) {
	for want, given := range map[string]config{
		"give the OpenAPI document":                       {Spec: " \n"},
		"both set":                                        {Spec: orders, SpecPath: "/openapi.json"},
		"larger than 1 MiB":                               {Spec: strings.Repeat("é", maxPasted/2+1)},
		`"header" needs api_key_name and api_key`:         {Auth: "header"},
		`"query" needs api_key;`:                          {Auth: "query", APIKeyName: "key"},
		`"basic" needs username and api_key`:              {Auth: "basic"},
		"needs token_url and client_id and client_secret": {Auth: "oauth2"},
	} {
		given.BaseURL = "https://shop.example"
		_, err := given.check(func(string) bool { return false })
		wantError(t, err, want)
	}
}
