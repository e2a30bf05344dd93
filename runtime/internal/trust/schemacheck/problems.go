package schemacheck

import (
	"math"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// The limits of an error's text, in bytes.
const (
	maxText   = 1500
	maxReason = 200
	maxPath   = 400
)

// Invalid says why a value does not fit. It holds the first few problems.
type Invalid struct{ problems []problem }

// problem is a reason, or else a list of choices that all failed. Its path starts at the value that was being checked.
type problem struct {
	path    *step
	depth   int
	reason  jsonschema.ErrorKind
	choices [][]problem
}

type step struct {
	key  string
	next *step
}

func (s *step) keys() (keys []string) {
	for ; s != nil; s = s.next {
		keys = append(keys, s.key)
	}
	return keys
}

// likeliest returns the problems of the choice that a value was probably meant to be: the one that it followed
// furthest. If no choice stands out, it returns one problem that lists them.
func likeliest(failed [][]problem) []problem {
	var best [][]problem
	furthest := math.MinInt
	for _, problems := range failed {
		if reach := reach(problems); reach > furthest {
			best, furthest = [][]problem{problems}, reach
		} else if reach == furthest && len(best) < maxProblems {
			best = append(best, problems)
		}
	}
	if len(best) == 1 || furthest > 1 {
		return slices.MinFunc(best, func(a, b []problem) int { return len(a) - len(b) })
	}
	return []problem{{choices: best}}
}

// reach is the depth of the deepest problem. It is negative if the value's type, or a tag such as "op", names another choice.
func reach(problems []problem) (deepest int) {
	for _, p := range problems {
		switch p.reason.(type) {
		case *kind.Type:
			if p.depth == 0 {
				return -2
			}
		case *kind.Const, *kind.Enum:
			if p.depth == 1 {
				return -1
			}
		}
		deepest = max(deepest, p.depth)
	}
	return deepest
}

// Error gives a line to each problem. It may quote the value.
func (e *Invalid) Error() string {
	var text strings.Builder
	writeProblems(&text, e.problems, nil, "")
	if text.Len() > maxText {
		return strings.ToValidUTF8(text.String()[:maxText], "") + "…"
	}
	return strings.TrimSuffix(text.String(), "\n")
}

var english = message.NewPrinter(language.English)

func writeProblems(text *strings.Builder, problems []problem, within []string, indent string) {
	for _, p := range problems {
		if text.Len() > maxText {
			return
		}
		keys := p.path.keys()
		text.WriteString(indent + "- ")
		// The problems of a choice are already under their place.
		if path := slices.Concat(within, keys); indent == "" || len(keys) > 0 {
			text.WriteString("at '" + shorten("/"+strings.Join(path, "/"), maxPath) + "': ")
		}
		if p.choices == nil {
			text.WriteString(shorten(p.reason.LocalizedString(english), maxReason) + "\n")
			continue
		}
		text.WriteString("fits none of its choices\n")
		for i, choice := range p.choices {
			if i > 0 && text.Len() <= maxText {
				text.WriteString(indent + "  or\n")
			}
			writeProblems(text, choice, slices.Concat(within, keys), indent+"  ")
		}
	}
}

// shorten cuts the middle out of a long text. The end of a path or of a reason is what matters most.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit/2]+"…"+text[len(text)-limit/2:], "")
}

// Cause is one keyword that a part of the value breaks.
type Cause struct {
	Path   []string
	Reason jsonschema.ErrorKind
	// InChoice says that the keyword belongs to one of several choices, any of which would do.
	InChoice bool
}

// Causes lists the problems, with those of failed choices in their place, up to a limit.
func (e *Invalid) Causes() []Cause { return appendCauses(nil, e.problems, nil, false) }

func appendCauses(causes []Cause, problems []problem, within []string, inChoice bool) []Cause {
	for i := 0; i < len(problems) && len(causes) < maxProblems*maxProblems; i++ {
		path := slices.Concat(within, problems[i].path.keys())
		if problems[i].choices == nil {
			causes = append(causes, Cause{path, problems[i].reason, inChoice})
		}
		for _, choice := range problems[i].choices {
			causes = appendCauses(causes, choice, path, true)
		}
	}
	return causes
}

// ContainsCount is the reason for "contains". The library's own lists every item that matched.
type ContainsCount struct {
	Found int
	// Bound is "at least" or "at most".
	Bound string
	Want  int
}

func (*ContainsCount) KeywordPath() []string { return []string{"contains"} }

func (k *ContainsCount) LocalizedString(p *message.Printer) string {
	return p.Sprintf("%d items fit 'contains', want %s %d", k.Found, k.Bound, k.Want)
}
