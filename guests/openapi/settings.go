package main

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/catalog"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/wire"
	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

const maxPasted = 1 << 20

// config is the part of the connection's settings that the guest acts on or checks.
type config struct {
	BaseURL    string `json:"base_url"`
	SpecPath   string `json:"spec_path"`
	Spec       string `json:"spec"`
	Auth       string `json:"auth"`
	APIKeyName string `json:"api_key_name"`
	Username   string `json:"username"`
	TokenURL   string `json:"token_url"`
	ClientID   string `json:"client_id"`
}

// settings is a config that has been checked.
type settings struct {
	options catalog.Options
	pasted  string
	// specTargets are where the document may be, the likeliest first.
	specTargets []sdk.Target
}

func readSettings(c *sdk.Call) (settings, error) {
	var given config
	if err := c.Config(&given); err != nil {
		return settings{}, err
	}
	s, err := given.check(c.HasSecret)
	if err != nil {
		return s, sdk.Permanent("%v", err)
	}
	return s, nil
}

func (c config) check(hasSecret func(string) bool) (s settings, err error) {
	base, err := url.Parse(strings.TrimSpace(c.BaseURL))
	if err != nil || base.Host == "" {
		return s, errors.New("base_url must be a full address, such as https://api.example.com/v1")
	}
	s.options.BaseURL = base
	if missing := c.missingForAuth(hasSecret); len(missing) > 0 {
		return s, fmt.Errorf(`auth %q needs %s; fill that in, or choose "none"`, c.Auth, strings.Join(missing, " and "))
	}
	switch c.Auth {
	case "header":
		s.options.KeyHeader = strings.TrimSpace(c.APIKeyName)
	case "query":
		s.options.KeyQuery = strings.TrimSpace(c.APIKeyName)
	}
	switch path, pasted := strings.TrimSpace(c.SpecPath), strings.TrimSpace(c.Spec) != ""; {
	case path == "" && !pasted:
		err = errors.New("give the OpenAPI document: its path as spec_path, such as /openapi.json, or its text as spec")
	case path != "" && pasted:
		err = errors.New("spec_path and spec are both set; clear the one that should not be used")
	case len(c.Spec) > maxPasted:
		err = fmt.Errorf("spec is larger than %d MiB; serve the document and set spec_path", maxPasted>>20)
	case pasted:
		s.pasted = c.Spec
	default:
		s.specTargets, err = specTargets(base, path)
	}
	return s, err
}

// missingForAuth names what the chosen scheme lacks. The host would leave such
// a credential out, and each call would then fail with a 401 that explains nothing.
func (c config) missingForAuth(hasSecret func(string) bool) (missing []string) {
	need := func(name string, set bool) {
		if !set {
			missing = append(missing, name)
		}
	}
	switch c.Auth {
	case "header", "query":
		need("api_key_name", c.APIKeyName != "")
		need("api_key", hasSecret("api_key"))
	case "basic":
		need("username", c.Username != "")
		need("api_key", hasSecret("api_key"))
	case "bearer":
		need("api_key", hasSecret("api_key"))
	case "oauth2":
		need("token_url", c.TokenURL != "")
		need("client_id", c.ClientID != "")
		need("client_secret", hasSecret("client_secret"))
	}
	return missing
}

// specTargets returns the addresses that spec_path may mean, the likeliest first. With the base URL
// https://host/api, "/api/openapi.json" probably includes the base's path, but may be relative to it.
func specTargets(base *url.URL, specPath string) ([]sdk.Target, error) {
	if host, _, _ := strings.Cut(specPath, "/"); strings.EqualFold(host, base.Host) {
		specPath = base.Scheme + "://" + specPath
	}
	beforeQuery, _, _ := strings.Cut(specPath, "?")
	full := strings.Contains(beforeQuery, "://")
	if !full {
		specPath = base.Scheme + "://" + base.Host + "/" + strings.TrimLeft(strings.TrimPrefix(specPath, "./"), "/")
	}
	address, err := url.Parse(specPath)
	if err != nil {
		return nil, errors.New("spec_path is not a valid path; it should look like /openapi.json")
	}
	var targets []sdk.Target
	rest, below := catalog.Below(base, address)
	if below {
		targets = append(targets, sdk.Target{Endpoint: wire.Endpoint, Path: rest, Query: address.RawQuery})
	}
	if full && !below || strings.Contains(address.Path, "/../") {
		return nil, errors.New("spec_path is not under base_url, the only place that this connection reaches; shorten base_url, or paste the document as spec")
	}
	if !full && (!below || rest != address.EscapedPath()) {
		targets = append(targets, sdk.Target{Endpoint: wire.Endpoint, Path: address.EscapedPath(), Query: address.RawQuery})
	}
	return targets, nil
}

func (s settings) document(c *sdk.Call) ([]byte, error) {
	if s.pasted != "" {
		return []byte(s.pasted), nil
	}
	var response sdk.Response
	var tried []string
	for _, target := range s.specTargets {
		var err error
		response, err = c.HTTP(sdk.Request{Target: target, Headers: map[string]string{"Accept": "application/json, application/yaml, */*;q=0.8"}})
		if err != nil {
			return nil, fmt.Errorf("the document cannot be fetched: %w", err)
		}
		if response.Status/100 == 2 {
			return response.Body, nil
		}
		tried = append(tried, strings.TrimRight(s.options.BaseURL.EscapedPath(), "/")+target.Path)
		if response.Status != 404 {
			break
		}
	}
	advice := "check base_url and spec_path"
	switch {
	case response.Status == 401 || response.Status == 403:
		advice = "check auth and its secret, or paste the document as spec"
	case response.Status == 429 || response.Status >= 500:
		advice = "try again later"
	}
	return nil, fmt.Errorf("the document at %s cannot be fetched: %s; %s", strings.Join(tried, " or "), wire.StatusLine(response.Status), advice)
}
