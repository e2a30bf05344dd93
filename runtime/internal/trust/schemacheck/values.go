package schemacheck

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/big"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// The limits of a value, and of the values in a schema. Numbers are compared as exact fractions, which take as many
// digits as the exponent says.
const (
	maxDepth    = 200
	maxDigits   = 400
	maxExponent = 400
)

// LimitError says that a value cannot be checked. Its text reads as a sentence after "it has".
type LimitError struct{ what string }

func (e *LimitError) Error() string { return e.what }

func checkLimits(value any, depth int) error {
	var parts iter.Seq[any]
	switch value := value.(type) {
	case json.Number:
		if len(value) > maxDigits || exponent(value) > maxExponent {
			return &LimitError{fmt.Sprintf("a number with more than %d digits, or an exponent beyond ±%d", maxDigits, maxExponent)}
		}
		return nil
	case []any:
		parts = slices.Values(value)
	case map[string]any:
		parts = maps.Values(value)
	default:
		return nil
	}
	if depth >= maxDepth {
		return &LimitError{fmt.Sprintf("more than %d levels of nesting", maxDepth)}
	}
	for part := range parts {
		if err := checkLimits(part, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// exponent returns the size of a number's exponent.
func exponent(number json.Number) int {
	at := strings.IndexAny(string(number), "eE")
	if at < 0 {
		return 0
	}
	size, _ := strconv.Atoi(strings.TrimLeft(string(number[at+1:]), "+-")) // If it is out of range, this is the largest int.
	return size
}

func numberCost(number json.Number) int { return 1 + (len(number)+exponent(number))/32 }

// pattern is a regular expression. Matching takes time in proportion to its size, for each character that it reads.
type pattern struct {
	*regexp.Regexp
	size int
}

func newPattern(compiled jsonschema.Regexp) *pattern {
	// The library has compiled it with package regexp, so these steps cannot fail.
	parsed, _ := syntax.Parse(compiled.String(), syntax.Perl)
	program, _ := syntax.Compile(parsed.Simplify())
	return &pattern{compiled.(*regexp.Regexp), len(program.Inst)}
}

func (c *checker) matches(p *pattern, text string) bool {
	return c.spend(1) && p.MatchReader(&meteredText{checker: c, rest: text, size: p.size})
}

// meteredText counts the steps of a match, and ends the text early when the check has to stop.
type meteredText struct {
	checker    *checker
	rest       string
	size, owed int
}

func (t *meteredText) ReadRune() (rune, int, error) {
	const instructionsPerStep = 128
	t.owed += t.size
	if t.rest == "" || !t.checker.spend(t.owed/instructionsPerStep) {
		return 0, 0, io.EOF
	}
	r, width := utf8.DecodeRuneInString(t.rest)
	t.rest, t.owed = t.rest[width:], t.owed%instructionsPerStep
	return r, width, nil
}

type digest [sha256.Size]byte

func (c *checker) requireUnique(array []any, r *result) {
	first := map[digest]int{}
	for i := 0; i < len(array) && c.err == nil; i++ {
		sum := c.digest(array[i])
		if earlier, seen := first[sum]; seen {
			r.fail(&kind.UniqueItems{Duplicates: [2]int{earlier, i}})
			return
		}
		first[sum] = i
	}
}

// digest is the same for values that JSON Schema calls equal, such as 1 and 1.0. Those of large values are kept,
// so that nested lists are read once.
func (c *checker) digest(value any) digest {
	var content []byte
	before := c.steps
	switch value := value.(type) {
	case string:
		c.spend(1 + len(value)/bytesPerStep)
		return sha256.Sum256([]byte(`"` + value))
	case json.Number, float64, int64, uint64: // A manifest's defaults are decoded from CBOR.
		number := json.Number(fmt.Sprint(value))
		c.spend(1 + numberCost(number))
		return sha256.Sum256(fmt.Append(nil, fraction(number)))
	case []any, map[string]any:
		if sum, kept := c.digests[identity(value)]; !c.spend(1) || kept {
			return sum
		}
	default:
		c.spend(1)
		return sha256.Sum256(fmt.Append(nil, value))
	}
	add := func(part any) {
		sum := c.digest(part)
		content = append(content, sum[:]...)
	}
	if object, ok := value.(map[string]any); ok {
		content = []byte("{")
		for _, name := range c.sortedNames(object) {
			add(name)
			add(object[name])
		}
	} else {
		content = []byte("[")
		for _, item := range value.([]any) {
			add(item)
		}
	}
	sum := sha256.Sum256(content)
	if c.steps-before >= worthKeeping {
		c.digests[identity(value)] = sum
	}
	return sum
}

// fraction returns the value of a number that is within the limits, or nil for any other type.
func fraction(value any) *big.Rat {
	number, _ := value.(json.Number)
	exact, _ := new(big.Rat).SetString(string(number))
	return exact
}
