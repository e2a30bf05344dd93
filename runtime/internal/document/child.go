package document

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

type format string

const (
	formatPDF    format = "pdf"
	formatOffice format = "office"
)

// The child's exit codes. With exitRefused, its standard error has the reason.
const (
	exitFailed  = 1
	exitRefused = 10
)

// job is the first line of the child's standard input. The file follows it.
type job struct {
	Format    format
	Size      int64
	CacheDir  string
	MaxTime   time.Duration
	MaxMemory int64
}

// refusal says why a document cannot be read, in words that follow "cannot be read:".
type refusal string

func (r refusal) Error() string { return string(r) }

var (
	errDamaged     = refusal("it is damaged, or cut short")
	errMemory      = refusal("it takes too much memory to convert")
	errTooMuchText = refusal(fmt.Sprintf("it has more than %d MiB of text", maxText>>20))
)

// runChild converts a document. If that ends early, the text that was reached is returned, and says why it stops.
func (r *Reader) runChild(ctx context.Context, file File, f format) ([]byte, error) {
	header, err := json.Marshal(job{Format: f, Size: file.Size, CacheDir: r.config.CacheDir, MaxTime: r.maxTime, MaxMemory: r.maxMemory})
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, r.maxTime)
	defer cancel()
	text, complaint := &cappedBuffer{room: maxText, full: cancel}, &cappedBuffer{room: 400, full: func() {}}
	content := &watchedReader{from: io.NewSectionReader(file.Content, 0, file.Size)}
	child := exec.CommandContext(limited, r.config.Command[0], r.config.Command[1:]...)
	child.Env = []string{} // The host's environment holds its keys.
	child.Stdin, child.Stdout, child.Stderr = io.MultiReader(bytes.NewReader(append(header, '\n')), content), text, complaint
	err = child.Run()

	var reason string
	switch code := child.ProcessState.ExitCode(); {
	case ctx.Err() != nil || content.err != nil:
		return nil, errors.Join(ctx.Err(), content.err)
	case text.cut:
		reason = errTooMuchText.Error()
	case err == nil:
		return cleaned(text.data), nil
	case limited.Err() != nil:
		reason = fmt.Sprintf("it takes more than %.0f seconds to convert", r.maxTime.Seconds())
	case code == exitRefused:
		reason = string(cleaned(complaint.data))
	case code == exitFailed || child.ProcessState == nil:
		return nil, fmt.Errorf("run the document converter: %w: %q", err, complaint.data)
	default:
		reason = "it crashed the converter"
	}
	if len(bytes.TrimSpace(text.data)) == 0 {
		return nil, fault.New(fault.Invalid, codeUnreadable, "%q cannot be read: %s", file.Name, reason)
	}
	return fmt.Appendf(cleaned(text.data), "\n[The rest of this file cannot be read: %s.]\n", reason), nil
}

// cleaned makes any bytes into what Plain accepts.
func cleaned(text []byte) []byte {
	return bytes.ReplaceAll(bytes.ToValidUTF8(text, nil), []byte{0}, nil)
}

// cappedBuffer keeps the start of what is written to it.
type cappedBuffer struct {
	data []byte
	room int
	cut  bool
	full func()
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	kept := min(len(p), b.room-len(b.data))
	if b.data = append(b.data, p[:kept]...); kept < len(p) {
		b.cut = true
		b.full()
	}
	return len(p), nil
}

// watchedReader remembers a failure of the file's storage, which the child would take for a damaged file.
type watchedReader struct {
	from io.Reader
	err  error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

// Child is the main function of the process that Config.Command starts. It exits instead of returning.
func Child() {
	err := serveJob()
	if err == nil {
		os.Exit(0)
	}
	fmt.Fprint(os.Stderr, err)
	if _, refused := errors.AsType[refusal](err); refused {
		os.Exit(exitRefused)
	}
	os.Exit(exitFailed)
}

func serveJob() error {
	input := bufio.NewReader(os.Stdin)
	header, err := input.ReadBytes('\n')
	if err != nil {
		return err
	}
	var j job
	if err := json.Unmarshal(header, &j); err != nil {
		return fmt.Errorf("read the job, which only the host sends: %w", err)
	}
	// The host ends a child that takes too long. This ends one whose host has died.
	seconds := uint64(2*j.MaxTime/time.Second) + 1
	if err := syscall.Setrlimit(syscall.RLIMIT_CPU, &syscall.Rlimit{Cur: seconds, Max: seconds}); err != nil && !errors.Is(err, syscall.EPERM) {
		return err
	}
	debug.SetMemoryLimit(j.MaxMemory / 4 * 3) // Garbage is collected before it counts against the limit.
	data := make([]byte, j.Size)
	if _, err := io.ReadFull(input, data); err != nil {
		return errDamaged
	}

	done := make(chan error, 1)
	go func() { done <- convert(j, data) }() // It ends with the process.
	for tick := time.Tick(5 * time.Millisecond); ; {
		select {
		case err := <-done:
			return err
		case <-tick:
			if memoryInUse() > j.MaxMemory {
				return errMemory
			}
		}
	}
}

func convert(j job, data []byte) error {
	out := bufio.NewWriter(os.Stdout)
	defer out.Flush()
	if j.Format == formatPDF {
		return pdfText(out, data, j)
	}
	return officeText(out, data)
}

func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
