package sandbox

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"syscall"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

const (
	maxCompiles      = 2 // at once, in one engine
	maxCompileTime   = 3 * time.Minute
	maxCompileMemory = 2 << 30

	// The child prints childStarted once it has read its job, and then the reason if it refuses the module.
	childStarted = "compiling\n"
	exitFailed   = 1
	exitCrashed  = 2 // Go's exit code for a panic
	exitInvalid  = 10
)

// compiler fills cache entries, in a child process if it has a command.
type compiler struct {
	command   []string
	running   semaphore
	maxTime   time.Duration
	maxMemory int64
}

func newCompiler(command []string) compiler {
	return compiler{command: command, running: make(semaphore, maxCompiles), maxTime: maxCompileTime, maxMemory: maxCompileMemory}
}

// job is what a child reads from its standard input.
type job struct {
	Wasm      []byte
	Entry     string
	MaxTime   time.Duration
	MaxMemory int64
}

func tooSlow(limit time.Duration) error {
	return invalid("the module is too costly to compile: it takes more than %v", limit)
}

func (c *compiler) compile(ctx context.Context, wasm []byte, entry string) error {
	if err := c.running.acquire(ctx, time.Now().Add(2*maxCompileTime), "compiler"); err != nil {
		return err
	}
	defer c.running.release()

	timeoutCtx, cancel := context.WithTimeout(ctx, c.maxTime)
	defer cancel()
	var err error
	if len(c.command) == 0 {
		err = compileInto(timeoutCtx, entry, wasm)
	} else {
		err = c.runChild(timeoutCtx, job{Wasm: wasm, Entry: entry, MaxTime: c.maxTime, MaxMemory: c.maxMemory})
	}
	if err != nil && ctx.Err() == nil && timeoutCtx.Err() != nil {
		return tooSlow(c.maxTime)
	}
	return err
}

func (c *compiler) runChild(ctx context.Context, j job) error {
	var stdin, stdout, stderr bytes.Buffer
	if err := gob.NewEncoder(&stdin).Encode(j); err != nil {
		return err
	}
	child := exec.CommandContext(ctx, c.command[0], c.command[1:]...)
	child.Env = []string{} // the host's environment holds its keys
	child.Stdin, child.Stdout, child.Stderr = &stdin, &stdout, &stderr
	child.WaitDelay = 10 * time.Second
	err := child.Run()

	reason, started := strings.CutPrefix(stdout.String(), childStarted)
	code := child.ProcessState.ExitCode()
	switch {
	case started && err == nil:
		return nil
	case started && code == exitInvalid:
		return invalid("%s", printable(reason, 400))
	case started && code == exitCrashed:
		return invalid("the module cannot be compiled: it crashed the compiler")
	case err == nil:
		return fmt.Errorf("the command %q is not the module compiler", c.command)
	default:
		return fmt.Errorf("run the module compiler: %w: %s", err, printable(stderr.String(), 400))
	}
}

// CompileChild is the main function of the process that Config.CompileCommand starts. It reads its
// job from standard input, and exits instead of returning. The process has no environment, and must
// print nothing before calling this.
func CompileChild() {
	err := serveJob()
	var refusal *InvalidError
	switch {
	case err == nil:
		os.Exit(0)
	case errors.As(err, &refusal):
		fmt.Print(refusal)
		os.Exit(exitInvalid)
	default:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(exitFailed)
	}
}

// serveJob compiles one module. It enforces the time and memory limits itself, so that they hold
// even if the host has died. An rlimit would not do, since macOS ignores those on memory.
func serveJob() error {
	var j job
	if err := gob.NewDecoder(os.Stdin).Decode(&j); err != nil {
		return fmt.Errorf("read the job, which only the host sends: %w", err)
	}
	fmt.Print(childStarted)
	debug.SetMemoryLimit(j.MaxMemory / 4 * 3) // collect garbage before it counts against the limit

	done := make(chan error, 1)
	go func() { done <- compileInto(context.Background(), j.Entry, j.Wasm) }() // ends with the process
	timeout, tick := time.After(j.MaxTime), time.Tick(5*time.Millisecond)
	for {
		select {
		case err := <-done:
			return err
		case <-timeout:
			return tooSlow(j.MaxTime)
		case <-tick:
			if memoryInUse() > j.MaxMemory {
				return invalid("the module is too costly to compile: it takes more than %s of memory", formatBytes(j.MaxMemory))
			}
		}
	}
}

