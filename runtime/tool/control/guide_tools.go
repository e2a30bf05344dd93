package control

import (
	"cmp"
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

type guideName struct {
	File string `json:"file,omitempty" jsonschema:"SKILL.md or references/<name>.md"`
}

func (c *Controls) readGuide(ctx context.Context, _ *session.Run, name guideName) (gate.Plan, error) {
	files, err := c.config.Guide.Files(ctx)
	for i, f := range files {
		if f.Revision = ""; f.File == name.File {
			return gate.Answer(f), err
		}
		files[i] = GuideFile{File: f.File, Origin: f.Origin}
	}
	if name.File != "" {
		err = cmp.Or[error](err, checkGuidePath(name.File), fault.New(fault.NotFound, "not_found", "the guide has no such file; list them first").At("file"))
	}
	return gate.Answer(GuideFiles{files}), err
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

func (c *Controls) writeGuide(ctx context.Context, _ *session.Run, t guideText) (gate.Plan, error) {
	g, file := c.config.Guide, cmp.Or(t.File, mainGuide)
	plan := gate.Answer(guideChange{File: file, Origin: originOverride, Applies: nextMessage})
	plan.Commit = func(ctx context.Context, tx *sqlx.Tx) error {
		_, err := g.overrides.Change(ctx, tx, file, func(r *settings.Record[string]) error {
			r.Value = t.Content
			return g.check(ctx, tx, file, t.Content)
		})
		return err
	}
	return plan, g.check(ctx, g.db, file, t.Content)
}

func (c *Controls) resetGuide(_ context.Context, _ *session.Run, name guideName) (gate.Plan, error) {
	plan := gate.Answer(guideChange{Reset: cmp.Or(name.File, "all"), Applies: nextMessage})
	plan.Commit = func(ctx context.Context, tx *sqlx.Tx) error {
		return c.config.Guide.overrides.Remove(ctx, tx, name.File)
	}
	return plan, checkGuidePath(cmp.Or(name.File, mainGuide))
}
