package supervisor_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/connection/diagnostics"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(conntest.Main(m)) }

// marker is in every record of the connection "theirs".
const marker = "confidential"

var firstPage = page.Request{Limit: page.DefaultLimit}

// fixture has the connections "mine" and "theirs". Theirs has one record of every kind.
type fixture struct {
	*conntest.Stores
	ctx         context.Context
	inbox       *messages.Inbox
	outbox      *messages.Outbox
	logs        *supervisor.Logs
	supervisor  *supervisor.Supervisor
	maintenance *maintenance.Service

	key, message, entry, queued int64
	edit                        catalog.Edit
	stateRevision               string
}

func fetchAttachment(messages.Message, abi.Attachment) (driver.File, error) {
	return driver.File{File: abi.File{Name: marker}, Data: []byte(marker)}, nil
}

func setup(t *testing.T) *fixture {
	s := conntest.Open(t, `{"abi": 1, "id": "chat", "version": "1", "channel": {}}`)
	f := &fixture{
		Stores: s, ctx: t.Context(), inbox: messages.NewInbox(s.DB, s.Catalog, s.Log),
		outbox: messages.NewOutbox(s.DB, s.Registry, s.Catalog, s.Log), logs: supervisor.NewLogs(s.DB, s.Log),
	}
	keeper := testenv.Must(lease.NewKeeper(f.ctx, s.DB, s.Log, lease.Identity{}, true))(t)
	paths := workspace.Paths{Root: t.TempDir(), Plugins: t.TempDir()}
	f.maintenance = maintenance.New(maintenance.Config{DB: s.DB, Settings: s.Settings, Folders: testenv.Must(workspace.NewFolders(s.DB, paths, workspace.Limits{}, nil))(t)})
	f.supervisor = supervisor.New(supervisor.Config{
		DB: s.DB, Catalog: s.Catalog, Registry: s.Registry, Keeper: keeper, Inbox: f.inbox, Outbox: f.outbox, Logs: f.logs, Log: s.Log,
		Dialer: testenv.Must(egress.New(egress.Config{Network: egress.LoopbackOnly()}))(t), PluginPath: paths.Plugins,
		Diagnostics: diagnostics.New(diagnostics.Config{DB: s.DB, Vault: s.Vault, Catalog: s.Catalog, Log: s.Log}),
	})
	conntest.Start(t, keeper.Run)
	conntest.Start(t, f.inbox.Run)
	f.addRecords(t)
	conntest.Start(t, f.supervisor.Run)
	return f
}

func (f *fixture) addRecords(t *testing.T) {
	f.Save(t, "mine", `{"plugin": "chat"}`)
	theirs := f.Save(t, "theirs", `{"plugin": "chat", "instructions": "`+marker+`", "config": {"allowed_user_ids": ["ann"]}}`)
	f.key, f.edit, f.stateRevision = theirs.Key, f.Edit(t, `{"plugin": "chat"}`), theirs.StateRevision()
	f.DB.MustExec(`INSERT INTO connection_state VALUES ($1, 'note', $2)`, theirs.Key, []byte(marker))

	testenv.Check(t, f.inbox.Commit(f.ctx, theirs.Fingerprint, driver.Commit{Messages: []abi.Message{
		{ConversationID: "room", SenderID: "ann", Text: marker, Attachments: []abi.Attachment{{Ref: "1"}}},
		{ConversationID: "room", SenderID: "eve", SenderName: marker},
	}}))
	testenv.Check(t, f.DB.Get(&f.message, `SELECT id FROM inbox`))
	testenv.Must(f.inbox.Attachment(f.ctx, access.Host, f.message, 0, fetchAttachment))(t)
	testenv.Check(t, f.DB.Tx(f.ctx, func(tx *sqlx.Tx) error {
		receipt, err := f.outbox.EnqueueIn(f.ctx, tx, messages.SendRequest{Connection: "theirs", Send: messages.Send{ConversationID: "room", Text: marker}})
		f.entry = receipt.ID
		return err
	}))
	f.DB.MustExec(`UPDATE outbox SET status = 'failed', due_at = NULL`)
	testenv.Check(t, f.DB.Tx(f.ctx, func(tx *sqlx.Tx) error {
		receipt, err := f.outbox.EnqueueIn(f.ctx, tx, messages.SendRequest{Connection: "theirs", Send: messages.Send{ConversationID: "hall", Text: marker}})
		f.queued = receipt.ID
		return err
	}))
	file := testenv.Must(f.outbox.AddFile(f.ctx, access.Host, marker, "", strings.NewReader(marker)))(t)
	f.DB.MustExec(`UPDATE outbox SET tries = 1, due_at = now() + interval '1 hour', files = $2 WHERE id = $1`,
		f.queued, fmt.Sprintf(`[{"handle": %q, "name": %q}]`, file.ID, marker))
	f.DB.MustExec(`INSERT INTO connection_logs (connection_key, at, level, text) VALUES ($1, now(), 'info', $2)`, theirs.Key, marker)
	f.DB.MustExec(`INSERT INTO chats (id, connection, connection_key, conversation_id, operator, revision)
		VALUES ('room', 'theirs', $1, 'room', '', '1'), ('web', '', 0, '', 'owner', '1')`, theirs.Key)
	f.DB.MustExec(`INSERT INTO sessions (id, chat) VALUES ('room', 'room'), ('web', 'web')`)
}

