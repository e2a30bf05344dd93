// Package control has the tools with which people change, from a chat, how that
// chat or the whole host works. table.go declares them all. The panel reaches
// the same effects directly, through panel.go.
package control

import (
	"context"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Config is what Controls are made of.
type Config struct {
	DB        *postgres.DB
	Sessions  *session.Store
	Folders   *workspace.Folders
	Network   *workspace.Network
	Drive     *Drive
	Guide     *Guide
	Lifecycle *Lifecycle
}

// Controls is safe for concurrent use.
type Controls struct{ config Config }

// New returns the controls.
func New(config Config) *Controls { return &Controls{config} }

// control is a row of the table.
type control struct {
	name      string
	authority session.Rank
	approval  approvalPolicy
	effect    effect
	// description is for the model and for the reference page.
	description string
}

// approvalPolicy says when a person must decide.
type approvalPolicy string

const (
	never             approvalPolicy = "no"
	always            approvalPolicy = "yes"
	unlessAdminMode   approvalPolicy = "yes, except in Admin mode"
	unlessAutoOrAdmin approvalPolicy = "yes, except in Auto or Admin mode"
)

func (a approvalPolicy) neededIn(modes session.Modes) bool {
	switch a {
	case unlessAdminMode:
		return !modes.AdminMode
	case unlessAutoOrAdmin:
		return !modes.AdminMode && !modes.AutoMode
	}
	return a != never
}

// effect makes a row's tool.
type effect func(*Controls, control) gate.Tool

// does returns the effect of a method that plans a call. No control takes the name of a conversation: it acts on the run's own.
func does[A any](plan func(*Controls, context.Context, *session.Run, A) (gate.Plan, error)) effect {
	return func(c *Controls, row control) gate.Tool {
		tool := gate.Tool{Name: row.name, Description: row.description, Needs: row.authority}
		return gate.Define(tool, func(ctx context.Context, caller gate.Caller, arguments A) (gate.Plan, error) {
			p, err := plan(c, ctx, caller.Run, arguments)
			if row.approval.neededIn(caller.Run.Terms.Modes) {
				p.Ask = &gate.ApprovalRequest{Kind: approval.Control, Authority: row.authority, Notes: []string{row.description}}
			}
			return p, err
		})
	}
}

// Tools returns a tool for each row of the table.
func (c *Controls) Tools() (tools []gate.Tool) {
	for _, row := range table {
		tools = append(tools, row.effect(c, row))
	}
	return tools
}
