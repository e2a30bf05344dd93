package jsonapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// API describes a platform's JSON API: where it is, and how it reports success
// and failure. With only Endpoint set, a 2xx response is a success whose body is
// the result, and the status of any other says whether to retry.
type API struct {
	// Endpoint is the API's name among the manifest's endpoints.
	Endpoint string
	// Prefix goes before each path, as in "/v1".
	Prefix string

	// Name is what error messages call the platform. The default is "the API".
	Name string
	// AddressName is what they call the setting that holds the API's address.
	// The default is "the API address".
	AddressName string

	// OKField is for an API that marks success in the body, as in {"ok": true}.
	// It names that field, which then counts in place of the HTTP status.
	OKField string
	// ResultField names the field that holds the result, if that is not the whole body.
	ResultField string

	// ReadError reads the platform's own error from a failed response. It gets an
	// Error with Status, Body, RetryAfter and Permanent taken from the response,
	// and sets Message and whichever other fields it knows better.
	//
	// If it leaves Message empty, the response is taken to come from something
	// else, such as a proxy, and Permanent then stays set only for status 413.
	ReadError func(e *Error)
}

// Request returns a request to the API, with a JSON body unless body is nil.
func (a API) Request(method, path string, body any) sdk.Request {
	return Request(method, a.Endpoint, a.Prefix+path, body)
}

// Call makes a request and decodes its result. body and result may be nil.
func (a API) Call(c *sdk.Call, method, path string, body, result any) error {
	return a.Do(c, a.Request(method, path, body), result)
}

// Do is like Call for a request that is already built, such as an upload.
func (a API) Do(c *sdk.Call, request sdk.Request, result any) error {
	response, err := c.HTTP(request)
	if err != nil {
		return err
	}
	return a.Decode(response, result)
}

// DecodeFetched is like Decode for the result of a fetch. If there was no response, it returns the host's error.
func (a API) DecodeFetched(fetched sdk.Fetched, result any) error {
	if fetched.Error != nil {
		return fetched.Error
	}
	return a.Decode(*fetched.Response, result)
}

// Decode reads a successful response into result, which may be nil. For any other
// response it returns an [*Error]. A 2xx response that is neither a result nor the
// platform's own error is uncertain, since the request may have taken effect.
func (a API) Decode(response sdk.Response, result any) error {
	data, succeeded := a.result(response)
	var undecodable error
	if succeeded && result != nil {
		undecodable = json.Unmarshal(data, result)
	}
	if succeeded && undecodable == nil {
		return nil
	}
	status, is2xx := response.Status, response.Status/100 == 2
	e := &Error{
		Status: status, Body: response.Body,
		RetryAfter: time.Duration(RetryAfterMS(response)) * time.Millisecond, Permanent: PermanentStatus(status),
	}
	// A success whose result is unreadable must not be mistaken for the platform's error.
	if a.ReadError != nil && (!succeeded || !is2xx) {
		if a.ReadError(e); e.Message != "" {
			return e
		}
		// A proxy's status says nothing about the request itself, except that it is too large.
		e.Permanent = e.Permanent && status == 413
	}
	address := cmp.Or(a.AddressName, "the API address")
	mismatch, _ := errors.AsType[*json.UnmarshalTypeError](undecodable)
	switch e.Uncertain = is2xx; {
	case !is2xx:
		e.Message = fmt.Sprintf("%s answered with HTTP %d", address, status)
	case mismatch != nil && mismatch.Field != "":
		e.Message = fmt.Sprintf("the answer's field %q cannot be decoded as %s", mismatch.Field, mismatch.Type)
	default:
		e.Message = fmt.Sprintf("the answer is not %s's; check %s", cmp.Or(a.Name, "the API"), address)
	}
	return e
}

// result returns the JSON of a response's result, and whether the response reports success.
func (a API) result(response sdk.Response) (data []byte, succeeded bool) {
	data, succeeded = response.Body, response.Status/100 == 2
	var fields map[string]json.RawMessage
	if a.OKField != "" || a.ResultField != "" {
		_ = json.Unmarshal(data, &fields) // a body that is not an object has neither field
	}
	if a.OKField != "" {
		succeeded = string(fields[a.OKField]) == "true"
	}
	if a.ResultField != "" {
		data = fields[a.ResultField]
	}
	return data, succeeded
}

// PermanentStatus reports whether an HTTP status means that a retry cannot help: any 4xx except 408 and 429.
func PermanentStatus(status int) bool { return status/100 == 4 && status != 408 && status != 429 }

// Error is a response that was not a success. Return it from a handler, wrapped
// or not, and the host retries as its fields say.
type Error struct {
	// Status is the response's HTTP status.
	Status int
	// Body is the response's body.
	Body []byte
	// Code is the platform's own error code, if API.ReadError set one.
	Code string
	// Message is the error's text, for the operator.
	Message string
	// RetryAfter is the least delay before a retry. It starts as the Retry-After header.
	RetryAfter time.Duration
	// Permanent says that a retry cannot help. It starts as PermanentStatus of Status.
	Permanent bool
	// Uncertain says that the request may have taken effect. It overrides RetryAfter and Permanent.
	Uncertain bool
	// Unauthorized says that the platform does not accept the credential, for one that reports this without HTTP 401.
	Unauthorized bool
}

// Error returns Message.
func (e *Error) Error() string { return e.Message }

// Unwrap returns the [sdk.Error] that tells the host whether and when to retry.
func (e *Error) Unwrap() error {
	if e.Uncertain {
		return &sdk.Error{Code: sdk.CodeUncertain, Message: e.Message}
	}
	code := "failed"
	if e.Unauthorized {
		code = sdk.CodeUnauthorized
	}
	return &sdk.Error{Code: code, Message: e.Message, RetryAfterMS: e.RetryAfter.Milliseconds(), Permanent: e.Permanent}
}

// ErrorOf returns the [Error] that err is or wraps. For nil or any other error it
// returns the zero Error, so its fields can be tested without a check.
func ErrorOf(err error) Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return *e
	}
	return Error{}
}

// Ignore returns nil if err has one of the platform's codes, and otherwise err.
// Use it where a failure means that the work is already done.
func Ignore(err error, codes ...string) error {
	if code := ErrorOf(err).Code; code != "" && slices.Contains(codes, code) {
		return nil
	}
	return err
}
