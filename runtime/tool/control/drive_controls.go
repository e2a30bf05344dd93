package control

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

func (c *Controls) reportDrive(ctx context.Context, chat session.Chat) (any, error) {
	return c.config.Drive.Status(ctx, chat)
}

func (c *Controls) driveStatus(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planReport(run, c.reportDrive)
}

func (c *Controls) syncDrive(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planReport(run, func(ctx context.Context, chat session.Chat) (any, error) {
		return c.config.Drive.sync(ctx, chat, nil, toolCall{run.ID, "sync_channel_drive"})
	})
}

type driveLink struct {
	Link string `json:"link" jsonschema:"The folder's address in Drive, or its id."`
}

func workspaceName(chat session.Chat) string {
	if chat.Workdir == "" {
		return "this conversation's default workspace"
	}
	return fmt.Sprintf("the workspace %q", chat.Workdir)
}

func describeDrive(chat session.Chat) string {
	if chat.DriveFolder == "" {
		return "No Drive folder is linked, and nothing is synced."
	}
	return fmt.Sprintf("The Drive folder %s is linked to %s.", chat.DriveFolder, workspaceName(chat))
}

// planLink returns a plan that links a folder, or with "" none. consequence ends the card.
func (c *Controls) planLink(ctx context.Context, run *session.Run, folder, consequence string, report chatReport) (gate.Plan, error) {
	plan, err := c.planSetting(ctx, run, setting{
		describe: describeDrive, report: report,
		set: func(chat *session.Chat) { chat.DriveFolder, chat.DriveVerified = folder, false },
	})
	if err == nil {
		plan.Approval.Notes[len(plan.Approval.Notes)-1] += " " + consequence
	}
	return plan, err
}

func (c *Controls) linkDrive(ctx context.Context, run *session.Run, l driveLink) (gate.Plan, error) {
	folder, err := drive.ParseLink(l.Link)
	if err != nil {
		return gate.Plan{}, err
	}
	return c.planLink(ctx, run, folder, "With a new link, no file moves until an admin confirms a preview.",
		func(ctx context.Context, chat session.Chat) (any, error) { return c.config.Drive.Verify(ctx, chat) })
}

func (c *Controls) unlinkDrive(ctx context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planLink(ctx, run, "", "Files stay on both sides.", c.reportDrive)
}

func (c *Controls) confirmDrive(ctx context.Context, run *session.Run, answer drive.Answer) (gate.Plan, error) {
	chat, err := session.GetChat(ctx, c.config.DB, run.ChatID)
	if err != nil {
		return gate.Plan{}, err
	}
	preview, err := c.config.Drive.checkAnswer(ctx, chat, answer)
	if err != nil {
		return gate.Plan{}, err
	}
	return gate.Plan{
		Approval: card(describePreview(chat, preview, answer.Deletions)),
		Do: func(ctx context.Context) (any, error) {
			return c.config.Drive.sync(ctx, chat, &answer, toolCall{run.ID, "confirm_channel_drive_sync"})
		},
	}, nil
}

// describePreview words a preview for a card. Anyone in the chat may see that, so it names no file that only an unconfirmed folder has.
func describePreview(chat session.Chat, p drive.Preview, choice drive.Choice) (before, after string) {
	if p.Reason == drive.NewPairing {
		before = describeDrive(chat) + " No file moves between them."
		after = fmt.Sprintf("They are synced both ways from now on. Uploaded: %s. Downloaded: %d. Different on the two sides, and kept twice on both: %s. Nothing is deleted.",
			listChanges(p, drive.Upload), p.Downloads, listChanges(p, drive.KeepBoth))
		if p.SyncedElsewhere > 0 {
			after += fmt.Sprintf(" Of the files that go up, %d were synced under an earlier link, and may be someone else's.", p.SyncedElsewhere)
		}
		return before, after
	}
	before = fmt.Sprintf("%s Its sync has stopped. Gone from Drive: %s. Gone from the workspace: %s.",
		describeDrive(chat), listChanges(p, drive.DeleteHere), listChanges(p, drive.DeleteThere))
	if choice == drive.PutBack {
		return before, "Each of these files is copied back from the side that still has it, and the sync goes on."
	}
	return before, "Each of these files is moved to the trash from the side that still has it, and the sync goes on."
}

// listChanges counts the files of one action, and names as many as fit in a chat message.
func listChanges(p drive.Preview, action drive.Action) string {
	const maxBytes = 1000
	var names []string
	count, size := 0, 0
	for _, change := range p.Changes {
		if change.Action == action {
			name := strconv.Quote(change.Path)
			if count, size = count+1, size+len(name)+2; size <= maxBytes {
				names = append(names, name)
			}
		}
	}
	if count == 0 {
		return "0"
	} else if count > len(names) {
		names = append(names, fmt.Sprintf("%d more that the panel lists under Controls", count-len(names)))
	}
	return fmt.Sprintf("%d (%s)", count, strings.Join(names, ", "))
}
