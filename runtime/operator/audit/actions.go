package audit

import (
	"cmp"
	"strings"
)

// titles says each action in words. A test holds that every action in the source has one.
var titles = map[string]string{
	"agent.authorize":                 "Authorized a local agent",
	"agent.deny":                      "Denied a local agent's login",
	"agent.revoke":                    "Ended a local agent's login",
	"approval.decide":                 "Approved a call",
	"approval.withdraw":               "Withdrew an approval",
	"chat.go_on_without_instructions": "Let a conversation go on without its instructions",
	"chat.notes":                      "Changed a chat's instructions or memory",
	"chat.save":                       "Changed a chat's controls",
	"chat.stop":                       "Stopped the agent in a chat",
	"client.agent_setup":              "Changed a client's agent setup",
	"client.create":                   "Registered a client",
	"client.delete":                   "Deleted a client",
	"client.rotate_token":             "Replaced a client's token",
	"client.save":                     "Changed a client",
	"connection.account":              "Found a connection signed in to another account",
	"connection.delete":               "Deleted a connection",
	"connection.delete_crash":         "Deleted an input that a connector crashed on",
	"connection.request":              "Asked for a change of a connection",
	"connection.reset_state":          "Reset a connection's state",
	"connection.save":                 "Saved a connection",
	"connection.trace":                "Started a trace of a connection's calls",
	"connection.trace_stop":           "Stopped a trace of a connection's calls",
	"connector.abandon":               "Ended the trial of a connector's version",
	"connector.activate":              "Activated a connector's version",
	"connector.delete":                "Removed a connector",
	"connector.delete_version":        "Removed a connector's version",
	"connector.roll_back":             "Rolled back a release that failed its check",
	"connector.try":                   "Put a connection on trial with a connector's version",
	"connector.upload":                "Installed a connector",
	"conversation.erase":              "Erased a conversation",
	"draft.discard":                   "Discarded a draft",
	"draft.send":                      "Sent a draft",
	"drive.ask":                       "Stopped a Drive sync to ask",
	"drive.confirm":                   "Confirmed a Drive sync",
	"drive.empty_trash":               "Emptied a Drive trash",
	"drive.restore":                   "Restored files from a Drive trash",
	"drive.save":                      "Saved the Drive settings",
	"guide.delete":                    "Reset a file of the guide",
	"guide.save":                      "Saved a file of the guide",
	"host.drop_restored":              "Dropped restored records",
	"host.release":                    "Released the restored host",
	"host.restart":                    "Asked for a restart",
	"host.restart_cancel":             "Cancelled a restart",
	"host.restart_refused":            "Refused to restart",
	"host.restore":                    "Restored a backup",
	"host.rotate_key":                 "Replaced the master key",
	"host.update":                     "Asked for an update",
	"invocation.reconcile":            "Settled an uncertain write",
	"limits.save":                     "Saved the agent's limits",
	"model.delete":                    "Removed the model",
	"model.save":                      "Saved the model",
	"operator.change_password":        "Changed their own password",
	"operator.create":                 "Added an operator",
	"operator.delete":                 "Removed an operator",
	"operator.reset_password":         "Reset an operator's password",
	"operator.sign_in":                "Signed in",
	"operator.sign_in_failed":         "Failed to sign in",
	"operator.sign_out":               "Signed out",
	"operator.update":                 "Changed an operator",
	"outbox.cancel":                   "Cancelled a queued send",
	"outbox.cancel_all":               "Cancelled the queued sends",
	"outbox.discard":                  "Discarded a send",
	"outbox.discard_all":              "Discarded the failed sends",
	"outbox.retry":                    "Tried a send again",
	"outbox.retry_all":                "Tried the failed sends again",
	"outbox.try":                      "Tried a queued send at once",
	"outbox.try_all":                  "Tried the queued sends at once",
	"request.refuse":                  "Was refused a request",
	"retention.save":                  "Saved how long things are kept",
	"retention.sweep":                 "Deleted expired records",
	"route.agent_setup":               "Changed a route's agent setup",
	"route.create":                    "Made a route",
	"route.delete":                    "Deleted a route",
	"route.save":                      "Changed a route",
	"run.cancel":                      "Stopped a run",
	"sender.link":                     "Linked a chat account",
	"sender.unlink":                   "Unlinked a chat account",
	"session.erase":                   "Erased a chat in the panel",
	"signing.save":                    "Saved the signature policy",
	"token.create":                    "Made a token",
	"token.revoke":                    "Revoked a token",
	"tool.call":                       "Called a tool",
	"tool.refuse":                     "Was refused a tool call",
	"tool.replay":                     "Read an earlier call's result again",
	"tool.unsent":                     "Did not send a call after all",
	"toolset.accept":                  "Accepted changes of a tool catalog",
	"toolset.change":                  "Found changes in a tool catalog",
	"transcription.delete":            "Removed the transcription service",
	"transcription.save":              "Saved the transcription service",
	"update.delete":                   "Removed the update source",
	"update.save":                     "Saved the update source",
	"vpn.delete":                      "Deleted a VPN profile",
	"vpn.save":                        "Saved a VPN profile",
}

// title falls back on the action's own name, for a record that a later version wrote.
func title(action string, detail map[string]any) string {
	if action == "approval.decide" && detail["allow"] == false {
		return "Denied a call"
	}
	if changed, _ := detail["changed"].([]any); action == "chat.notes" && len(changed) > 0 {
		var notes []string
		for _, entry := range changed {
			change, _ := entry.(map[string]any)
			notes = append(notes, valueWords(change["field"]))
		}
		return "Changed a chat's " + strings.Join(notes, " and ")
	}
	return cmp.Or(titles[action], action)
}
