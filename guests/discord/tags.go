package main

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// tagOrCode matches code, in which Discord shows markup as it is written, and then the forms in angle brackets.
var tagOrCode = regexp.MustCompile("(?s)```.+?```|``.+?``|`[^`]+`|" + `<(?:@&\d+|#\d+|a?:\w+:\d+|t:-?\d+(?::\w)?|/[^:<>\n]+:\d+)>`)

// spell returns a text with words in place of its markup. What it has no words for stays as it is.
func (r *reader) spell(text string, mentions []user) string {
	if !strings.Contains(text, "<") {
		return text
	}
	var pairs []string
	for _, u := range mentions {
		pairs = append(pairs, "<@"+u.ID+">", "@"+u.Username, "<@!"+u.ID+">", "@"+u.Username)
	}
	return tagOrCode.ReplaceAllStringFunc(strings.NewReplacer(pairs...).Replace(text), func(match string) string {
		return cmp.Or(r.words(match), match)
	})
}

func (r *reader) words(match string) string {
	inner := match[1 : len(match)-1]
	switch parts := strings.Split(inner, ":"); {
	case match[0] == '`':
	case match == r.roleMention():
		return "@" + r.bot.Username
	case inner[0] == '@', inner[0] == '#':
		if name := r.server().Names[inner]; name != "" {
			return inner[:1] + strings.TrimPrefix(name, "@")
		}
	case inner[0] == '/':
		return parts[0]
	case parts[0] == "t":
		if seconds, err := strconv.ParseInt(parts[1], 10, 40); err == nil {
			return time.Unix(seconds, 0).UTC().Format("2006-01-02 15:04:05 UTC")
		}
	default:
		return ":" + parts[1] + ":"
	}
	return ""
}

// roleMention returns the markup of the bot's own role, or "" if it has none here.
func (r *reader) roleMention() string {
	if id := r.server().BotRole; id != "" {
		return "<@&" + id + ">"
	}
	return ""
}