// operations has every exported operation that takes a caller, aimed at the connection "theirs".
// After a space, a name may say which variant it is.
var operations = map[string]func(f *fixture, by access.Caller) (any, error){
	"Catalog.Get":    func(f *fixture, by access.Caller) (any, error) { return f.Catalog.Get(f.ctx, by, "theirs") },
	"Catalog.Export": func(f *fixture, by access.Caller) (any, error) { return f.Catalog.Export(f.ctx, by) },
	"Catalog.EditState": func(f *fixture, by access.Caller) (any, error) {
		// The state holds no text, so its identity stands for the marker.
		state, err := f.Catalog.EditState(f.ctx, by, "theirs")
		if state.Identity != "" {
			return marker, err
		}
		return state, err
	},
	"Catalog.List": func(f *fixture, by access.Caller) (any, error) {
		list, _, err := f.Catalog.List(f.ctx, by, firstPage)
		return list, err
	},
	"Catalog.Preview": func(f *fixture, by access.Caller) (any, error) { return f.Catalog.Preview(f.ctx, by, "theirs", f.edit) },
	"Catalog.Save": func(f *fixture, by access.Caller) (any, error) {
		saved, _, err := f.Catalog.Save(f.ctx, by, "theirs", f.edit)
		return saved, err
	},
	"Catalog.Delete": func(f *fixture, by access.Caller) (any, error) {
		return f.Catalog.Delete(f.ctx, by, "theirs", f.edit.Revision)
	},
	"Catalog.Import": func(f *fixture, by access.Caller) (any, error) {
		entry := catalog.FileEntry{Settings: f.edit.Settings}
		return f.Catalog.Import(f.ctx, by, f.edit.Revision, "", catalog.File{Version: 2, Revision: f.edit.Revision, Connections: map[string]catalog.FileEntry{"mine": entry, "theirs": entry}})
	},
	"Catalog.PreviewImport": func(f *fixture, by access.Caller) (any, error) {
		entry := catalog.FileEntry{Settings: f.edit.Settings, OperatorSettings: catalog.OperatorSettings{Instructions: new("")}}
		return f.Catalog.PreviewImport(f.ctx, by, catalog.File{Version: 2, Connections: map[string]catalog.FileEntry{"theirs": entry}})
	},
	"Catalog.Plan": func(f *fixture, by access.Caller) (plan any, err error) {
		err = f.DB.Tx(f.ctx, func(tx *sqlx.Tx) error {
			plan, err = f.Catalog.Plan(f.ctx, tx, by, "theirs", f.edit)
			return err
		})
		return plan, err
	},

	"Catalog.ApplyMoves": func(f *fixture, by access.Caller) (any, error) {
		return nil, f.DB.Tx(f.ctx, func(tx *sqlx.Tx) error {
			connection, err := catalog.Get(f.ctx, tx, "theirs")
			if err != nil {
				return err
			}
			return f.Catalog.ApplyMoves(f.ctx, tx, by, []*catalog.Move{{Connection: connection}})
		})
	},

	"Inbox.ReadState": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.ReadState(f.ctx, by, "theirs", firstPage)
	},
	"Inbox.ResetState": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.ResetState(f.ctx, by, "theirs", f.stateRevision)
	},
	"messages.Get": func(f *fixture, by access.Caller) (any, error) { return messages.Get(f.ctx, f.DB, by, f.message) },
	"Inbox.Get":    func(f *fixture, by access.Caller) (any, error) { return f.inbox.Get(f.ctx, by, f.message) },
	"Inbox.List": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.List(f.ctx, by, "", firstPage, noWait())
	},
	"Inbox.List of one": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.List(f.ctx, by, "theirs", firstPage, noWait())
	},
	"Inbox.Conversations": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.Conversations(f.ctx, by, "", firstPage)
	},
	"Inbox.Conversations of one": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.Conversations(f.ctx, by, "theirs", firstPage)
	},
	"Inbox.ConversationsAmong": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.ConversationsAmong(f.ctx, by, "", firstPage, []messages.Place{{ConnectionKey: f.key, ConversationID: "room"}})
	},
	"Inbox.History": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.History(f.ctx, by, "theirs", "room", firstPage)
	},
	"Inbox.Refused": func(f *fixture, by access.Caller) (any, error) { return f.inbox.Refused(f.ctx, by, "theirs") },
	"Inbox.Attachment": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.Attachment(f.ctx, by, f.message, 0, fetchAttachment)
	},
	"Inbox.CachedAttachment": func(f *fixture, by access.Caller) (any, error) {
		return f.inbox.CachedAttachment(f.ctx, by, f.message, 0)
	},
	"Outbox.Get": func(f *fixture, by access.Caller) (any, error) { return f.outbox.Get(f.ctx, by, f.entry) },
	"Outbox.GetMany": func(f *fixture, by access.Caller) (any, error) {
		return f.outbox.GetMany(f.ctx, by, []string{fmt.Sprint(f.entry)})
	},
	"Outbox.List": func(f *fixture, by access.Caller) (any, error) {
		return f.outbox.List(f.ctx, by, messages.Filter{}, firstPage)
	},
	"Outbox.Cancel": func(f *fixture, by access.Caller) (any, error) { return f.outbox.Cancel(f.ctx, by, f.queued) },
	"Outbox.TryNow": func(f *fixture, by access.Caller) (any, error) { return f.outbox.TryNow(f.ctx, by, f.queued) },
	"Outbox.CancelAll": func(f *fixture, by access.Caller) (any, error) {
		return f.outbox.CancelAll(f.ctx, by, messages.Selection{})
	},
	"Outbox.TryAllNow": func(f *fixture, by access.Caller) (any, error) {
		return f.outbox.TryAllNow(f.ctx, by, messages.Selection{})
	},
	"Outbox.RetryAll": func(f *fixture, by access.Caller) (any, error) {
		return f.outbox.RetryAll(f.ctx, by, messages.FailedSelection{})
	},
	"Outbox.DiscardAll": func(f *fixture, by access.Caller) (any, error) {
		return f.outbox.DiscardAll(f.ctx, by, messages.FailedSelection{})
	},
	"Outbox.Preview": func(f *fixture, by access.Caller) (any, error) {
		return f.outbox.Preview(f.ctx, by, "theirs", messages.Draft{Text: "*" + marker + "*"})
	},
	"Outbox.SentFile": func(f *fixture, by access.Caller) (any, error) { return f.outbox.SentFile(f.ctx, by, f.queued, 0) },
	"Outbox.Retry":    func(f *fixture, by access.Caller) (any, error) { return f.outbox.Retry(f.ctx, by, f.entry, nil) },
	"Outbox.Discard":  func(f *fixture, by access.Caller) (any, error) { return nil, f.outbox.Discard(f.ctx, by, f.entry) },

	"Logs.Read":           func(f *fixture, by access.Caller) (any, error) { return f.logs.Read(f.ctx, by, "theirs", firstPage) },
	"Supervisor.Get":      func(f *fixture, by access.Caller) (any, error) { return f.supervisor.Get(f.ctx, by, "theirs") },
	"Supervisor.Discover": func(f *fixture, by access.Caller) (any, error) { return f.supervisor.Discover(f.ctx, by, firstPage) },
	"Supervisor.Attachment": func(f *fixture, by access.Caller) (any, error) {
		return f.supervisor.Attachment(f.ctx, by, f.message, 0)
	},
	"Supervisor.Save": func(f *fixture, by access.Caller) (any, error) { return f.supervisor.Save(f.ctx, by, "theirs", f.edit) },
	"Supervisor.SaveAndWait": func(f *fixture, by access.Caller) (any, error) {
		return f.supervisor.SaveAndWait(f.ctx, f.ctx, by, "theirs", f.edit)
	},
	"Supervisor.Delete": func(f *fixture, by access.Caller) (any, error) {
		return f.supervisor.Delete(f.ctx, by, "theirs", f.edit.Revision)
	},

	// A count cannot hold the marker, so each approval that is counted, and each crashed connection, stands for one.
	"Service.Overview": func(f *fixture, by access.Caller) (any, error) {
		f.DB.MustExec(`INSERT INTO approvals (id, kind, queued, authority, chat, session, run, asked_by, tool, card, handle, expires_at)
			VALUES ('a', 'tool', true, 'manager', 'room', 'room', '', '', '', '', '', now() + interval '1 day') ON CONFLICT DO NOTHING`)
		f.DB.MustExec(`INSERT INTO crashed_inputs (connection_key, at, times, op, version, digest, cause, unscreened, size)
			VALUES ($1, now(), 1, 'webhook', '1', '', '', false, 0)`, f.key)
		overview, err := f.maintenance.Overview(f.ctx, by)
		return strings.Repeat(marker, int(overview.PendingApprovals)+len(overview.Crashed)), err
	},
	"Service.EraseConversation": func(f *fixture, by access.Caller) (any, error) {
		return nil, f.maintenance.EraseConversation(f.ctx, by, "theirs", "room")
	},
	// Only the owner's web chat can be erased this way. A connection's chat never can.
	"Service.EraseRoot": func(f *fixture, by access.Caller) (any, error) {
		if err := f.maintenance.EraseRoot(f.ctx, by, "room"); fault.Code(err) != "not_found" {
			return nil, fmt.Errorf("erasing a connection's chat as a web chat: %v", err) //nolint:errorlint // It must not pass for a refusal.
		}
		return nil, f.maintenance.EraseRoot(f.ctx, by, "web")
	},
}

