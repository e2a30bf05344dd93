// Package isolation holds one test: people talk to a whole host while connections, operators, routes, clients and
// senders are deleted, made again, renamed and revoked, and nothing that is meant for one person reaches another.
//
// Every text is a mark that lists who may see it (marks_test.go). The test plays the engine, and searches each prompt,
// page, event and chat for marks. Run it with -args -seeds N to try more histories.
package isolation
