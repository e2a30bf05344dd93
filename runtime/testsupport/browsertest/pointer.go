package browsertest

import "github.com/chromedp/chromedp"

// Point scrolls to the first button with this text within what a CSS selector matches, and returns its place in the window.
func (b *Browser) Point(selector, name string) [2]float64 {
	b.t.Helper()
	return await[[2]float64](b, nil, "paintedPoint", name, selector)
}

// Boxes returns where the window shows each element that a CSS selector matches, as "x,y,height".
func (b *Browser) Boxes(selector string) []string {
	b.t.Helper()
	return await[[]string](b, nil, "boxes", selector)
}

// ClickAt clicks a place in the window, whatever is there. A count of 2 makes it the second click of a double click.
func (b *Browser) ClickAt(point [2]float64, count int) {
	b.t.Helper()
	b.do(chromedp.MouseClickXY(point[0], point[1], chromedp.ClickCount(count)))
}
