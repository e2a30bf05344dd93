package drive

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestLinks(t *testing.T) {
	const id = "1AbC_d-9"
	for link, want := range map[string]string{
		"https://drive.google.com/drive/folders/" + id:                       id,
		"https://drive.google.com/drive/u/1/folders/" + id + "/?usp=sharing": id,
		"drive.google.com/open?id=" + id + "&usp=drive_fs":                   id,
		"<https://drive.google.com/drive/folders/" + id + "|Reports>":        id,
		" " + id + "\n": id,
		"https://drive.google.com/file/d/" + id + "/view": "",
		"https://drive.google.com.test/folders/" + id:     "",
		"https://drive.google.com/open?id=a,b=c":          "",
		"../" + id:                                        "", "root": "", "appDataFolder": "", "": "",
	} {
		if got, err := ParseLink(link); got != want || (fault.Code(err) == "invalid_link") != (want == "") {
			t.Errorf("%q: %q, %v", link, got, err)
		}
	}
}

func fakeKey(t *testing.T) string {
	private, err := rsa.GenerateKey(rand.Reader, 1024)
	testenv.Check(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(private)
	testenv.Check(t, err)
	encoded, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "sync@example.test",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	})
	testenv.Check(t, err)
	return string(encoded)
}

func TestKeys(t *testing.T) {
	key := fakeKey(t)
	if email, err := CheckKey("\ufeff" + key + "\r\n"); email != "sync@example.test" {
		t.Error(err)
	}
	for want, text := range map[string]string{
		"not set":                 " ",
		"not a JSON object":       key[:len(key)/2],
		"not a service account's": `{"installed":{"client_secret":"MIIC"}}`,
		"no client_email":         strings.Replace(key, "client_email", "other", 1),
		"no private_key":          strings.ReplaceAll(key, `\n`, " "),
		"damaged private_key":     strings.Replace(key, "MIIC", "AAAA", 1),
	} {
		if _, err := CheckKey(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "MIIC") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAMissingOrOldRcloneIsExplained(t *testing.T) {
	programs := t.TempDir()
	t.Setenv("PATH", programs)
	for _, want := range []string{"is missing", "1.60, is too old"} {
		err := Config{Remote: t.TempDir()}.Test(t.Context(), "folder")
		if fault.Code(err) != "rclone_missing" || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "install -c conda-forge rclone") {
			t.Errorf("got %v, want %s", err, want)
		}
		testenv.Check(t, os.WriteFile(filepath.Join(programs, "rclone"), []byte("#!/bin/sh\necho rclone v1.60.1-DEV\n"), 0o755))
	}
}

// A script stands in for rclone, and answers as Drive does. Nothing is dialled.
func TestWhatDriveAnswersIsUnderstood(t *testing.T) {
	programs, config := t.TempDir(), Config{Key: fakeKey(t)}
	t.Setenv("PATH", programs)
	refusal := func(reason string) string { return "echo 'googleapi: Error 403: No., " + reason + "' >&2; exit 1" }
	for answer, want := range map[string]string{
		"echo report.pdf":                      "",
		"true":                                 "folder_empty",
		refusal("userRateLimitExceeded"):       "throttled",
		refusal("downloadQuotaExceeded"):       "throttled",
		refusal("storageQuotaExceeded"):        "no_quota",
		refusal("teamDriveFileLimitExceeded"):  "no_quota",
		refusal("insufficientFilePermissions"): "no_access",
	} {
		script := "#!/bin/sh\nif [ $1 = version ]; then echo rclone v1.73.0; else " + answer + "; fi\n"
		testenv.Check(t, os.WriteFile(filepath.Join(programs, "rclone"), []byte(script), 0o755))
		if err := config.Test(t.Context(), "folder"); fault.Code(err) != want || (err == nil) != (want == "") {
			t.Errorf("%s: got %v, want %q", answer, err, want)
		}
	}
}
