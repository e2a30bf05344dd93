package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
)

// maxSkew is well within the five minutes that signed webhooks allow.
const maxSkew = 5 * time.Second

// Finding is the result of one check.
type Finding struct {
	Check string `json:"check"`
	// Status is ok, warning for what only some features need, or failed.
	Status string `json:"status"`
	// Message says what was found and, unless all is well, what to do.
	Message string `json:"message"`
}

// Doctor checks what a host needs. It changes no data, and may run beside one.
func Doctor(ctx context.Context, config Config) (findings []Finding) {
	note := func(check, bad, fine string, err error) {
		if finding := (Finding{check, "ok", fine}); err == nil {
			findings = append(findings, finding)
		} else {
			findings = append(findings, Finding{check, bad, fault.Plain(err)})
		}
	}
	if err := withDatabase(ctx, &config, false, func(db *postgres.DB) error {
		var version string
		var now time.Time
		asked := time.Now()
		if err := db.QueryRowContext(ctx, `SELECT current_setting('server_version'), clock_timestamp()`).Scan(&version, &now); err != nil {
			return err
		}
		skew := now.Sub(asked.Add(time.Since(asked) / 2)).Abs()
		note("database", "failed", "PostgreSQL "+version+" answers, and takes durable writes", db.RequireDurable(ctx))
		writes := db.CheckWrites(ctx, true)
		note("writes", "failed", "no table is locked, and the database's disk has room", writes)
		if writes != nil {
			return nil //nolint:nilerr // It is among the findings. The other checks could wait for the same lock.
		}
		key, err := currentKey(ctx, db, config)
		note("master key", "failed", "it is the one that the secrets are encrypted with", err)
		if err == nil && config.MasterKey == "" {
			if !key.Exported(config.DataDir) {
				err = errors.New("no backup has exported it, so its only copy may be on this disk; `bulkhead backup` writes it out as a file of its own")
			}
			note("key copy", "warning", "the master key has been exported", err)
		}
		held, err := maintenance.Held(ctx, db)
		if held {
			err = maintenance.ErrHeld
		}
		note("hold", "failed", "the host is not held after a restore", err)
		if err = nil; skew > maxSkew {
			err = fmt.Errorf("this machine's clock is %s from the database's; turn time synchronization on for both, as with `timedatectl set-ntp true`", skew.Round(time.Second))
		}
		note("clock", "failed", "it agrees with the database's", err)
		return nil
	}); err != nil {
		if config.DatabaseURL == "" {
			err = blameFullDisk(config.DataDir, err)
		}
		note("database", "failed", "", fmt.Errorf("%w; check --data and DATABASE_URL", err))
	}
	config.self, _ = os.Executable() // The shell says if it cannot start its helper.
	note("bubblewrap", "warning", "the agent's shell works", shell.New(shell.Config{Helper: config.child(shellChild)}).Available())
	note("rclone", "warning", "Drive sync can run", drive.Available(ctx))
	note("public URL", "warning", config.PublicURL+" reaches a host that is ready", checkPublicURL(ctx, strings.TrimRight(strings.TrimSpace(config.PublicURL), "/")))
	return findings
}

func checkPublicURL(ctx context.Context, address string) error {
	if address == "" {
		return errors.New("none is set, so platforms cannot deliver webhooks from other machines; set --public-url to the address that they are to use")
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address+"/readyz", nil)
	if err != nil {
		return fmt.Errorf("%w; give a scheme and a host, such as https://bulkhead.example.com", err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("%w; start the host, and check the name, the certificate and any proxy in front of it", err)
	}
	defer response.Body.Close()
	var health struct{ Status, Error, Message string }
	if err := json.NewDecoder(response.Body).Decode(&health); health.Error == maintenance.ErrHeld.Code {
		return fmt.Errorf("%s reaches a host that is held after a restore; run `bulkhead hold show` on its machine", address)
	} else if health.Error == errStopping.Code {
		return fmt.Errorf("%s reaches a host that is not ready: %.200q", address, health.Message)
	} else if err != nil || health.Status != "ready" {
		return fmt.Errorf("%s/readyz answered %s, and not as a ready Bulkhead does; check where the proxy sends it", address, response.Status)
	}
	return nil
}