func noWait() <-chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}

func operatorOf(name string, connections ...string) access.Caller {
	operator := access.Operator(name, access.Admin)
	operator.Scope = access.Scope{Connections: connections}
	return operator
}

func (f *fixture) dump(t *testing.T) string {
	return f.Dump(t, "catalog", "connections", "inbox", "outbox", "conversations", "refused_senders", "files", "chats", "sessions", "audit_log")
}

func TestNoOperationReachesAConnectionOutsideTheCallersScope(t *testing.T) {
	outsiders := map[string]access.Caller{
		"the zero caller":                {},
		"a sender on another connection": access.Sender("mine", "ann"),
		"an admin of other connections":  operatorOf("ada", "mine", "their", "theirs2", "THEIRS", "%"),
	}
	for name, operation := range operations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			before := f.dump(t)
			try := func(by access.Caller) (read, changed bool, err error) {
				result, err := operation(f, by)
				shown := fmt.Sprintf("%s %v", testenv.Must(json.Marshal(result))(t), err)
				return strings.Contains(shown, marker), f.dump(t) != before, err
			}
			for who, by := range outsiders {
				if read, changed, err := try(by); read || changed || err != nil && fault.Code(err) == "" {
					t.Fatalf("%s: read %t, changed %t, error %v", who, read, changed, err)
				}
			}
			// The same call works within the scope, so it was the scope that stopped the others.
			if read, changed, err := try(operatorOf("owner", "mine", "theirs")); err != nil || !read && !changed {
				t.Errorf("the owner: read %t, changed %t, error %v", read, changed, err)
			}
		})
	}
}

