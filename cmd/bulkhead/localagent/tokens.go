// Package localagent is the part of agent setup that runs on a user's own machine.
//
// File.Login authorizes the machine with OAuth and PKCE, and stores the tokens in a
// file. File.Serve is an MCP server for a local agent: it forwards each tool call to
// the login's host, and adds the token, so the agent is never given it. Several processes
// may share the file, so every read and refresh happens under a file lock.
package localagent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/route"
)

// refreshMargin is how early a token is refreshed, so that it does not expire during a request.
const refreshMargin = time.Minute

// Login is one account's tokens for one route.
type Login struct {
	route.ConnectionSettings
	Device       string    `json:"deviceLabel,omitempty"`
	AccessToken  string    `json:"accessToken"`
	RefreshToken string    `json:"refreshToken"`
	ExpiresAt    time.Time `json:"expiresAt"`
}

func (l *Login) setTokens(tokens route.Tokens) {
	l.AccessToken, l.RefreshToken, l.ExpiresAt = tokens.AccessToken, tokens.RefreshToken, time.Now().Add(time.Duration(tokens.ExpiresIn)*time.Second)
}

// File is the path of the file that stores the logins. Only its owner can read it.
type File string

// edit calls change under a file lock, and saves the result. Without the lock two processes could
// use the same refresh token, and the host would revoke the session.
func (f File) edit(ctx context.Context, change func(logins map[string]*Login) error) error {
	path := string(f)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	lock := flock.New(path + ".lock")
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	logins := map[string]*Login{}
	before, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(before, &logins)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s cannot be read; remove it, and log in again: %w", path, err)
	}
	if err := change(logins); err != nil {
		return err
	}
	after, err := json.MarshalIndent(logins, "", "  ")
	if err != nil || bytes.Equal(before, after) {
		return err
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), ".logins-")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	_, err = temporary.Write(after)
	if err := errors.Join(err, temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), path)
}

func errNoLogin(name string) error {
	return fmt.Errorf("there is no login %q; run `bulkhead agent login` with its connection settings", name)
}

// Get returns a login, and first refreshes its access token if that is about to expire.
func (f File) Get(ctx context.Context, name string) (login Login, err error) {
	err = f.edit(ctx, func(logins map[string]*Login) error {
		l := logins[name]
		if l == nil {
			return errNoLogin(name)
		}
		if time.Until(l.ExpiresAt) < refreshMargin {
			var tokens route.Tokens
			// The host rotates the refresh token, so the new one must be saved even if the caller has gone.
			if err := post(context.WithoutCancel(ctx), l.HubURL+"/agent-auth/v1/token", "",
				route.TokenRequest{GrantType: "refresh_token", ClientAppID: l.ClientAppID, RefreshToken: l.RefreshToken}, &tokens); err != nil {
				return fmt.Errorf("the login %q: %w", name, err)
			}
			l.setTokens(tokens)
		}
		login = *l
		return nil
	})
	return login, err
}

// read returns the logins as they are stored.
func (f File) read(ctx context.Context) (map[string]Login, error) {
	stored := map[string]Login{}
	return stored, f.edit(ctx, func(logins map[string]*Login) error {
		for name, l := range logins {
			stored[name] = *l
		}
		return nil
	})
}

// Logout revokes a login's agent session, and deletes its tokens.
func (f File) Logout(ctx context.Context, name string) error {
	return f.edit(ctx, func(logins map[string]*Login) error {
		l := logins[name]
		if l == nil {
			return errNoLogin(name)
		}
		delete(logins, name)
		return l.revoke(ctx)
	})
}

func (l *Login) revoke(ctx context.Context) error {
	return post(ctx, l.HubURL+"/agent-auth/v1/revoke", "", map[string]string{"token": l.RefreshToken}, new(any))
}

func noRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

func post(ctx context.Context, address, token string, body, reply any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{Timeout: time.Minute, CheckRedirect: noRedirect}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		return json.NewDecoder(response.Body).Decode(reply)
	}
	return responseError(response)
}

func responseError(response *http.Response) error {
	var hostErr fault.Error
	if json.NewDecoder(response.Body).Decode(&hostErr) != nil || hostErr.Message == "" {
		return fmt.Errorf("%s answered %s; check that hubUrl names a Bulkhead host", response.Request.URL.Host, response.Status)
	}
	return &hostErr
}
