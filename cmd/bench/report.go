package main

import (
	"cmp"
	"fmt"
	"html"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
)

// goal says how a row's ratio is computed, and whether the target is a minimum or a maximum.
type goal int

const (
	none      goal = iota // the row is for comparison only
	timesLess             // theirs/ours must be at least the target
	atLeast               // ours/theirs must be at least the target
	atMost                // ours/theirs, or ours if there is no other side, must be at most the target
)

type row struct {
	name, unit   string
	ours, theirs sample
	against      string
	goal         goal
	target       float64
}

func (r row) ratio() float64 {
	switch {
	case r.theirs == nil:
		return r.ours.median()
	case r.goal == timesLess || r.goal == none:
		return r.theirs.median() / r.ours.median()
	default:
		return r.ours.median() / r.theirs.median()
	}
}

// margin is 1 when the row exactly meets its target, and more when it does better.
func (r row) margin() float64 {
	if r.goal == atMost {
		return r.target / r.ratio()
	}
	return r.ratio() / r.target
}

func (r row) verdict() string {
	if r.margin() >= 1 {
		return "met"
	}
	return "short"
}

func number(value float64) string {
	switch {
	case value >= 100:
		return fmt.Sprintf("%.0f", value)
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	default:
		return fmt.Sprintf("%.2f", value)
	}
}

func (s sample) format(unit string) string {
	if len(s) == 1 {
		return number(s[0]) + " " + unit
	}
	return fmt.Sprintf("%s %s (%s–%s)", number(s.median()), unit, number(slices.Min(s)), number(slices.Max(s)))
}

func (r row) cells() []string {
	theirs, ratio, unit := "", "", " "+r.unit
	if r.theirs != nil {
		theirs, ratio, unit = r.against+": "+r.theirs.format(r.unit), number(r.ratio())+"×", "×"
	}
	cells := []string{r.name, r.ours.format(r.unit), theirs, ratio}
	if r.goal == none {
		return cells
	}
	target := map[goal]string{timesLess: "%g%s less", atLeast: "at least %g%s", atMost: "at most %g%s"}[r.goal]
	return append(cells, fmt.Sprintf(target, r.target, unit), r.verdict())
}

func table(rows []row) string {
	var withTarget, others string
	for _, r := range rows {
		if line := "| " + strings.Join(r.cells(), " | ") + " |\n"; r.goal == none {
			others += line
		} else {
			withTarget += line
		}
	}
	text := "| Row | Bulkhead | Against | Ratio | Target | Result |\n| --- | --- | --- | --- | --- | --- |\n" + withTarget
	if others != "" {
		text += "\n| Without a target | Bulkhead | Against | Ratio |\n| --- | --- | --- | --- |\n" + others
	}
	return text
}

func machine() string {
	return fmt.Sprintf("Measured on %d cores (%s) with %.0f GiB of memory, Linux and %s.\nThe load average was %s over the last 15 minutes.", runtime.NumCPU(),
		cmp.Or(procField("/proc/cpuinfo", "model name"), runtime.GOARCH), procKiB("/proc/meminfo", "MemTotal")/(1<<20), runtime.Version(),
		strings.Fields(string(must(os.ReadFile("/proc/loadavg"))))[2])
}

func rewritePage(path, text string) {
	const opening, closing = "<!-- table -->\n", "<!-- end of table -->\n"
	before, rest, opened := strings.Cut(string(must(os.ReadFile(path))), opening)
	_, after, closed := strings.Cut(rest, closing)
	expect(opened && closed, "%s lacks the lines %q and %q", path, opening, closing)
	check(os.WriteFile(path, []byte(before+opening+text+closing+after), 0o644))
}

// chart draws each row's margin as a bar that starts at the target, on a logarithmic scale.
func chart(rows []row) string {
	const width, top, step, targetX, perDoubling = 900, 44, 26, 560.0, 50.0
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.goal == none })
	height := top + step*len(rows) + 10
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" role="img">
<title>How far each result is from its target</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, width, height)
	for i, label := range []string{"¼", "½", "target", "2×", "4×", "8×", "16×"} {
		x := targetX + perDoubling*float64(i-2)
		fmt.Fprintf(&svg, `<path d="M%g 32V%d" stroke="#ddd"/><text x="%g" y="24" text-anchor="middle">%s</text>`+"\n", x, height-8, x, label)
	}
	for i, r := range rows {
		y, length := top+step*i, perDoubling*min(max(math.Log2(r.margin()), -2), 4)
		colour := map[string]string{"met": "#1a7f5a", "short": "#c2410c"}[r.verdict()]
		fmt.Fprintf(&svg, `<text x="10" y="%d">%s</text><rect x="%.1f" y="%d" width="%.1f" height="16" fill="%s"/>`,
			y+13, html.EscapeString(r.name), targetX+min(length, 0), y, max(math.Abs(length), 1), colour)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s×, %s</text>`+"\n", targetX+max(length, 0)+6, y+13, number(r.margin()), r.verdict())
	}
	return svg.String() + "</svg>\n"
}
