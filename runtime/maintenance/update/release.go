package update

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

// The files that a release has in addition to its binaries.
const (
	ManifestName  = "release.json"
	SignatureName = "release.json.sig"
)

const (
	maxManifestBytes = 64 << 10
	maxBinaryBytes   = 1 << 30
	// Both keys are 32 bytes, so the private one has a prefix that keeps them from being confused.
	privatePrefix = "bulkhead-release-secret-"
)

// Manifest is what a release's signature covers.
type Manifest struct {
	Version string `json:"version"`
	// Files is keyed by platform, such as linux/amd64.
	Files map[string]File `json:"files"`
}

// File is one platform's binary.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

var (
	platformName = regexp.MustCompile(`^[a-z0-9]+/[a-z0-9]+$`)
	fileName     = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+-]*$`)
)

// GenerateKey returns a new Ed25519 key pair, each half as one line of text.
func GenerateKey() (public, private string) {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // it never fails
	key := ed25519.NewKeyFromSeed(seed).Public().(ed25519.PublicKey)
	return base64.StdEncoding.EncodeToString(key), privatePrefix + base64.StdEncoding.EncodeToString(seed)
}

func decodeBase64(text string, size int) (data []byte, ok bool) {
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(trimPasted(text), "="))
	return data, err == nil && len(data) == size
}

func trimPasted(text string) string { return strings.TrimSpace(textfile.Decode(text)) }

// canonicalVersion adds the v that package semver requires.
func canonicalVersion(version string) string { return "v" + strings.TrimPrefix(version, "v") }

// Sign writes a manifest and its signature into dir. Binaries maps each platform to the name of a file there.
func Sign(dir, version, privateKey string, binaries map[string]string) (Manifest, error) {
	text, prefixed := strings.CutPrefix(trimPasted(privateKey), privatePrefix)
	seed, ok := decodeBase64(text, ed25519.SeedSize)
	switch {
	case !prefixed || !ok:
		return Manifest{}, fault.Request("key", "The signing key must be the whole line that begins with %s.", privatePrefix)
	case !semver.IsValid(canonicalVersion(version)):
		return Manifest{}, fault.Request("version", "The version must be like 1.4.0, and be what the binaries call themselves.")
	case len(binaries) == 0:
		return Manifest{}, fault.Request("files", "A release needs at least one binary.")
	}
	manifest := Manifest{Version: version, Files: map[string]File{}}
	for platform, name := range binaries {
		if !platformName.MatchString(platform) || !fileName.MatchString(name) {
			return Manifest{}, fault.Request("files", "%q and %q must be a platform such as linux/amd64, and a plain file name.", platform, name)
		}
		file, err := describeFile(dir, name)
		if err != nil {
			return Manifest{}, err
		}
		manifest.Files[platform] = file
	}
	encoded, _ := json.MarshalIndent(manifest, "", "  ") // only strings and numbers
	encoded = append(encoded, '\n')
	signature := base64.StdEncoding.EncodeToString(ed25519.Sign(ed25519.NewKeyFromSeed(seed), encoded))
	return manifest, errors.Join(
		os.WriteFile(filepath.Join(dir, ManifestName), encoded, 0o644),
		os.WriteFile(filepath.Join(dir, SignatureName), []byte(signature+"\n"), 0o644))
}

func describeFile(dir, name string) (File, error) {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err == nil && (size == 0 || size > maxBinaryBytes) {
		err = fmt.Errorf("%s must hold from 1 byte to 1 GiB", name)
	}
	return File{Name: name, Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
}

// Source is where releases come from, and the key that must have signed them.
type Source struct {
	// URL is that of the manifest, or of the folder that holds it. It may hold credentials, so no message quotes it.
	URL       string
	PublicKey string
}

// Check returns a fault that names the field, url or public_key, that cannot be used.
func (s Source) Check() error {
	if u, err := url.Parse(trimPasted(s.URL)); err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" {
		return fault.Request("url", "The update source must be the https:// or http:// address of a folder that holds %s.", ManifestName)
	}
	if strings.Contains(s.PublicKey, privatePrefix) {
		return fault.Request("public_key", "That is the signing key, which must stay secret. Give the public key.")
	}
	if _, ok := decodeBase64(s.PublicKey, ed25519.PublicKeySize); !ok {
		return fault.Request("public_key", "The public key must be the 44 characters of base64 that were made with the signing key.")
	}
	return nil
}

// fetch copies up to limit bytes of a file of the release.
func (s Source) fetch(ctx context.Context, name string, to io.Writer, limit int64) error {
	folder, err := url.Parse(trimPasted(s.URL))
	if err != nil {
		return s.Check()
	}
	folder.Path = strings.TrimSuffix(folder.Path, ManifestName)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, folder.JoinPath(name).String(), nil)
	if err != nil {
		return s.Check()
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("the source could not be reached: %w", errors.Unwrap(err)) // the outer error holds the URL
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the source answered %d for %s", response.StatusCode, name)
	}
	if _, err := io.Copy(to, io.LimitReader(response.Body, limit)); err != nil {
		return fmt.Errorf("the download of %s broke off: %w", name, err)
	}
	return nil
}

// manifest fetches the manifest, and verifies its signature before parsing it.
func (s Source) manifest(ctx context.Context) (m Manifest, err error) {
	var encoded, signed bytes.Buffer
	if err := s.fetch(ctx, ManifestName, &encoded, maxManifestBytes); err != nil {
		return m, err
	}
	if err := s.fetch(ctx, SignatureName, &signed, maxManifestBytes); err != nil {
		return m, err
	}
	key, keyOK := decodeBase64(s.PublicKey, ed25519.PublicKeySize)
	signature, _ := decodeBase64(signed.String(), ed25519.SignatureSize)
	if !keyOK || !ed25519.Verify(key, encoded.Bytes(), signature) {
		return m, errors.New("the release's signature does not match the public key")
	}
	if json.Unmarshal(encoded.Bytes(), &m) != nil || !semver.IsValid(canonicalVersion(m.Version)) {
		return m, errors.New("the signed file is not a release's manifest")
	}
	return m, nil
}

func (s Source) download(ctx context.Context, file File, to io.Writer) error {
	if !fileName.MatchString(file.Name) || file.Size > maxBinaryBytes {
		return errors.New("the release's binary must have a plain name, and at most 1 GiB")
	}
	hash := sha256.New()
	if err := s.fetch(ctx, file.Name, io.MultiWriter(to, hash), file.Size+1); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != file.SHA256 {
		return errors.New("the downloaded binary is not the one that was signed")
	}
	return nil
}
