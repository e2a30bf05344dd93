package grant

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// tokenTimeout ends a token request that hangs, even for a caller who would wait longer, so that the next one can try.
const tokenTimeout = 20 * time.Second

// tokenCache holds the OAuth access tokens of one connection.
type tokenCache struct {
	mu           sync.Mutex
	byCredential map[*abi.OAuth]*cachedToken
}

// cachedToken is one credential's token. One caller at a time fetches it, and holds fetching meanwhile.
type cachedToken struct {
	current  atomic.Pointer[oauth2.Token]
	fetching chan struct{}
}

func (c *tokenCache) of(credential *abi.OAuth) *cachedToken {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byCredential[credential] == nil {
		c.byCredential[credential] = &cachedToken{fetching: make(chan struct{}, 1)}
	}
	return c.byCredential[credential]
}

func tokenTimedOut() error {
	return abi.Errorf(abi.CodeUnreachable, "the token URL did not answer in time")
}

// tokenURL returns a credential's OAuth token URL, or false if the setting for it is empty.
func tokenURL(oauth *abi.OAuth, config map[string]any) (manifest.Origin, bool, error) {
	origin, exists, err := resolveOrigin(abi.Endpoint{Origin: oauth.TokenURL}, config)
	if origin.Subdomains {
		return origin, false, invalid("config."+oauth.TokenURL.Config, "a token URL must name one host")
	}
	return origin, exists, err
}

// accessToken returns a cached token or fetches a new one. It waits for another caller's fetch only until ctx ends.
func (g *Grant) accessToken(ctx context.Context, c abi.Credential, transport http.RoundTripper) (string, error) {
	cached := g.tokens.of(c.OAuth)
	token := cached.current.Load()
	if !token.Valid() {
		select {
		case cached.fetching <- struct{}{}:
			defer func() { <-cached.fetching }()
		case <-ctx.Done():
			return "", tokenTimedOut()
		}
		if token = cached.current.Load(); !token.Valid() {
			var err error
			if token, err = g.fetchToken(ctx, c, transport); err != nil {
				return "", err
			}
			cached.current.Store(token)
		}
	}
	g.Guard.Add(token.AccessToken) // the guard keeps few added secrets, and may have dropped a cached one
	return token.AccessToken, nil
}

// fetchToken returns a dial error as it is, so that the driver can recognize a refused address.
func (g *Grant) fetchToken(ctx context.Context, c abi.Credential, transport http.RoundTripper) (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	origin, exists, _ := tokenURL(c.OAuth, g.config) // New has checked it
	if !exists {
		return nil, denied("OAuth needs the setting %q", c.OAuth.TokenURL.Config)
	}
	config := clientcredentials.Config{
		ClientID: g.setting(c.OAuth.ClientID), ClientSecret: g.secrets[c.Secret],
		Scopes:   strings.Fields(g.setting(c.OAuth.Scope)),
		TokenURL: strings.TrimSuffix(origin.String()+origin.Path+"?"+origin.Query, "?"),
	}
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if err != nil && ctx.Err() != nil {
		return nil, tokenTimedOut()
	} else if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, urlErr.Err
	} else if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, abi.Errorf(abi.CodeUnreachable, "the token URL answered %d %.60q; check the client id, secret and scope",
			refusal.Response.StatusCode, g.Guard.RedactString(refusal.ErrorCode)) // redacted before it is truncated
	} else if err != nil {
		// The library's error may quote the response, and so a token that the guard does not know yet.
		return nil, abi.Errorf(abi.CodeUnreachable, "the token URL did not answer with an access token")
	}
	return token, nil
}

// DropTokens makes the next request fetch a new access token. The driver calls it after a 401.
func (g *Grant) DropTokens() {
	g.tokens.mu.Lock()
	defer g.tokens.mu.Unlock()
	for _, cached := range g.tokens.byCredential {
		cached.current.Store(nil)
	}
}
