package browsertest

import (
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// UseKeyboard puts the mouse away. Click, Fill and Choose then reach their
// element with the Tab key, and fail the test if it does not show that it has the focus.
func (b *Browser) UseKeyboard() { b.keyboard = true }

// bearing is where an element is from the focus.
type bearing struct {
	Focused, Behind, Outlined bool
	// Key is the one that presses the element.
	Key string
}

// tabTo moves the focus to the element that a function of page.js finds, and returns the key that presses it.
func (b *Browser) tabTo(function string, args ...string) string {
	b.t.Helper()
	there := await(b, func(now bearing) bool {
		if now.Behind {
			b.do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(chromedp.ModifierShift)))
		} else if !now.Focused {
			b.Press(kb.Tab)
		}
		return now.Focused
	}, function, args...)
	if !there.Outlined {
		b.t.Errorf("%q does not show that it has the focus", args[0])
	}
	return there.Key
}
