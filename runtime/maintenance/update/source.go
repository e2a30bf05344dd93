package update

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Source is where releases come from, and whose they must be.
type Source struct {
	// URL is that of the manifest, or of the folder that holds it. It may hold credentials, so no message repeats it.
	URL       string
	PublicKey string
}

// Check returns a fault that names the field, url or public_key, that cannot be used.
func (s Source) Check() error {
	if u, err := url.Parse(tidy(s.URL)); err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" {
		return fault.Request("url", "The update source must be the https:// or http:// address of a folder that holds %s.", ManifestName)
	}
	if strings.Contains(s.PublicKey, privatePrefix) {
		return fault.Request("public_key", "That is the signing key, which must stay secret. Give the public key.")
	}
	if _, ok := decode(s.PublicKey, ed25519.PublicKeySize); !ok {
		return fault.Request("public_key", "The public key must be the 44 characters of base64 that were made with the signing key.")
	}
	return nil
}

// fetch copies up to limit bytes of a file of the release.
func (s Source) fetch(ctx context.Context, name string, to io.Writer, limit int64) error {
	folder, err := url.Parse(tidy(s.URL))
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

// manifest reads nothing of the manifest until its signature holds.
func (s Source) manifest(ctx context.Context) (m Manifest, err error) {
	var encoded, signed bytes.Buffer
	if err := s.fetch(ctx, ManifestName, &encoded, maxManifestBytes); err != nil {
		return m, err
	}
	if err := s.fetch(ctx, SignatureName, &signed, maxManifestBytes); err != nil {
		return m, err
	}
	key, keyOK := decode(s.PublicKey, ed25519.PublicKeySize)
	signature, _ := decode(signed.String(), ed25519.SignatureSize)
	if !keyOK || !ed25519.Verify(key, encoded.Bytes(), signature) {
		return m, errors.New("the release's signature does not match the public key")
	}
	if json.Unmarshal(encoded.Bytes(), &m) != nil || !semver.IsValid(canonical(m.Version)) {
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
