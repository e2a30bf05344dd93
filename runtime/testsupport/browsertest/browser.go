// Package browsertest drives the panel in a real Chromium, the way a person
// would: it finds buttons and fields by their labels, and uses mouse and keys.
// A test fails on any console error, uncaught exception or breach of the content policy.
//
//	b := browsertest.Start(t, h.URL)
//	b.SignIn("ann", hosttest.Password)
//	b.Click("Tokens")
//	b.See("main", "No tokens yet")
//	b.Check("tokens")
//
// A package's tests share one Chromium, so its TestMain must call Close.
// With BULKHEAD_SCREENSHOTS set to a directory, Check saves screenshots there.
// The steps are in steps.go. Each polls a function of page.js, which runs in the page.
package browsertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/css"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/security"
	"github.com/chromedp/chromedp"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Browser is a tab with cookies and storage of its own. Its methods wait for the
// element that they need, and fail the test after testenv.Timeout.
type Browser struct {
	t    testing.TB
	ctx  context.Context
	base string
	// keyboard is set by UseKeyboard.
	keyboard bool

	mu sync.Mutex
	// Each status in refusals is allowed once, and each in repeated any number of times.
	refusals, repeated []int
}

// Start opens a tab until the test ends. Call it after starting the host at
// base, so that the page closes first. Without Chromium the test is skipped.
func Start(t testing.TB, base string) *Browser {
	t.Helper()
	// The tab outlives t.Context(), so that its text can be logged after a failure.
	ctx, cancel := chromedp.NewContext(chromium(t), chromedp.WithNewBrowserContext())
	b := &Browser{t: t, ctx: ctx, base: base}

	var watching sync.WaitGroup
	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			} else if b.isUnexpectedError(message) {
				t.Errorf("the browser's console has %s (%s:%d)", message, message.URL, message.Line+1)
			}
		}
	})
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := run(b, chromedp.Evaluate[string](pageScript+".report()"))
			t.Logf("the page:\n%.4000s", text)
		}
		cancel()
		watching.Wait()
	})
	b.do(chromedp.EmulateViewport(wide.width, wide.height),
		// Parallel tabs must each behave as if they had the focus.
		command(emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}),
		// These two domains send many events that no test reads.
		command(network.Disable, cdp.Empty{}), command(css.Disable, cdp.Empty{}))
	return b
}

// ExpectRefusal allows one response with this status. The browser logs it as an error, which would otherwise fail the test.
func (b *Browser) ExpectRefusal(status int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refusals = append(b.refusals, status)
}

// ExpectRefusals allows any number of responses with this status from here on. A page reads in the background, so how
// many of its requests meet the end of its sign-in, or of its record, is a matter of timing.
func (b *Browser) ExpectRefusals(status int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.repeated = append(b.repeated, status)
}

func (b *Browser) isUnexpectedError(m chromedp.ConsoleMessage) bool {
	if m.Type != chromedp.ConsoleError && !m.IsException() && m.Source != "security" {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	has := func(status int) bool {
		return m.Source == "network" && strings.Contains(m.Text, fmt.Sprint("status of ", status))
	}
	if slices.ContainsFunc(b.repeated, has) {
		return false
	}
	expected := slices.IndexFunc(b.refusals, has)
	if expected >= 0 {
		b.refusals = slices.Delete(b.refusals, expected, expected+1)
	}
	return expected < 0
}

func run[T any](b *Browser, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, testenv.Timeout)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b *Browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if _, err := run(b, chromedp.Steps(steps...)); err != nil {
		b.t.Fatal(err)
	}
}

// command is a step that sends one command of the DevTools protocol.
func command[Params, Result any](c cdp.Command[Params, Result], params Params) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, c, params)
		return err
	})
}

// TrustAnyCertificate lets this tab use a test's own TLS server.
func (b *Browser) TrustAnyCertificate() {
	b.t.Helper()
	b.do(command(security.SetIgnoreCertificateErrors, security.SetIgnoreCertificateErrorsParams{Ignore: true}))
}

// Cookies returns the cookies that the browser would send to the open page, with their flags.
func (b *Browser) Cookies() []*network.Cookie {
	b.t.Helper()
	var result network.GetCookiesResult
	b.do(chromedp.Func(func(ctx context.Context, _ *chromedp.Target) (err error) {
		result, err = chromedp.Call(ctx, network.GetCookies, network.GetCookiesParams{})
		return err
	}))
	return result.Cookies
}

// Preload runs a script in each page that opens from now on, before the page's own.
func (b *Browser) Preload(script string) {
	b.t.Helper()
	b.do(command(page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: script}))
}

// Eval returns the value of a JavaScript expression, awaited, as text.
func (b *Browser) Eval(expression string) string {
	b.t.Helper()
	value, err := run(b, chromedp.Evaluate[string]("(async () => String(await ("+expression+")))()", chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%.200s: %v", expression, err)
	}
	return value
}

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
	// Prefer the headless shell: full Chromium draws a window for each tab, which takes longer than most tests.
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
