package control

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

//go:embed guide
var shipped embed.FS

const (
	mainGuide = "SKILL.md"
	// maxOverrides bounds all overrides together, since every request to the engine carries them.
	maxOverrides = 64 << 10
)

var guidePath = regexp.MustCompile(`^(SKILL\.md|references/[A-Za-z0-9][A-Za-z0-9_-]{0,63}\.md)$`)

// Guide is the operating guide: shipped files, and operators' overrides.
type Guide struct {
	db        *postgres.DB
	overrides settings.Kind[string]
}

// NewGuide returns a Guide whose overrides are kept in the settings store.
func NewGuide(db *postgres.DB, store *settings.Store) *Guide {
	return &Guide{db, settings.Of[string](store, "guide")}
}

// GuideOrigin says whether a file has the shipped text or an override.
type GuideOrigin string

const (
	originShipped  GuideOrigin = "shipped"
	originOverride GuideOrigin = "override"
)

// GuideFile is the current version of one of the guide's files.
type GuideFile struct {
	File     string      `json:"file"`
	Origin   GuideOrigin `json:"origin"`
	Content  string      `json:"content,omitempty"`
	Revision string      `json:"revision,omitempty"`
}

// GuideFiles is the whole guide.
type GuideFiles struct {
	Files []GuideFile `json:"files"`
}

// Files returns every file, SKILL.md first.
func (g *Guide) Files(ctx context.Context) (GuideFiles, error) {
	files := map[string]GuideFile{}
	if err := fs.WalkDir(shipped, "guide", func(path string, entry fs.DirEntry, err error) error {
		if content, _ := shipped.ReadFile(path); err == nil && !entry.IsDir() {
			name := strings.TrimPrefix(path, "guide/")
			files[name] = GuideFile{name, originShipped, string(content), settings.Unset}
		}
		return err
	}); err != nil {
		return GuideFiles{}, err
	}
	overrides, err := g.overrides.All(ctx, g.db)
	for _, o := range overrides {
		files[o.Name] = GuideFile{o.Name, originOverride, o.Value, o.Revision}
	}
	return GuideFiles{slices.SortedFunc(maps.Values(files), func(a, b GuideFile) int { return strings.Compare(a.File, b.File) })}, err
}

// Prompt returns the text that every engine is given: SKILL.md, all overrides, and the names of the other files.
func (g *Guide) Prompt(ctx context.Context) (string, error) {
	guide, err := g.Files(ctx)
	var text, others []string
	for _, f := range guide.Files {
		if f.File == mainGuide {
			text = append(text, f.Content)
		} else if f.Origin == originOverride {
			text = append(text, "# "+f.File+"\n\n"+f.Content)
		} else {
			others = append(others, f.File)
		}
	}
	return strings.Join(append(text, "Read these with get_gateway_guide when you need them: "+strings.Join(others, ", ")), "\n\n"), err
}

func checkGuidePath(file string) error {
	if !guidePath.MatchString(file) {
		return fault.New(fault.Invalid, "invalid_path", `a guide file is SKILL.md or references/<name>.md, with letters, digits, "_" and "-" in the name`).At("file")
	}
	return nil
}

func (g *Guide) check(ctx context.Context, q sqlx.QueryerContext, file, content string) error {
	if err := checkGuidePath(file); err != nil {
		return err
	} else if strings.TrimSpace(content) == "" {
		return fault.Request("content", `"content" is empty; reset the file to drop an override`)
	}
	overrides, err := g.overrides.All(ctx, q)
	names, _ := fs.Glob(shipped, "guide/references/*") // The pattern is well formed.
	for i, name := range names {
		names[i] = strings.TrimPrefix(name, "guide/")
	}
	total := len(content)
	for _, o := range overrides {
		names = append(names, o.Name)
		if o.Name != file {
			total += len(o.Name) + len(o.Value)
		}
	}
	if total > maxOverrides {
		return fault.New(fault.TooLarge, "too_large", "the guide's overrides may have %d KiB together", maxOverrides>>10).At("content")
	}
	return cmp.Or(err, distinct.Name{What: "guide file", Field: "file", Text: file}.From(names))
}

// GuideEdit is an operator's override of one file. Revision is empty for a new file.
type GuideEdit struct {
	File     string `json:"file"`
	Content  string `json:"content"`
	Revision string `json:"revision,omitempty"`
}

// Save stores an override.
func (g *Guide) Save(ctx context.Context, by access.Caller, e GuideEdit) (GuideFile, error) {
	saved, err := g.overrides.Save(ctx, by, e.File, cmp.Or(e.Revision, settings.Unset), func(tx *sqlx.Tx, r *settings.Record[string]) error {
		r.Value = e.Content
		return g.check(ctx, tx, e.File, e.Content)
	})
	return GuideFile{e.File, originOverride, saved.Value, saved.Revision}, err
}

// Reset drops an override.
func (g *Guide) Reset(ctx context.Context, by access.Caller, file, revision string) error {
	return g.overrides.Delete(ctx, by, file, revision)
}

type guideName struct {
	File string `json:"file,omitempty" jsonschema:"SKILL.md or references/<name>.md"`
}

