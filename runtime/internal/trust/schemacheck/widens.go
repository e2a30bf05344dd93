package schemacheck

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

const (
	maxComparisons = 200_000
	maxDifferences = 20
)

// Widens lists where a new version of a schema may accept a value that the old one refuses. It is empty only if
// there is certainly no such value. Both must have passed Parse.
func Widens(before, after string) []string {
	if before == after {
		return nil
	}
	c := comparison{compared: map[referencePair]bool{}}
	var errs [2]error
	c.before, errs[0] = decode(before)
	c.after, errs[1] = decode(after)
	// With these, the meaning of a keyword or of a reference depends on other parts of the schema.
	distant := func(key string) bool { return strings.Contains(before, key) || strings.Contains(after, key) }
	if errors.Join(errs[:]...) != nil || distant(`"$id"`) || distant(`Anchor"`) || distant(`"$dynamicRef"`) || distant(`"$recursiveRef"`) || draftOf(c.before, 2020) == 4 {
		return []string{"the schema changed in a way that cannot be compared"}
	}
	c.schemas(c.before, c.after, "", strings.Contains(before, `"unevaluated`))
	if c.count > maxComparisons {
		c.differences = append(c.differences, "the rest is too large to compare")
	}
	if more := len(c.differences) - maxDifferences; more > 0 {
		return append(c.differences[:maxDifferences], fmt.Sprintf("and %d more", more))
	}
	return c.differences
}

type comparison struct {
	before, after map[string]any
	compared      map[referencePair]bool
	count         int
	differences   []string
}

type referencePair struct {
	before, after string
	exact         bool
}

// coupled are keywords whose addition can relax another keyword.
var coupled = map[string]bool{"prefixItems": true, "patternProperties": true, "minContains": true, "$schema": true}

var comparedKeywords = append([]string{"$schema"}, constraintNames...)

// schemas compares two subschemas. With exact, which holds within "not" or "oneOf", a tighter rule can let more pass too.
func (c *comparison) schemas(before, after any, path string, exact bool) {
	if c.count++; c.count > maxComparisons || after == false && (!exact || before == false) {
		return
	}
	if before == false || after == false {
		c.report(path, "its schema", before, after)
		return
	}
	old, _ := before.(map[string]any)
	now, _ := after.(map[string]any)
	if len(old) == 0 && !exact {
		return
	}
	for _, key := range comparedKeywords {
		_, had := old[key]
		_, has := now[key]
		switch {
		case !had && !has:
		case key == "properties":
			c.properties(old, now, path, exact)
		case had != has && (had || exact || coupled[key]):
			c.report(path, key, old[key], now[key])
		case had:
			c.keyword(key, old[key], now[key], path, exact)
		}
	}
}

func (c *comparison) properties(old, now map[string]any, path string, exact bool) {
	before, _ := old["properties"].(map[string]any)
	after, _ := now["properties"].(map[string]any)
	for _, name := range allNames(before, after) {
		a, had := before[name]
		b, has := after[name]
		switch at := path + "/" + name; {
		case had && has:
			c.schemas(a, b, at, exact)
		case exact || old["patternProperties"] != nil:
			c.report(at, "its schema", a, b)
		case had:
			c.schemas(a, now["additionalProperties"], at, false)
		case old["additionalProperties"] == false:
			c.differences = append(c.differences, shorten(at, maxReason)+" is new")
		default:
			c.schemas(old["additionalProperties"], b, at, false)
		}
	}
}

func allNames(a, b map[string]any) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}

// keyword compares a keyword that both versions have.
func (c *comparison) keyword(key string, before, after any, path string, exact bool) {
	switch form := constraints[key].form; {
	case key == "$ref":
		c.references(before, after, path, exact)
	case form == namedSubschemas:
		old, _ := before.(map[string]any)
		now, _ := after.(map[string]any)
		if len(old) != len(now) || len(allNames(old, now)) != len(old) || key == "dependencies" && !reflect.DeepEqual(old, now) {
			c.report(path, key, before, after)
			return
		}
		for _, name := range allNames(old, now) {
			c.schemas(old[name], now[name], path+"/"+name, exact)
		}
	case form == subschemas:
		c.subschemas(key, before, after, path, exact || key == "not" || key == "if" || key == "oneOf" || key == "contains")
	case !reflect.DeepEqual(before, after) && (exact || !tightens(key, before, after)):
		c.report(path, key, before, after)
	}
}

func (c *comparison) references(before, after any, path string, exact bool) {
	pair := referencePair{fmt.Sprint(before), fmt.Sprint(after), exact}
	if c.compared[pair] {
		return
	}
	c.compared[pair] = true
	if old, now := Resolve(c.before, pair.before), Resolve(c.after, pair.after); old != nil && now != nil {
		c.schemas(old, now, path, exact)
	} else {
		c.report(path, "$ref", before, after)
	}
}

func (c *comparison) subschemas(key string, before, after any, path string, exact bool) {
	old, wasList := before.([]any)
	now, isList := after.([]any)
	tighter := !exact && (key == "allOf" && len(now) > len(old) || key == "anyOf" && len(now) < len(old))
	switch {
	case !wasList && !isList:
		c.schemas(before, after, path, exact)
	case wasList != isList || len(old) != len(now) && !tighter:
		c.report(path, key, before, after)
	default:
		for i := range min(len(old), len(now)) {
			c.schemas(old[i], now[i], path, exact)
		}
	}
}

// tightens reports whether the change of a keyword without subschemas only refuses more.
func tightens(key string, before, after any) bool {
	old, now := fraction(before), fraction(after)
	switch name := strings.ToLower(strings.TrimPrefix(key, "exclusive")); {
	case strings.HasPrefix(name, "max") && old != nil && now != nil:
		return now.Cmp(old) <= 0
	case strings.HasPrefix(name, "min") && old != nil && now != nil:
		return now.Cmp(old) >= 0
	case key == "required":
		return subset(before, after)
	case key == "enum" || key == "type":
		return subset(after, before)
	}
	return key == "uniqueItems" && after == true
}

// subset compares lists, or single names, by their entries' JSON.
func subset(part, whole any) bool {
	entries := func(value any) []any {
		if list, ok := value.([]any); ok {
			return list
		}
		return []any{value}
	}
	present := map[string]bool{}
	for _, entry := range entries(whole) {
		present[encode(entry)] = true
	}
	return !slices.ContainsFunc(entries(part), func(entry any) bool { return !present[encode(entry)] })
}

func encode(value any) string {
	text, _ := json.Marshal(value) // It was decoded from JSON.
	return string(text)
}

func (c *comparison) report(path, what string, before, after any) {
	show := func(value any) string {
		if value == nil || len(c.differences) >= maxDifferences {
			return "absent"
		}
		return shorten(encode(value), maxReason)
	}
	c.differences = append(c.differences, fmt.Sprintf("%s: %s was %s, and is %s", shorten(cmp.Or(path, "/"), maxReason), what, show(before), show(after)))
}
