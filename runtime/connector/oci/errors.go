package oci

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// explain words a failure. The library's own text quotes response bodies and addresses, which may hold a credential.
func (c Client) explain(err error) error {
	host, status := c.Reference.Registry(), 0
	if response, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		status = response.StatusCode
	}
	refused := status == http.StatusUnauthorized || status == http.StatusForbidden || errors.Is(err, auth.ErrBasicCredentialNotFound)
	failed := func(format string, args ...any) error {
		return fault.New(fault.Upstream, "registry_failed", format, args...).At("reference")
	}
	dial, unreachable := errors.AsType[*url.Error](err)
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
		return failed("%s cannot be reached: %.300s", host, secrets.RedactString(dial.Err.Error()))
	}
	return failed("%s did not answer as an OCI registry does, or its answer was cut off", host)
}
