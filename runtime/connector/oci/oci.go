// Package oci pushes modules to OCI registries and pulls them, in the CNCF's Wasm OCI Artifact
// layout: an image manifest with a Wasm config and one layer, which is the module. A signature is
// inside the module, so it needs no artifact of its own. Start at Client.Push and Client.Pull.
//
// A Client holds the registry's credential in plain text, and stores it nowhere. No error quotes
// the credential, or a response from the registry, which might echo it.
package oci

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"
	"oras.land/oras-go/v2/registry/remote/retry"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

const (
	configType = "application/vnd.wasm.config.v0+json"
	layerType  = "application/wasm"
)

// config is the layout's config blob for a core module.
type config struct {
	Created      time.Time `json:"created"`
	Architecture string    `json:"architecture"`
	OS           string    `json:"os"`
	LayerDigests []string  `json:"layerDigests"`
}

// Credential authenticates to a registry. The zero value is anonymous.
type Credential = auth.Credential

// Client pushes to and pulls from one repository.
type Client struct {
	Reference  Reference
	Credential Credential
	// Transport is http.DefaultTransport if it is nil.
	Transport http.RoundTripper
}

// repository returns a client that retries up to five times, after a 408, a 429, a 5xx, a timeout or a broken connection.
func (c Client) repository() *remote.Repository {
	return &remote.Repository{Reference: c.Reference.name, PlainHTTP: c.Reference.plainHTTP, Client: &auth.Client{
		Client: &http.Client{Transport: retry.NewTransport(c.Transport)}, Header: http.Header{"User-Agent": {"Bulkhead"}},
		Cache: auth.NewCache(), Credential: auth.StaticCredential(c.Reference.Registry(), c.Credential),
	}}
}

// Push stores a packed module, and returns the reference that names it by tag and digest.
// The default tag is its version. The same module always gets the same digest.
func (c Client) Push(ctx context.Context, wasm []byte) (string, error) {
	m, err := pack.Inspect(wasm)
	if err != nil {
		return "", err
	}
	if _, err := pack.Signer(wasm); err != nil {
		return "", err
	}
	layer := content.NewDescriptorFromBytes(layerType, wasm)
	layer.Annotations = map[string]string{v1.AnnotationTitle: m.ID + ".wasm"}
	// Neither of these can fail to encode.
	configJSON, _ := json.Marshal(config{Created: time.Unix(0, 0).UTC(), Architecture: "wasm", OS: "wasip1", LayerDigests: []string{layer.Digest.String()}})
	configBlob := content.NewDescriptorFromBytes(configType, configJSON)
	image, _ := json.Marshal(v1.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, Config: configBlob, Layers: []v1.Descriptor{layer},
		Annotations: map[string]string{v1.AnnotationTitle: m.ID, v1.AnnotationVersion: m.Version},
	})
	root := content.NewDescriptorFromBytes(v1.MediaTypeImageManifest, image)

	name := c.Reference.name
	// A tag cannot hold "+".
	name.Reference = cmp.Or(name.Reference, strings.ReplaceAll(m.Version, "+", "_"))
	named, digestErr := name.Digest()
	if digestErr == nil && named != root.Digest {
		return "", fault.Request("reference", "this module's artifact has the digest %s; push it with that, or with a tag", root.Digest)
	}
	repository := c.repository()
	err = repository.Push(ctx, layer, bytes.NewReader(wasm))
	if err == nil {
		err = repository.Push(ctx, configBlob, bytes.NewReader(configJSON))
	}
	if err == nil {
		err = repository.PushReference(ctx, root, bytes.NewReader(image), name.Reference)
	}
	if err != nil {
		return "", c.explain(err)
	}
	return pinned(name.String(), root), nil
}

// Pull returns a module, and the reference that names it by digest. Every byte is checked against that digest.
func (c Client) Pull(ctx context.Context) (wasm []byte, reference string, err error) {
	name, repository := c.Reference.name, c.repository()
	if name.Reference == "" {
		return nil, "", fault.Request("reference", "add a tag or a digest, as in %s:1.0.0", name)
	}
	root, data, err := oras.FetchBytes(ctx, repository, name.Reference, oras.DefaultFetchBytesOptions)
	if err != nil {
		return nil, "", c.explain(err)
	}
	var image v1.Manifest
	// The layout requires readers to refuse more than one layer.
	if json.Unmarshal(data, &image) != nil || image.Config.MediaType != configType || len(image.Layers) != 1 || image.Layers[0].MediaType != layerType {
		return nil, "", fault.New(fault.Invalid, "invalid_module",
			"%s is not a Wasm artifact with one layer; it may be a container image", name).At("reference")
	}
	if image.Layers[0].Size > pack.MaxModule {
		return nil, "", fault.New(fault.TooLarge, "too_large", "a module may have %d MiB", pack.MaxModule>>20)
	}
	if wasm, err = content.FetchAll(ctx, repository.Blobs(), image.Layers[0]); err != nil {
		return nil, "", c.explain(err)
	}
	return wasm, pinned(name.String(), root), nil
}

func pinned(reference string, root v1.Descriptor) string {
	reference, _, _ = strings.Cut(reference, "@")
	return reference + "@" + root.Digest.String()
}

// explain turns the library's error into a fault. The library's own text quotes response bodies and
// URLs, which may hold a credential.
func (c Client) explain(err error) error {
	host, status := c.Reference.Registry(), 0
	if response, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		status = response.StatusCode
	}
	refused := status == http.StatusUnauthorized || status == http.StatusForbidden || errors.Is(err, auth.ErrBasicCredentialNotFound)
	failed := func(format string, args ...any) error {
		return fault.New(fault.Upstream, "registry_failed", format, args...).At("reference")
	}
	urlErr, unreachable := errors.AsType[*url.Error](err)
	switch {
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case refused && c.Credential == auth.EmptyCredential:
		return fault.New(fault.Invalid, "registry_denied", "%s wants a user name and password for this, or has no such repository", host).At("username")
	case refused:
		return fault.New(fault.Invalid, "registry_denied", "%s refused the user name and password, or they do not cover this repository", host).At("password")
	case status == http.StatusNotFound || errors.Is(err, errdef.ErrNotFound):
		return fault.New(fault.NotFound, "not_found", "the registry has no %s; check the repository and the tag", c.Reference.name).At("reference")
	case status != 0:
		return failed("%s answered %d %s", host, status, http.StatusText(status))
	case errors.Is(err, content.ErrMismatchedDigest):
		return failed("%s sent something that does not match its digest", host)
	case errors.Is(err, context.DeadlineExceeded):
		return failed("%s did not answer in time", host)
	case errors.Is(err, http.ErrSchemeMismatch):
		return failed("%s does not use TLS; put http:// before the reference if you trust the network", host)
	case unreachable:
		secrets := guard.New(c.Credential.Password, c.Credential.RefreshToken, c.Credential.AccessToken)
		return failed("%s cannot be reached: %.300s", host, secrets.RedactString(fault.Plain(urlErr.Err)))
	}
	return failed("%s did not answer as an OCI registry does, or its answer was cut off", host)
}