func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

var (
	errNotCompiled = errors.New("the module is not in the cache")
	errCacheDir    = errors.New("open the cache of compiled modules")
)

func runtimeConfig() wazero.RuntimeConfig {
	return wazero.NewRuntimeConfigCompiler().WithCoreFeatures(api.CoreFeaturesV2).WithDebugInfoEnabled(false)
}

// withoutCompiling returns a context in which wazero validates a module and looks in its cache, but
// fails with errNotCompiled instead of compiling. It works because wazero's compile workers, when
// there are several, stop at a cancelled context.
func withoutCompiling() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(errNotCompiled)
	return experimental.WithCompilationWorkers(ctx, 2)
}

// loadCompiled reads machine code from a cache entry, and never compiles.
func loadCompiled(entry string, metered []byte) (*compiled, error) {
	return compileCached(withoutCompiling(), entry, metered)
}

func compileCached(ctx context.Context, entry string, metered []byte) (*compiled, error) {
	cache, err := wazero.NewCompilationCacheWithDir(entry)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCacheDir, err)
	}
	code := &compiled{cache: cache, runtime: wazero.NewRuntimeWithConfig(ctx, runtimeConfig().WithCompilationCache(cache))}
	if code.module, err = code.runtime.CompileModule(ctx, metered); err != nil {
		code.close()
		return nil, err
	}
	return code, nil
}

// rewrite returns the module as it is compiled, and the data that was taken out of it.
func rewrite(wasm []byte) (metered *meter.Module, data []meter.Segment, err error) {
	if metered, err = meter.Rewrite(wasm); err == nil {
		metered.Wasm, data, err = meter.SplitData(metered.Wasm)
	}
	if err != nil {
		return nil, nil, invalid("%v", err)
	}
	return metered, data, nil
}

// compileInto validates a module as uploaded, then meters and compiles it into a cache entry.
func compileInto(ctx context.Context, entry string, wasm []byte) (err error) {
	defer func() {
		// wazero's validator indexes past the end of some malformed bodies.
		if recover() != nil {
			err = invalid("the module is not valid WebAssembly: it crashed the compiler")
		}
	}()
	validator := wazero.NewRuntimeWithConfig(ctx, runtimeConfig())
	defer validator.Close(ctx)
	if _, err := validator.CompileModule(withoutCompiling(), wasm); err != nil && !errors.Is(err, errNotCompiled) {
		return invalid("the module is not valid WebAssembly: %s", printable(err.Error(), 300))
	}
	metered, _, err := rewrite(wasm)
	if err != nil {
		return err
	}
	// Use at least two workers, since a single one ignores the context.
	ctx = experimental.WithCompilationWorkers(ctx, min(max(runtime.GOMAXPROCS(0), 2), 4))
	code, err := compileCached(ctx, entry, metered.Wasm)
	var errno syscall.Errno
	switch {
	case err == nil:
		code.close()
		return nil
	case ctx.Err() != nil || errors.Is(err, errCacheDir) || errors.As(err, &errno):
		return fmt.Errorf("compile the module: %w", err)
	default:
		return invalid("the module cannot be compiled: %s", printable(err.Error(), 300))
	}
}

// compiled is a module's machine code, in a runtime of its own so that modules
// cannot import each other.
type compiled struct {
	cache   wazero.CompilationCache
	runtime wazero.Runtime
	module  wazero.CompiledModule
}

func (c *compiled) close() {
	// Neither holds anything whose closing can fail.
	_ = c.runtime.Close(context.Background())
	_ = c.cache.Close(context.Background())
}
