// Package chaos has only tests. They run real host processes on one database, and
// inject faults while messages are received and sent: they kill and freeze replicas,
// and restart or stall the database. The recorded history must then show no lost,
// duplicated or reordered message, and no commit without a lease (check_test.go).
// Meanwhile the agent is asked questions (agent_test.go). Each must end in one answer
// or one notice, and a turn that has changed something must not run again.
//
// Start with chaos_test.go. `go test` runs a short form, and `just chaos` the full one.
package chaos
