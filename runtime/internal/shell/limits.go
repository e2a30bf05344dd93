package shell

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// maxPrinted is how many bytes of output end a run.
const maxPrinted = 16 << 20

// Limits bound one run. A zero field takes its default.
type Limits struct {
	// Time defaults to 2 minutes.
	Time time.Duration
	// Output is how many bytes are kept, half from each end. The default is 64 KiB.
	Output int
	// Processes counts threads too, and reaching it ends the run. The default is 256.
	// Before Linux 5.14 the kernel counts all of the account's processes against it.
	Processes int
	// Memory is the bytes that all processes use together, sampled ten times a
	// second. The kernel also limits each process to twice this. The default is 1 GiB.
	Memory int64
	// FileSize is the bytes in any one file. The default is 1 GiB.
	FileSize int64
	// Temp is the bytes in each of /tmp and /dev/shm. The default is 256 MiB.
	Temp int64
	// Connections to the proxy beyond this many wait their turn. The default is 64.
	Connections int
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Time:        cmp.Or(l.Time, 2*time.Minute),
		Output:      cmp.Or(l.Output, 64<<10),
		Processes:   cmp.Or(l.Processes, 256),
		Memory:      cmp.Or(l.Memory, 1<<30),
		FileSize:    cmp.Or(l.FileSize, 1<<30),
		Temp:        cmp.Or(l.Temp, 256<<20),
		Connections: cmp.Or(l.Connections, 64),
	}
}

// Enforcement describes the mounts and limits of every run, for use in a tool's result.
type Enforcement struct {
	Sandbox      string       `json:"sandbox"`
	Mounts       []FixedMount `json:"mounts"`
	Seconds      float64      `json:"max_seconds"`
	OutputBytes  int          `json:"kept_output_bytes"`
	PrintedBytes int64        `json:"max_output_bytes"`
	Processes    int          `json:"max_processes"`
	MemoryBytes  int64        `json:"max_memory_bytes"`
	FileBytes    int64        `json:"max_file_bytes"`
	TempBytes    int64        `json:"max_tmp_bytes"`
	Connections  int          `json:"max_connections"`
}

// FixedMount is a path that every run sees. A private one starts empty and ends with the run.
type FixedMount struct {
	At       string `json:"at"`
	Writable bool   `json:"writable"`
	Private  bool   `json:"private,omitempty"`
}

// Enforcement returns the fixed mounts and the limits.
func (s *Shell) Enforcement() Enforcement {
	mounts := []FixedMount{{At: workspacePath, Writable: true}}
	for _, at := range systemPaths() {
		mounts = append(mounts, FixedMount{At: at})
	}
	for _, at := range tempPaths {
		mounts = append(mounts, FixedMount{At: at, Writable: true, Private: true})
	}
	l := s.limits
	return Enforcement{
		Sandbox: "bubblewrap", Mounts: mounts,
		Seconds: l.Time.Seconds(), OutputBytes: l.Output, PrintedBytes: maxPrinted, Processes: l.Processes,
		MemoryBytes: l.Memory, FileBytes: l.FileSize, TempBytes: l.Temp, Connections: l.Connections,
	}
}

// limitError is the cause with which a limit cancels its run.
type limitError string

func (e limitError) Error() string { return string(e) }

func limitReached(name string, limit any) limitError {
	return limitError(fmt.Sprintf("it reached the %s limit of %v", name, limit))
}

// FormatSize writes a limit in the largest unit that divides it.
func FormatSize(bytes int64) string {
	for i, unit := range []string{"GiB", "MiB", "KiB"} {
		if one := int64(1) << (30 - 10*i); bytes > 0 && bytes%one == 0 {
			return fmt.Sprintf("%d %s", bytes/one, unit)
		}
	}
	return fmt.Sprintf("%d bytes", bytes)
}

// output keeps both ends of what a command prints, as the last lines often hold the error.
type output struct {
	limits     Limits
	stop       func(error)
	head, tail []byte
	total      int64
}

func (o *output) Write(p []byte) (int, error) {
	if o.total += int64(len(p)); o.total > maxPrinted {
		o.stop(limitReached("output", FormatSize(maxPrinted)))
	}
	half := o.limits.Output / 2
	n := min(len(p), o.limits.Output-half-len(o.head))
	o.head = append(o.head, p[:n]...)
	o.tail = append(o.tail, p[n:]...)
	o.tail = o.tail[max(0, len(o.tail)-half):]
	return len(p), nil
}

func (o *output) text() (text string, truncated bool) {
	gap := ""
	if missing := o.total - int64(len(o.head)+len(o.tail)); missing > 0 {
		gap = fmt.Sprintf("\n[%d bytes left out]\n", missing)
	}
	text = strings.ToValidUTF8(string(o.head)+gap+string(o.tail), "?")
	return strings.ReplaceAll(text, "\x00", "?"), gap != ""
}
