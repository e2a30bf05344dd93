package browsertest

import (
	"context"
	"os"
	"path/filepath"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

type screen struct {
	name          string
	width, height int64
}

var wide, phone = screen{"wide", 1280, 800}, screen{"phone", 390, 844}

// OnPhone runs steps in a window as narrow as a phone's.
func (b *Browser) OnPhone(steps func()) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(phone.width, phone.height))
	steps()
	b.do(chromedp.EmulateViewport(wide.width, wide.height))
}

// Check fails the test if the page, wide or on a phone, scrolls sideways, overflows a card, has a
// field with no label, or has a duplicate id. With BULKHEAD_SCREENSHOTS set, it saves both widths in both colour schemes.
func (b *Browser) Check(name string) {
	b.t.Helper()
	for _, s := range []screen{phone, wide} {
		b.do(chromedp.EmulateViewport(s.width, s.height))
		for _, problem := range await[[]string](b, nil, "layoutProblems") {
			b.t.Errorf("%s, %s: %s", name, s.name, problem)
		}
		if dir := os.Getenv("BULKHEAD_SCREENSHOTS"); dir != "" {
			b.Eval("scrollTo(0, 0)")
			for _, scheme := range []string{"dark", "light"} {
				b.do(setColorScheme(scheme), screenshot(filepath.Join(dir, name+"-"+s.name+"-"+scheme+".png")))
			}
		}
	}
}

// Audit is Check, and also fails on any serious or critical finding of axe-core. axe is that library's source.
func (b *Browser) Audit(name, axe string) {
	b.t.Helper()
	// A form's buttons are dimmed while it loads.
	testenv.Eventually(b.t, name+" has loaded", func() bool { return b.Eval(`document.querySelector('form[aria-busy="true"]')`) == "null" })
	b.Check(name)
	if _, err := run(b, chromedp.Evaluate[bool](axe+"\n;true")); err != nil {
		b.t.Fatal(err)
	}
	// The scheme changes only colours, so the dark one needs only the rules about them.
	passes := [][2]string{{"dark", `runOnly: ["color-contrast", "link-in-text-block"]`}, {"light", ""}}
	for _, s := range []screen{phone, wide} {
		for _, pass := range passes {
			b.do(chromedp.EmulateViewport(s.width, s.height), setColorScheme(pass[0]))
			found := b.Eval(`axe.run({resultTypes: ["violations"], preload: false, ` + pass[1] + `}).then(({violations}) => violations
				.filter(({impact}) => impact === "serious" || impact === "critical")
				.flatMap(({id, nodes}) => nodes.map((node) => id + " at " + node.target + ": " + node.failureSummary)).join("\n"))`)
			if found != "" {
				b.t.Errorf("%s, %s, %s: %.2000s", name, s.name, pass[0], found)
			}
		}
	}
}

func setColorScheme(scheme string) chromedp.Action[chromedp.Void] {
	return command(emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
}

func screenshot(path string) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		const lossless = 100
		picture, err := chromedp.FullScreenshot(lossless)(ctx, target)
		if err != nil {
			return err
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return os.WriteFile(path, picture, 0o644)
	})
}
