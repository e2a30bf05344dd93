package chat

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/document"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// maxRead is the most bytes that one read_file returns.
const maxRead = 64 << 10

func writes(run *session.Run) bool { return workspace.Writes(run.Policy.Modes, run.Policy.Rank) }

func (c Config) fileTools() []gate.Tool {
	return []gate.Tool{
		gate.Define(gate.Tool{Name: "read_file", ReadOnly: true, Description: "Read a text, PDF or Office file of this conversation's workspace, 64 KiB at a time."}, c.readFile),
		gate.Define(gate.Tool{Name: "list_files", ReadOnly: true, Description: "List a folder of this conversation's workspace."}, c.listFiles),
		gate.Define(gate.Tool{Name: "write_file", Description: "Create or replace a file in this conversation's workspace.", Offered: writes}, c.writeFile),
		gate.Define(gate.Tool{Name: "bash", Offered: writes, Ending: bashEnding, Description: "Run a bash command in a sandbox, in /workspace. Nothing outside /workspace is kept " +
			"between commands, and no process outlives one. The only network is an HTTP proxy, if this conversation's network is on."}, c.bash),
	}
}

// inWorkspace returns a plan that opens the run's workspace and calls do on it.
func (c Config) inWorkspace(run *session.Run, do func(context.Context, *os.Root) (any, error)) gate.Plan {
	return gate.Plan{Do: func(ctx context.Context) (any, error) {
		root, err := c.Folders.Open(ctx, run.Owner, run.Policy.Workdir)
		if err != nil {
			return nil, err
		}
		defer root.Close()
		return do(ctx, root)
	}}
}

// writeApproval returns the approval that the writing tools and bash need, or nil in a mode that needs none.
// An admin's run has extra access, so it is refused them once its author is no longer an admin.
func (c Config) writeApproval(ctx context.Context, run *session.Run) (request *gate.ApprovalRequest, err error) {
	rank := run.Policy.Rank
	if rank == session.Admin {
		if rank, err = c.Sessions.RunRank(ctx, c.DB, run); err == nil && rank != session.Admin {
			err = fault.New(fault.Forbidden, "forbidden", "the author of this turn is no longer an admin")
		}
	}
	if !workspace.AutoApproved(run.Policy.Modes, rank) {
		request = &gate.ApprovalRequest{Kind: approval.Tool}
	}
	return request, err
}

// paging holds the arguments that both reading tools take.
type paging struct {
	Offset   uint32 `json:"offset,omitempty" jsonschema:"The next_offset of an earlier read."`
	Encoding string `json:"encoding,omitempty" jsonschema:"Only if a read asked for it."`
}

// read returns a page of a file. The model is told of the argument that opens a file in an old encoding only when it needs it.
func (c Config) read(ctx context.Context, file document.File, p paging, limit int64) (document.Page, error) {
	file.Encoding = p.Encoding
	page, err := c.Documents.Text(ctx, file, int64(p.Offset), limit)
	if problem, ok := errors.AsType[*fault.Error](err); ok && problem.Code == document.CodeEncoding && p.Encoding == "" {
		err = fault.New(problem.Kind, problem.Code, `%s, or read it from the start with "encoding", such as "windows-1252", and check that the letters make sense`, problem.Message)
	}
	return page, err
}

type readArguments struct {
	Path string `json:"path"`
	paging
}

func (c Config) readFile(_ context.Context, agent gate.Agent, a readArguments) (gate.Plan, error) {
	return c.inWorkspace(agent.Run, func(ctx context.Context, root *os.Root) (any, error) {
		return workspace.ReadDocument(root, a.Path, func(file document.File) (document.Page, error) { return c.read(ctx, file, a.paging, maxRead) })
	}), nil
}

type listFilesArguments struct {
	Path string `json:"path,omitempty" jsonschema:"The default is the workspace itself."`
}

func (c Config) listFiles(_ context.Context, agent gate.Agent, a listFilesArguments) (gate.Plan, error) {
	return c.inWorkspace(agent.Run, func(_ context.Context, root *os.Root) (any, error) { return workspace.ReadDir(root, a.Path) }), nil
}

type writeArguments struct {
	Path    string `json:"path"`
	Content string `json:"content"`
}

func (c Config) writeFile(ctx context.Context, agent gate.Agent, a writeArguments) (plan gate.Plan, err error) {
	written := audit.Detail{"path": a.Path, "size": len(a.Content)}
	plan = c.inWorkspace(agent.Run, func(ctx context.Context, root *os.Root) (any, error) {
		return written, c.Folders.Write(ctx, root, a.Path, a.Content)
	})
	plan.Audited = written
	plan.Approval, err = c.replaceApproval(ctx, agent.Run, a.Path, "it has only the content below, "+workspace.Summarize(a.Content))
	return plan, err
}

// replaceApproval is writeApproval, with a card that says what is at the path before and after.
func (c Config) replaceApproval(ctx context.Context, run *session.Run, path, after string) (*gate.ApprovalRequest, error) {
	request, err := c.writeApproval(ctx, run)
	if err != nil || request == nil {
		return nil, err
	}
	root, err := c.Folders.Open(ctx, run.Owner, run.Policy.Workdir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// The card quotes nothing of the old file, which may hold a secret.
	before, err := workspace.Describe(root, path)
	request.Notes = []string{fmt.Sprintf("Before: %.200q %s.", path, before), fmt.Sprintf("After: %s.", after)}
	return request, err
}

type bashArguments struct {
	Command string `json:"command"`
}

type bashResult struct {
	Output    string `json:"output"`
	ExitCode  int    `json:"exit_code"`
	Truncated bool   `json:"truncated,omitempty"`
	// Stopped names the limit that ended the command, or is turnEnded.
	Stopped string   `json:"stopped,omitempty"`
	Refused []string `json:"refused_requests,omitempty"`
	// Notice says that space has run out.
	Notice string `json:"notice,omitempty"`
}

const turnEnded = "the turn was stopped while the command ran, so it was killed; the output is what it had written by then"

func bashEnding(result any) session.CallEnding {
	r, _ := result.(bashResult)
	if r.Stopped == turnEnded {
		return session.CallEnding{CallOutcome: session.CallCutShort}
	}
	return session.CallEnding{CallOutcome: session.ExitOutcome(r.ExitCode, r.Stopped != "")}
}

func (c Config) bash(ctx context.Context, agent gate.Agent, a bashArguments) (plan gate.Plan, err error) {
	run := agent.Run
	if err := c.Folders.ShellAvailable(); err != nil {
		return plan, err
	}
	if !run.OnPlatform() {
		// A web root is private to its operator, and a command there may contain a credential.
		plan.Audited = audit.Detail{"size": len(a.Command)}
	}
	plan.Do = func(ctx context.Context) (any, error) {
		r, err := c.Folders.Bash(ctx, run, a.Command, c.Network.Dialer(run.ChatID))
		// A command that was killed has an exit code, and one that never started has none.
		if err != nil && ctx.Err() != nil && (r.ExitCode != 0 || r.Output != "") {
			r.Stopped, err = turnEnded, nil
		}
		return bashResult{r.Output, r.ExitCode, r.Truncated, r.Stopped, r.Refused, r.Notice}, err
	}
	plan.Approval, err = c.writeApproval(ctx, run)
	return plan, err
}
