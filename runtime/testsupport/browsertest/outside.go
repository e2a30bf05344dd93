package browsertest

import (
	"context"
	"os"
	"path/filepath"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Visit goes to a whole address, such as that of another loopback server.
func (b *Browser) Visit(address string) {
	b.t.Helper()
	b.do(chromedp.Navigate(address))
}

// Download clicks what has these words, and returns the file that the browser then saves under the name.
func (b *Browser) Download(words, name string) string {
	b.t.Helper()
	dir := b.t.TempDir()
	b.do(chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.CallBrowser(ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
			Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir, BrowserContextID: chromedp.FromContext(ctx).BrowserContextID,
		})
		return err
	}))
	b.Click(words)
	var data []byte
	testenv.Eventually(b.t, "the browser has saved "+name, func() bool {
		data, _ = os.ReadFile(filepath.Join(dir, name)) // It is absent or empty until it is whole.
		return len(data) > 0
	})
	return string(data)
}
