// Package drive syncs a workspace with a Google Drive folder.
//
// A pass surveys both sides (survey.go, listing.go), compares each file's content with what was last
// synced (plan.go), and then either stops to ask (preview.go) or applies the plan (apply.go, download.go, upload.go).
// Whatever it deletes or overwrites goes to the trash (trash.go). ignore.go and keys.go say what is not synced.
//
// rclone only lists and copies, and never touches the workspace. It follows symlinks when it writes, and a
// shell command can create one at any moment, which would expose the host's files. So rclone works
// on a private staging folder, and tree.go copies between that and the workspace through an os.Root.
//
// Start at Config.Sync in sync.go.
package drive

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

const (
	testTimeout     = 30 * time.Second
	maxBytes        = 20 << 30 // of synced files, on each side
	maxKeyBytes     = 32 << 10
	defaultMaxFiles = 100_000
)

// Config holds the settings that all conversations share.
type Config struct {
	// Key is the JSON key of a service account. It is not used with Remote.
	Key string
	// Remote names another rclone remote, or an absolute local path, in place
	// of Drive. A folder's id is then the name of a folder there.
	Remote string
	// MaxFiles limits how many files are synced, on each side. The default is 100,000.
	MaxFiles int
}

// errEmpty is needed because Drive lists a folder that the account may not see as an empty one.
var errEmpty = fault.New(fault.Upstream, "folder_empty",
	"The folder is empty, or is not shared with the service account; Drive gives the same answer for both. The first sync will show which.")

// Test lists the folder, and changes nothing. It cannot tell whether the account may write there.
func (c Config) Test(ctx context.Context, folder string) error {
	limited, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	r, err := c.rclone(folder)
	if err == nil {
		err = Available(limited)
	}
	var listing []byte
	if err == nil {
		r.env = append(r.env, "RCLONE_DRIVE_SCOPE=drive.readonly")
		listing, err = r.output(limited, "lsf", remoteRoot, "--low-level-retries", "2")
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return fault.New(fault.Upstream, "unreachable", "Drive did not answer within %s.", testTimeout)
	case err == nil && len(listing) == 0 && c.Remote == "":
		return errEmpty
	}
	return err
}

func (c Config) checkSize(side string, files int, bytes int64) error {
	maxFiles := cmp.Or(c.MaxFiles, defaultMaxFiles)
	if files > maxFiles || bytes > maxBytes {
		return fault.New(fault.TooLarge, "too_large", "The %s holds more than %d files or %d MiB. Remove some, or list them in %s.",
			side, maxFiles, maxBytes>>20, ignoreFile)
	}
	return nil
}

var (
	folderID   = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)
	folderPath = regexp.MustCompile(`/folders/([^/]+)`)
)

// ParseLink returns the folder's id from a /folders/<id> URL, an ?id=<id> link or the bare id.
func ParseLink(link string) (string, error) {
	// Chats put angle brackets around a link, and Slack adds its label after a bar.
	id, _, _ := strings.Cut(strings.Trim(strings.TrimSpace(link), "<>\"'`"), "|")
	if strings.HasPrefix(id, "drive.google.com/") {
		id = "https://" + id
	}
	if u, err := url.Parse(id); err == nil && strings.EqualFold(u.Hostname(), "drive.google.com") {
		id = u.Query().Get("id")
		if match := folderPath.FindStringSubmatch(u.Path); match != nil {
			id = match[1]
		}
	}
	// To Drive, these two ids mean the account's whole drive and its hidden application folder.
	if !folderID.MatchString(id) || id == "root" || id == "appDataFolder" {
		return "", fault.New(fault.Invalid, "invalid_link",
			"Give a link to a Drive folder, not to a file: https://drive.google.com/drive/folders/<id>, a link with ?id=<id>, or the id alone.").At("link")
	}
	return id, nil
}

// CheckKey checks the JSON key of a service account, and returns the address
// to share folders with. Its errors never quote the key.
func CheckKey(key string) (email string, err error) {
	invalid := func(problem string) (string, error) {
		return "", fault.New(fault.Invalid, "invalid_key",
			"The Drive key %s. Paste the whole JSON file that Google Cloud gives under Service accounts, Keys.", problem).At("key")
	}
	var account struct {
		Type       string `json:"type"`
		Email      string `json:"client_email"`
		PrivateKey string `json:"private_key"`
	}
	switch {
	case len(key) > maxKeyBytes:
		return invalid("is longer than 32 KiB")
	case strings.TrimSpace(key) == "":
		return invalid("is not set")
	case json.Unmarshal([]byte(textfile.Decode(key)), &account) != nil:
		return invalid("is not a JSON object")
	case account.Type != "service_account":
		return invalid("is not a service account's")
	case !strings.Contains(account.Email, "@"):
		return invalid("has no client_email")
	}
	block, _ := pem.Decode([]byte(account.PrivateKey))
	if block == nil {
		return invalid("has no private_key")
	}
	if _, err := x509.ParsePKCS8PrivateKey(block.Bytes); err != nil {
		return invalid("has a damaged private_key")
	}
	return account.Email, nil
}
