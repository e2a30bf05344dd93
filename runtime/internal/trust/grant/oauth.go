package grant

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// tokens holds the access tokens that the host has obtained for one connection.
type tokens struct {
	mu   sync.Mutex
	held map[*abi.OAuth]*oauth2.Token
}

// tokenURL returns where a credential's token comes from, or false while that setting is empty.
func tokenURL(oauth *abi.OAuth, config map[string]any) (manifest.Origin, bool, error) {
	origin, exists, err := resolveOrigin(abi.Endpoint{Origin: oauth.TokenURL}, config)
	if origin.Subdomains {
		return origin, false, invalid("config."+oauth.TokenURL.Config, "a token URL must name one host")
	}
	return origin, exists, err
}

// accessToken returns a token that has not expired. A failure to connect keeps its cause.
func (g *Grant) accessToken(ctx context.Context, c abi.Credential, way http.RoundTripper) (string, error) {
	g.tokens.mu.Lock()
	defer g.tokens.mu.Unlock()
	if token := g.tokens.held[c.OAuth]; token.Valid() {
		g.Guard.Add(token.AccessToken) // spent handles may have crowded it out
		return token.AccessToken, nil
	}
	origin, exists, _ := tokenURL(c.OAuth, g.config) // New has checked it
	if !exists {
		return "", denied("OAuth needs the setting %q", c.OAuth.TokenURL.Config)
	}
	config := clientcredentials.Config{
		ClientID: g.setting(c.OAuth.ClientID), ClientSecret: g.secrets[c.Secret],
		Scopes:   strings.Fields(g.setting(c.OAuth.Scope)),
		TokenURL: strings.TrimSuffix(origin.String()+origin.Path+"?"+origin.Query, "?"),
	}
	client := &http.Client{Transport: way, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return "", failure.Err
	} else if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return "", abi.Errorf(abi.CodeUnreachable, "the token URL answered %d %.60q; check the client id, secret and scope",
			refusal.Response.StatusCode, g.Guard.RedactString(refusal.ErrorCode)) // before it is cut
	} else if err != nil {
		// The library's text may quote the answer, and so a token that is not guarded yet.
		return "", abi.Errorf(abi.CodeUnreachable, "the token URL did not answer with an access token")
	}
	g.Guard.Add(token.AccessToken)
	g.tokens.held[c.OAuth] = token
	return token.AccessToken, nil
}

// DropTokens makes the next request obtain a new access token. It is for a 401.
func (g *Grant) DropTokens() {
	g.tokens.mu.Lock()
	defer g.tokens.mu.Unlock()
	clear(g.tokens.held)
}
