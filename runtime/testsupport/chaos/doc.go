// Package chaos is only tests. They run real host processes on one database,
// break things while messages flow in and out, and check the recorded history.
// `go test` runs a short form, and `just chaos` the whole.
package chaos
