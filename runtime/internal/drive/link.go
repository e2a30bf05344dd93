package drive

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/url"
	"regexp"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

const maxKeyBytes = 32 << 10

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
	// Drive reads these two as the account's whole drive, and its hidden one.
	if !folderID.MatchString(id) || id == "root" || id == "appDataFolder" {
		return "", fault.New(fault.Invalid, "invalid_link",
			"Give a link to a Drive folder, not to a file: https://drive.google.com/drive/folders/<id>, a link with ?id=<id>, or the id alone.").At("link")
	}
	return id, nil
}

// CheckKey checks the JSON key of a service account, and returns the address
// to share folders with. Its errors quote nothing of the key.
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