func TestErasingAConversationSparesItsNamesakeOnAnotherConnection(t *testing.T) {
	t.Parallel()
	f := setup(t)
	tables := []string{"inbox", "outbox", "conversations", "refused_senders", "files", "chats", "sessions"}
	before := f.Dump(t, tables...)
	testenv.Check(t, f.maintenance.EraseConversation(f.ctx, operatorOf("ada", "mine"), "mine", "room"))
	conntest.Equal(t, "the tables", f.Dump(t, tables...), before)
}

func TestEveryMethodThatTakesACallerHasAScopeTest(t *testing.T) {
	for _, store := range []any{&catalog.Catalog{}, &messages.Inbox{}, &messages.Outbox{}, &supervisor.Supervisor{}, &supervisor.Logs{}, &maintenance.Service{}} {
		storeType := reflect.TypeOf(store)
		for method := range storeType.Methods() {
			name := storeType.Elem().Name() + "." + method.Name
			takesCaller := slices.Contains(slices.Collect(method.Type.Ins()), reflect.TypeFor[access.Caller]())
			// Retention is a setting of the whole host, which a permission guards. An upload belongs to no connection yet.
			if takesCaller && operations[name] == nil && name != "Service.SaveRetention" && name != "Outbox.AddFile" {
				t.Errorf("%s takes a caller, and is not in operations", name)
			}
		}
	}
}
