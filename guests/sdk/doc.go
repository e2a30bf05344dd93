// Package sdk is for writing a connector in Go. A connector is a main package
// that registers its handlers when the module is initialised:
//
//	func init() { sdk.Register(sdk.Connector{Webhook: receive}) }
//
//	func main() {}
//
//	func receive(c *sdk.Call, r sdk.WebhookRequest) error {
//		c.Emit(sdk.Message{ConversationID: "default", SenderID: "webhook", Text: string(r.Body)})
//		return nil
//	}
//
// Start with [Connector], which lists the handlers, and [Call], which lists
// what a handler can do. Package jsonapi calls a platform's JSON API, and
// package markdown formats and splits outgoing text.
//
// # The sandbox
//
// A connector opens no socket and sees no secret. Its manifest, connector.json,
// declares the endpoints that it may reach and where each secret goes. A
// [Request] names one of those endpoints, and the host adds the credentials.
//
// Each handler call is one transaction: its effects happen only if it returns
// nil. The host runs several instances of the module and may drop one between
// any two calls, so variables are only a cache. Keep what must last in [State].
// Goroutines and Go's own timers do not run between calls.
//
// # The standard library
//
// In a handler, net/http sends through the host, which matches each URL to an
// endpoint and replaces a placeholder token with the real one. So a vendor's SDK
// works. log/slog, and whatever a connector prints, goes to its connection's log.
// time.LoadLocation knows every zone. `bulkhead connector build` and package
// connectortest link these; a plain `go build` does not.
//
// # Attempts
//
// An attempt is one run of a connection. It starts with the Open handler, and
// ends when its socket closes or when Open, Fetched, Socket, Stream or Timer
// returns an error. The host then drops the attempt's socket, streams, fetches,
// timers and volatile state, and calls Open again after a backoff.
//
// # Errors
//
// By default the host retries a send or an attempt that fails. Return
// [Permanent] to prevent that, [RetryAfter] to set the delay, and [Uncertain]
// when a send may have taken effect. These keep their meaning when they are
// wrapped with %w. Only operators see an error's text, except that of [Invalid].
package sdk
