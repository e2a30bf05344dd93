package browsertest

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

//go:embed page.js
var pageScript string

// await calls a function of page.js until accept is true for its result. With a nil accept, any result but null will do.
func await[T any](b *Browser, accept func(T) bool, function string, args ...string) T {
	b.t.Helper()
	encoded, _ := json.Marshal(append([]string{}, args...)) // Strings always encode.
	call := chromedp.Evaluate[*T](fmt.Sprintf("%s.%s(...%s)", pageScript, function, encoded), chromedp.EvalAwaitPromise)
	var value *T
	var err error
	defer func() {
		if err != nil {
			b.t.Logf("the last attempt: %v", err)
		}
	}()
	testenv.Eventually(b.t, fmt.Sprintf("the page has the wanted %s for %q", function, args), func() bool {
		// A call fails during a navigation.
		value, err = run(b, call)
		return err == nil && value != nil && (accept == nil || accept(*value))
	})
	return *value
}

// Open goes to a path of the host.
func (b *Browser) Open(path string) {
	b.t.Helper()
	b.Visit(b.base + path)
}

// SignIn signs in by keyboard, and waits for the home page.
func (b *Browser) SignIn(name, password string) {
	b.t.Helper()
	b.SignInAt("/", name, password)
}

// SignInAt is SignIn for another page.
func (b *Browser) SignInAt(path, name, password string) {
	b.t.Helper()
	b.Open("/sign-in?next=" + url.QueryEscape(path))
	b.Fill("Name", name)
	b.Press(kb.Tab + password + kb.Enter)
	b.See("nav", name)
}

// Click clicks the first link, button, summary or label with this text.
func (b *Browser) Click(name string) {
	b.t.Helper()
	b.ClickIn("", name)
}

// ClickIn is Click within what a CSS selector matches.
func (b *Browser) ClickIn(selector, name string) {
	b.t.Helper()
	if b.keyboard {
		b.Press(b.tabTo("focusStateOfButton", name, selector))
		return
	}
	await(b, func(point [2]float64) bool {
		b.do(chromedp.MouseClickXY(point[0], point[1]))
		// This fails only if the click has led to another page.
		missed, _ := run(b, chromedp.Evaluate[bool]("globalThis.clickMissed === true"))
		return !missed
	}, "point", name, selector)
}

// Fill replaces the text of the field with this label, as pasting does.
func (b *Browser) Fill(label, text string) {
	b.t.Helper()
	if b.keyboard {
		b.tabTo("focusStateOfField", label)
	}
	await[string](b, nil, "focus", label)
	b.do(chromedp.KeyEvent(kb.Backspace), command(input.InsertText, input.InsertTextParams{Text: text}))
}

// Press types keys wherever the focus is. Package kb names the special ones.
func (b *Browser) Press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// Choose picks an option of the list with this label.
func (b *Browser) Choose(label, option string) {
	b.t.Helper()
	if b.keyboard {
		b.tabTo("focusStateOfField", label)
		b.Press(option)
		return
	}
	await[bool](b, nil, "choose", label, option)
}

// Upload gives a file to the field with this label.
func (b *Browser) Upload(label, path string) {
	b.t.Helper()
	id := await[string](b, nil, "focus", label)
	b.do(chromedp.SetUploadFiles(chromedp.ID(id), []string{path}))
}

// Value returns what the field with this label holds.
func (b *Browser) Value(label string) string {
	b.t.Helper()
	return await[string](b, nil, "value", label)
}

// See waits until the visible text of what a CSS selector matches has each of the texts, and returns it all.
func (b *Browser) See(selector string, texts ...string) (seen string) {
	b.t.Helper()
	for _, text := range texts {
		seen = await(b, func(all string) bool { return strings.Contains(all, text) }, "text", selector, text)
	}
	return seen
}

// SeeNo waits until the visible text of what a CSS selector matches lacks the text.
// That is also true of a page that has not loaded its data yet, so call See first.
func (b *Browser) SeeNo(selector, text string) {
	b.t.Helper()
	await(b, func(all string) bool { return !testenv.Mentions(all, text) }, "text", selector, "no "+text)
}

// SeeError waits until the field with this label has an error with the text beside it.
func (b *Browser) SeeError(label, text string) {
	b.t.Helper()
	await(b, func(message string) bool { return strings.Contains(message, text) }, "error", label, text)
}

// UseKeyboard stops using the mouse. Click, Fill and Choose then reach their
// element with the Tab key, and fail the test if it does not show that it has the focus.
func (b *Browser) UseKeyboard() { b.keyboard = true }

// focusState says where an element is relative to the focus.
type focusState struct {
	Focused, BeforeFocus, Outlined bool
	// Key is the one that presses the element.
	Key string
}

// tabTo moves the focus to the element that a function of page.js finds, and returns the key that presses it.
func (b *Browser) tabTo(function string, args ...string) string {
	b.t.Helper()
	final := await(b, func(state focusState) bool {
		if state.BeforeFocus {
			b.do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(chromedp.ModifierShift)))
		} else if !state.Focused {
			b.Press(kb.Tab)
		}
		return state.Focused
	}, function, args...)
	if !final.Outlined {
		b.t.Errorf("%q does not show that it has the focus", args[0])
	}
	return final.Key
}

// Visit goes to a full URL, such as that of another loopback server.
func (b *Browser) Visit(address string) {
	b.t.Helper()
	// A page with unsaved changes, or a save on its way, has the browser ask first, and nobody would answer.
	// This fails only while the page is leaving by itself.
	_, _ = run(b, chromedp.Evaluate[bool](`BeforeUnloadEvent.prototype.preventDefault = () => {}, true`))
	b.do(chromedp.Navigate(address))
}

// Download clicks the link or button with this label, and returns the file that the browser then saves under the name.
func (b *Browser) Download(label, name string) string {
	b.t.Helper()
	dir := b.t.TempDir()
	b.do(chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.CallBrowser(ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
			Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir, BrowserContextID: chromedp.FromContext(ctx).BrowserContextID,
		})
		return err
	}))
	b.Click(label)
	var data []byte
	testenv.Eventually(b.t, "the browser has saved "+name, func() bool {
		data, _ = os.ReadFile(filepath.Join(dir, name)) // It is absent or empty until the download ends.
		return len(data) > 0
	})
	return string(data)
}
