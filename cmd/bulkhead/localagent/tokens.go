// Package localagent is the side of agent setup that runs on a user's own
// machine: it logs in with PKCE, keeps the tokens, and serves their tools over stdio.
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

// refreshEarly keeps a token from expiring on its way.
const refreshEarly = time.Minute

// Login is one account on one workspace.
type Login struct {
	route.ConnectionSettings
	AccessToken  string    `json:"accessToken"`
	RefreshToken string    `json:"refreshToken"`
	ExpiresAt    time.Time `json:"expiresAt"`
}

func (l *Login) take(tokens route.Tokens) {
	l.AccessToken, l.RefreshToken, l.ExpiresAt = tokens.AccessToken, tokens.RefreshToken, time.Now().Add(time.Duration(tokens.ExpiresIn)*time.Second)
}

// File is the path of the logins, which only their owner can read.
type File string

// edit gives change the logins under a lock, since two processes that refreshed one token would revoke its session.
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
	draft, err := os.CreateTemp(filepath.Dir(path), ".logins-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(after)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

func unknown(name string) error {
	return fmt.Errorf("there is no login %q; run `bulkhead agent login` with its connection settings", name)
}

// Get returns a login whose access token is good for a while.
func (f File) Get(ctx context.Context, name string) (login Login, err error) {
	err = f.edit(ctx, func(logins map[string]*Login) error {
		l := logins[name]
		if l == nil {
			return unknown(name)
		}
		if time.Until(l.ExpiresAt) < refreshEarly {
			var tokens route.Tokens
			// Once the host has rotated the token, its answer must be kept, whether or not anyone still waits.
			if err := post(context.WithoutCancel(ctx), l.HubURL+"/agent-auth/v1/token", "",
				route.TokenRequest{GrantType: "refresh_token", ClientAppID: l.ClientAppID, RefreshToken: l.RefreshToken}, &tokens); err != nil {
				return fmt.Errorf("the login %q: %w", name, err)
			}
			l.take(tokens)
		}
		login = *l
		return nil
	})
	return login, err
}

// List returns the logins' settings by name, without their tokens.
func (f File) List(ctx context.Context) (map[string]route.ConnectionSettings, error) {
	list := map[string]route.ConnectionSettings{}
	return list, f.edit(ctx, func(logins map[string]*Login) error {
		for name, l := range logins {
			list[name] = l.ConnectionSettings
		}
		return nil
	})
}

// Logout ends a login's agent session, and forgets it.
func (f File) Logout(ctx context.Context, name string) error {
	return f.edit(ctx, func(logins map[string]*Login) error {
		l := logins[name]
		if l == nil {
			return unknown(name)
		}
		delete(logins, name)
		return post(ctx, l.HubURL+"/agent-auth/v1/revoke", "", map[string]string{"token": l.RefreshToken}, new(any))
	})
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
	return refusalOf(response)
}

func refusalOf(response *http.Response) error {
	var refusal fault.Error
	if json.NewDecoder(response.Body).Decode(&refusal) != nil || refusal.Message == "" {
		return fmt.Errorf("%s answered %s; check that hubUrl names a Bulkhead host", response.Request.URL.Host, response.Status)
	}
	return &refusal
}
