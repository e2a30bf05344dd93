package drive

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

const (
	installHint = "Install rclone 1.73 or later, as with `micromamba install -c conda-forge rclone` or from https://rclone.org/install/."
	// codeOutOfStep is the code of a failure that a resync repairs.
	codeOutOfStep = "out_of_step"
)

// Available says whether a recent enough rclone is on the PATH, and if not, how to get one.
func Available(ctx context.Context) error {
	if _, err := exec.LookPath("rclone"); err != nil {
		return fault.New(fault.Unavailable, "rclone_missing", "Drive sync needs the program rclone, which is missing. %s", installHint)
	}
	out, err := rclone{env: inheritedEnv()}.run(ctx, "version")
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var major, minor int
	if _, parseErr := fmt.Sscanf(string(out), "rclone v%d.%d", &major, &minor); err != nil || parseErr != nil {
		return fault.New(fault.Unavailable, "rclone_missing", "The installed rclone does not report its version. %s", installHint)
	}
	if major < 1 || major == 1 && minor < 73 {
		return fault.New(fault.Unavailable, "rclone_missing", "The installed rclone, %d.%d, is too old. %s", major, minor, installHint)
	}
	return nil
}

// rclone runs the program for one folder.
type rclone struct {
	remote string
	env    []string
	// The child inherits lock, so an rclone that outlives a killed host still holds it.
	lock, log *os.File
}

// inheritedEnv is an allowlist. It leaves out the host's secrets, and variables that would change what rclone does.
func inheritedEnv(more ...string) []string {
	prefixes := append(more, "PATH=", "HOME=", "TMPDIR=", "SSL_CERT_", "HTTPS_PROXY=", "NO_PROXY=")
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToUpper(variable), prefix) })
	})
}

func (c Config) rclone(ctx context.Context, folder string) (rclone, error) {
	folder, err := ParseLink(folder)
	if err := cmp.Or(err, CheckRemote(c.Remote)); err != nil {
		return rclone{}, err
	}
	if c.Remote != "" {
		if !strings.HasSuffix(c.Remote, ":") {
			folder = "/" + folder
		}
		return rclone{remote: strings.TrimRight(c.Remote, "/") + folder, env: inheritedEnv("RCLONE_CONFIG", "XDG_CONFIG_HOME=")}, Available(ctx)
	}
	if _, err := CheckKey(c.Key); err != nil {
		return rclone{}, err
	}
	// The key goes in the environment, because other users can read a process's arguments.
	return rclone{remote: "drive:", env: append(inheritedEnv(),
		"RCLONE_CONFIG="+os.DevNull, "RCLONE_CONFIG_DRIVE_TYPE=drive",
		"RCLONE_DRIVE_SERVICE_ACCOUNT_CREDENTIALS="+textfile.Decode(c.Key), "RCLONE_DRIVE_ROOT_FOLDER_ID="+folder,
		// Google's own documents have no content to sync, and a shortcut leads out of the folder.
		"RCLONE_DRIVE_SKIP_GDOCS=true", "RCLONE_DRIVE_SKIP_SHORTCUTS=true",
	)}, Available(ctx)
}

func (r rclone) run(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "rclone", args...)
	var log bytes.Buffer
	cmd.Env = slices.Concat(r.env, []string{"RCLONE_SKIP_LINKS=true", "RCLONE_RETRIES=1", "RCLONE_ASK_PASSWORD=false", "RCLONE_COLOR=NEVER"})
	cmd.Dir, cmd.Stderr, cmd.ExtraFiles = "/", &log, []*os.File{r.lock}
	// On an interrupt, bisync saves its progress.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 5*time.Second
	out, err := cmd.Output()
	if r.log != nil {
		_, _ = r.log.Write(log.Bytes())
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, explain(log.String())
	}
	return out, nil
}

func (r rclone) size(ctx context.Context, filters string) (files int, bytes int64, err error) {
	out, err := r.run(ctx, "size", r.remote, "--json", "--filter-from", filters)
	if err != nil {
		return 0, 0, err
	}
	var total struct {
		Count int
		Bytes int64
	}
	err = json.Unmarshal(out, &total)
	return total.Count - 1, total.Bytes, err // the marker does not count
}

// diagnoses turn rclone's log, which may hold names and addresses, into fixed sentences. The first match wins.
var diagnoses = []struct {
	code, message string
	patterns      []string
}{
	{"bad_key", "Google did not accept the service account's key. An operator needs to replace it.",
		[]string{"invalid_grant", "invalid_client", "unauthorized_client", "Error 401"}},
	{"api_disabled", "The Google Drive API is not enabled in the service account's project.",
		[]string{"accessNotConfigured", "SERVICE_DISABLED"}},
	{"no_quota", "There is no room for uploads. A service account has no storage of its own, so use a folder in a shared drive.",
		[]string{"storageQuotaExceeded"}},
	{"no_quota", "The shared drive holds as many files as Drive allows.",
		[]string{"teamDriveFileLimitExceeded"}},
	{"throttled", "Drive is limiting requests. The next sync tries again.",
		[]string{"ateLimitExceeded", "downloadQuotaExceeded", "Error 429"}},
	{"no_access", "The folder may not be changed. Share it with the service account as an Editor.",
		[]string{"Error 403", "permission denied"}},
	{"unreachable", "Drive could not be reached. The next sync tries again.",
		[]string{"dial tcp", "i/o timeout", "TLS handshake", "connection reset"}},
	{codeOutOfStep, "More than half of the files were deleted on one side.",
		[]string{"too many deletes"}},
	{codeOutOfStep, "The record of the last sync no longer matched the folder.",
		[]string{"Must run --resync", "cannot find prior", "Access test failed", "all files were changed", "out of sync"}},
	{"folder_not_found", "The folder was not found. Check the link, and share the folder with the service account as an Editor.",
		[]string{"directory not found", "Error 404"}},
	{"invalid_remote", "rclone's configuration has no such remote.",
		[]string{"didn't find section"}},
}

func explain(log string) error {
	for _, d := range diagnoses {
		if slices.ContainsFunc(d.patterns, func(pattern string) bool { return strings.Contains(log, pattern) }) {
			return fault.New(fault.Upstream, d.code, "%s", d.message)
		}
	}
	return fault.New(fault.Upstream, "sync_failed", "rclone failed. After a sync, an operator finds the reason in the conversation's rclone.log.")
}
