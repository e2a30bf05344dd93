package browsertest

import (
	"context"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// shared is the test binary's Chromium, started when a test first needs it.
var shared struct {
	once sync.Once
	ctx  context.Context
	err  error
	stop func()
}

// Close stops Chromium if a test has started it, and removes its profile. TestMain calls it after the tests.
func Close() {
	if shared.stop != nil {
		shared.stop()
	}
}

func chromium(t testing.TB) context.Context {
	t.Helper()
	// The whole browser draws a window's toolbars for each tab, which costs more than most tests do.
	path, err := exec.LookPath("chromium-headless-shell")
	if err != nil {
		path = testenv.Program(t, "chromium")
	}
	shared.once.Do(func() {
		options := append(chromedp.DefaultExecAllocatorOptions[:],
			chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(testenv.Timeout),
			chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
			chromedp.Flag("no-sandbox", os.Getuid() == 0), chromedp.Flag("no-proxy-server", true), chromedp.Flag("lang", "en-US"),
			// No name resolves, so the browser reaches nothing but loopback.
			chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		)
		// The allocator makes a fresh profile.
		allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
		ctx, cancel := chromedp.NewContext(allocator)
		shared.ctx, shared.err = ctx, chromedp.Do(ctx)
		shared.stop = func() {
			cancel()
			release()
		}
	})
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.ctx
}
