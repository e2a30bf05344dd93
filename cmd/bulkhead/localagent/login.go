package localagent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"

	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// ParseSettings reads and checks the connection settings from the panel.
func ParseSettings(data []byte) (s route.ConnectionSettings, err error) {
	if err := strictjson.Complete(data, &s); err != nil {
		return s, err
	}
	for _, value := range []*string{&s.HubURL, &s.ClientAppID, &s.Route, &s.ConnectionName} {
		*value = strings.TrimSpace(*value)
	}
	s.HubURL = strings.TrimRight(s.HubURL, "/")
	if hostURL, err := url.Parse(s.HubURL); err == nil && hostURL.Host != "" {
		address, _ := netip.ParseAddr(hostURL.Hostname())
		if hostURL.Scheme == "https" || hostURL.Scheme == "http" && (address.IsLoopback() || hostURL.Hostname() == "localhost") {
			return s, nil
		}
	}
	return s, errors.New(`"hubUrl" must start with https://, or with http:// for a loopback address, since tokens are sent there`)
}

// Login calls show with the address at which the user authorizes this machine, waits, and stores the tokens under the
// name. The login that had the name ends.
func (f File) Login(ctx context.Context, name string, settings route.ConnectionSettings, show func(address string)) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	device, err := f.deviceLabel(ctx, name)
	if err != nil {
		return err
	}
	verifier := oauth2.GenerateVerifier()
	request := route.AuthorizationRequest{
		ClientAppID: settings.ClientAppID, RedirectURI: "http://" + listener.Addr().String() + "/callback", State: rand.Text(),
		RequestedRoutes: []string{settings.Route}, DeviceLabel: device,
		CodeChallenge: oauth2.S256ChallengeFromVerifier(verifier), CodeChallengeMethod: "S256",
	}
	var started route.AuthorizationStart
	if err := post(ctx, settings.HubURL+"/agent-auth/v1/authorizations", "", request, &started); err != nil {
		return err
	}
	show(started.URL)
	code, err := awaitCode(ctx, listener, request.State, time.Duration(started.ExpiresIn)*time.Second)
	if err != nil {
		return err
	}
	return f.exchange(ctx, name, &Login{ConnectionSettings: settings, Device: device}, route.TokenRequest{
		GrantType: "authorization_code", ClientAppID: settings.ClientAppID, Code: code, RedirectURI: request.RedirectURI, CodeVerifier: verifier,
	})
}

// exchange gets a new login's tokens, and stores it in place of the earlier one. It holds the lock throughout, so a
// running MCP client that finds its token revoked reads the new one.
func (f File) exchange(ctx context.Context, name string, login *Login, request route.TokenRequest) error {
	var elsewhere *Login
	if err := f.edit(ctx, func(logins map[string]*Login) error {
		// A token goes only to the host that issued it.
		if earlier := logins[name]; earlier != nil && earlier.HubURL == login.HubURL {
			request.Replaces = earlier.RefreshToken
		} else {
			elsewhere = earlier
		}
		var tokens route.Tokens
		// The host ends the earlier login, so the new one must be saved even if the caller has gone.
		err := post(context.WithoutCancel(ctx), login.HubURL+"/agent-auth/v1/token", "", request, &tokens)
		login.setTokens(tokens)
		logins[name] = login
		return err
	}); err != nil || elsewhere == nil {
		return err
	}
	if err := elsewhere.revoke(ctx); err != nil {
		return fmt.Errorf("you are logged in as %q, but the earlier login at %s could not be ended; ask an operator there to revoke it: %w", name, elsewhere.HubURL, err)
	}
	return nil
}

// deviceLabel returns the label for a login. One that is made again keeps its label, even if the machine has been
// renamed, since the host knows the device by it.
func (f File) deviceLabel(ctx context.Context, name string) (string, error) {
	logins, err := f.read(ctx)
	hostname, _ := os.Hostname() // It is only a label.
	return cmp.Or(logins[name].Device, fmt.Sprintf("%.60s", cmp.Or(hostname, "a computer"))), err
}

// awaitCode waits for the browser's redirect. It rejects any request with the wrong state, such as from a page that guessed the port.
func awaitCode(ctx context.Context, listener net.Listener, state string, timeout time.Duration) (string, error) {
	codes := make(chan string, 1)
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("state") != state {
			http.Error(w, "This is not the login that was started here.", http.StatusBadRequest)
			return
		}
		code, outcome := r.URL.Query().Get("code"), "The agent is authorized."
		if code == "" {
			outcome = "The agent was not authorized."
		}
		fmt.Fprintf(w, `<!doctype html><html lang="en"><link rel="icon" href="data:,"><title>Bulkhead</title><main><h1>%s</h1><p>You can close this tab.</main>`, outcome)
		select {
		case codes <- code:
		default:
		}
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // It ends only by the Shutdown below.
	defer serving.Wait()
	defer func() {
		// A browser's unused connection would delay a graceful shutdown by seconds.
		shutdownCtx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		_ = errors.Join(server.Shutdown(shutdownCtx), server.Close())
	}()
	select {
	case code := <-codes:
		if code == "" {
			return "", errors.New("the authorization was denied")
		}
		return code, nil
	case <-time.After(timeout):
		return "", errors.New("nobody authorized the login in time; start it again")
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
