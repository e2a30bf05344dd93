package drive

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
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
	// remoteRoot is the folder in rclone's arguments. Other users can read those, so the environment says what it stands for.
	remoteRoot = "bulkheadfolder:"
	// Failures with these codes may concern a single file.
	codeFailed   = "sync_failed"
	codeNoAccess = "no_access"
)

// Available says whether a recent enough rclone is on the PATH, and if not, how to get one.
func Available(ctx context.Context) error {
	if _, err := exec.LookPath("rclone"); err != nil {
		return fault.New(fault.Unavailable, "rclone_missing", "Drive sync needs the program rclone, which is missing. %s", installHint)
	}
	out, err := rclone{env: inheritedEnv(), redact: redactor("")}.output(ctx, "version")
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
	env    []string
	redact func(string) string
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

func (c Config) rclone(folder string) (rclone, error) {
	folder, err := ParseLink(folder)
	if err := cmp.Or(err, CheckRemote(c.Remote)); err != nil {
		return rclone{}, err
	}
	const section = "RCLONE_CONFIG_BULKHEADFOLDER_"
	r := rclone{redact: redactor(c.Remote)}
	if c.Remote != "" {
		if !strings.HasSuffix(c.Remote, ":") {
			folder = "/" + folder
		}
		r.env = append(inheritedEnv("RCLONE_CONFIG", "XDG_CONFIG_HOME="), section+"TYPE=alias", section+"REMOTE="+strings.TrimRight(c.Remote, "/")+folder)
		return r, nil
	}
	if _, err := CheckKey(c.Key); err != nil {
		return rclone{}, err
	}
	r.env = append(inheritedEnv(),
		"RCLONE_CONFIG="+os.DevNull, section+"TYPE=drive",
		"RCLONE_DRIVE_SERVICE_ACCOUNT_CREDENTIALS="+textfile.Decode(c.Key), "RCLONE_DRIVE_ROOT_FOLDER_ID="+folder,
		// Google's own documents have no content to sync, and a shortcut leads out of the folder.
		"RCLONE_DRIVE_SKIP_GDOCS=true", "RCLONE_DRIVE_SKIP_SHORTCUTS=true",
	)
	return r, nil
}

// call is one run of rclone.
type call struct {
	args  []string
	input string
	// read, unless nil, consumes the output. If it returns a fault, rclone is stopped.
	read func(io.Reader) error
}

func (r rclone) run(ctx context.Context, c call) (runLog, error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	cmd := exec.CommandContext(running, "rclone", c.args...)
	var stderr bytes.Buffer
	cmd.Env = slices.Concat(r.env, []string{"RCLONE_USE_JSON_LOG=true", "RCLONE_RETRIES=1", "RCLONE_ASK_PASSWORD=false"})
	cmd.Dir, cmd.Stdin, cmd.Stderr, cmd.ExtraFiles = "/", strings.NewReader(c.input), &stderr, []*os.File{r.lock}
	// On an interrupt, rclone removes the files that it has half written.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 5*time.Second
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return runLog{}, err
	}
	var readErr error
	if c.read != nil {
		readErr = c.read(out)
	}
	if fault.Code(readErr) != "" {
		stop()
	}
	_, _ = io.Copy(io.Discard, out) // rclone cannot end while its output is unread.
	err = cmd.Wait()
	log := parseLog(stderr.String())
	if r.log != nil {
		_, _ = r.log.WriteString(r.redact(log.problems))
	}
	switch {
	case ctx.Err() != nil:
		return log, ctx.Err()
	case fault.Code(readErr) != "":
		return log, readErr
	case err != nil || readErr != nil:
		return log, log.diagnosis()
	}
	return log, nil
}

func (r rclone) output(ctx context.Context, args ...string) (output []byte, err error) {
	_, err = r.run(ctx, call{args: args, read: func(out io.Reader) (err error) {
		output, err = io.ReadAll(out)
		return err
	}})
	return output, err
}

// transfer copies or moves exactly the named files.
func (r rclone) transfer(ctx context.Context, command, from, to string, names []string, flag string) (runLog, error) {
	return r.run(ctx, call{input: strings.Join(names, "\n") + "\n", args: []string{
		command, from, to, flag, "--files-from-raw", "-", "--no-traverse", "--no-unicode-normalization", "--no-update-dir-modtime",
		"--partial-suffix", partialSuffix, "--verbose", "--stats", "0",
	}})
}

// runLog is what rclone logged in one run.
type runLog struct {
	// problems holds the notices and errors as text, which may quote the remote.
	problems        string
	hasError        bool
	copied, removed map[string]bool
	// skipped holds what a listing left out.
	skipped map[string]Reason
}

func parseLog(text string) runLog {
	log := runLog{copied: map[string]bool{}, removed: map[string]bool{}, skipped: map[string]Reason{}}
	var problems strings.Builder
	for line := range strings.Lines(text) {
		var entry struct{ Level, Msg, Object string }
		if json.Unmarshal([]byte(line), &entry) != nil {
			problems.WriteString(line)
			continue
		}
		if entry.Level != "info" {
			fmt.Fprintf(&problems, "%s: %s: %s\n", entry.Level, entry.Object, entry.Msg)
		}
		switch message := strings.TrimPrefix(entry.Msg, "Multi-thread "); {
		case entry.Level == "error":
			log.hasError = true
		case strings.HasPrefix(message, "Copied ("):
			log.copied[entry.Object] = true
		case message == "Deleted" || strings.HasPrefix(message, "Moved ("):
			log.removed[entry.Object] = true
		case strings.HasPrefix(message, "Can't follow symlink"):
			log.skipped[entry.Object] = Symlink
		case strings.HasPrefix(message, "Can't transfer non file"):
			log.skipped[entry.Object] = Special
		}
	}
	log.problems = problems.String()
	return log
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
	{codeNoAccess, "The folder may not be changed. Share it with the service account as an Editor.",
		[]string{"Error 403", "permission denied"}},
	{"unreachable", "Drive could not be reached. The next sync tries again.",
		[]string{"dial tcp", "i/o timeout", "TLS handshake", "connection reset"}},
	{"folder_not_found", "The folder was not found. Check the link, and share the folder with the service account as an Editor.",
		[]string{"directory not found", "Error 404"}},
	{"invalid_remote", "rclone's configuration has no such remote.",
		[]string{"didn't find section"}},
}

func (log runLog) diagnosis() error {
	for _, d := range diagnoses {
		if slices.ContainsFunc(d.patterns, func(pattern string) bool { return strings.Contains(log.problems, pattern) }) {
			return fault.New(fault.Upstream, d.code, "%s", d.message)
		}
	}
	return fault.New(fault.Upstream, codeFailed, "rclone failed. After a sync, an operator finds the reason in the conversation's rclone.log.")
}