func (c *Controls) readGuide(ctx context.Context, _ *session.Run, name guideName) (gate.Plan, error) {
	guide, err := c.config.Guide.Files(ctx)
	for i, f := range guide.Files {
		if f.Revision = ""; f.File == name.File {
			return gate.Return(f), err
		}
		guide.Files[i] = GuideFile{File: f.File, Origin: f.Origin}
	}
	if name.File != "" {
		err = cmp.Or[error](err, checkGuidePath(name.File), fault.New(fault.NotFound, "not_found", "the guide has no such file; list them first").At("file"))
	}
	return gate.Return(guide), err
}

type guideChange struct {
	File    string      `json:"file,omitempty"`
	Origin  GuideOrigin `json:"origin,omitempty"`
	Reset   string      `json:"reset,omitempty"`
	Applies string      `json:"applies"`
}

type guideText struct {
	Content string `json:"content" jsonschema:"The whole file, in Markdown."`
	guideName
}

// guideCard is what the card of an override shows. Replaces holds the lines that the new text changes or drops.
type guideCard struct {
	guideText
	Replaces string `json:"replaces,omitempty"`
}

// changedLines returns the lines of old from the first to the last that differ in text.
func changedLines(old, text string) string {
	before, after := slices.Collect(strings.Lines(old)), slices.Collect(strings.Lines(text))
	for len(before) > 0 && len(after) > 0 && before[0] == after[0] {
		before, after = before[1:], after[1:]
	}
	for len(before) > 0 && len(after) > 0 && before[len(before)-1] == after[len(after)-1] {
		before, after = before[:len(before)-1], after[:len(after)-1]
	}
	return strings.Join(before, "")
}

// describeGuideFile returns a file's text, and says in words where that comes from.
func describeGuideFile(r settings.Record[string]) (text, words string) {
	if r.Saved() {
		return r.Value, fmt.Sprintf("%s has an operator's text of %s.", r.Name, workspace.Summarize(r.Value))
	} else if content, err := shipped.ReadFile("guide/" + r.Name); err == nil {
		return string(content), r.Name + " has the shipped text."
	}
	return "", "The guide has no " + r.Name + "."
}

func (c *Controls) writeGuide(ctx context.Context, _ *session.Run, t guideText) (gate.Plan, error) {
	g, file := c.config.Guide, cmp.Or(t.File, mainGuide)
	if err := g.check(ctx, g.db, file, t.Content); err != nil {
		return gate.Plan{}, err
	}
	current, err := g.overrides.Get(ctx, file)
	old, before := describeGuideFile(current)
	plan := gate.Return(guideChange{File: file, Origin: originOverride, Applies: nextMessage})
	plan.Shown = guideCard{t, changedLines(old, t.Content)}
	plan.Approval = card(before, fmt.Sprintf("%s has the content below, of %s.", file, workspace.Summarize(t.Content)))
	plan.Commit = func(ctx context.Context, tx *sqlx.Tx) error {
		_, err := g.overrides.Change(ctx, tx, file, func(r *settings.Record[string]) error {
			if r.Revision != current.Revision {
				return errOutdated
			}
			r.Value = t.Content
			return g.check(ctx, tx, file, t.Content)
		})
		return err
	}
	return plan, err
}

// maxNamed is how many files the card of a reset names.
const maxNamed = 10

// describeReset says what a reset of one file, or with "" of all, would drop and leave.
func (g *Guide) describeReset(ctx context.Context, q sqlx.QueryerContext, file string) (before, after string, err error) {
	if file != "" {
		r, err := g.overrides.In(ctx, q, file)
		_, before = describeGuideFile(r)
		_, after = describeGuideFile(settings.Record[string]{Name: file, Revision: settings.Unset})
		return before, after, err
	}
	overrides, err := g.overrides.All(ctx, q)
	if len(overrides) == 0 {
		return "The whole guide has the shipped text.", "The whole guide has the shipped text.", err
	}
	var words []string
	var rest strings.Builder
	for _, r := range overrides {
		if _, described := describeGuideFile(r); len(words) < maxNamed {
			words = append(words, described)
		} else {
			rest.WriteString(r.Value)
		}
	}
	if more := len(overrides) - len(words); more > 0 {
		words = append(words, fmt.Sprintf("Other files with an operator's text: %d, of %s together.", more, workspace.Summarize(rest.String())))
	}
	return strings.Join(words, " "), "The whole guide has the shipped text, and the operators' texts are gone.", err
}

func (c *Controls) resetGuide(ctx context.Context, _ *session.Run, name guideName) (gate.Plan, error) {
	g := c.config.Guide
	if err := checkGuidePath(cmp.Or(name.File, mainGuide)); err != nil {
		return gate.Plan{}, err
	}
	before, after, err := g.describeReset(ctx, g.db, name.File)
	plan := gate.Return(guideChange{Reset: cmp.Or(name.File, "all"), Applies: nextMessage})
	plan.Approval = card(before, after)
	plan.Commit = func(ctx context.Context, tx *sqlx.Tx) error {
		if now, _, err := g.describeReset(ctx, tx, name.File); err != nil {
			return err
		} else if now != before {
			return errOutdated
		}
		return g.overrides.Remove(ctx, tx, name.File)
	}
	return plan, err
}
