// Package library is a dependency that knows nothing of the SDK, and does its work before the SDK is initialized.
package library

import (
	"net/http"
	"time"
)

// Berlin is nil if it could not be loaded.
var Berlin, _ = time.LoadLocation("Europe/Berlin")

// EarlyError is the error of a request that is made before any handler runs.
var EarlyError = func() error {
	response, err := http.Get("http://127.0.0.1/api/early")
	if err == nil {
		response.Body.Close()
	}
	return err
}()
