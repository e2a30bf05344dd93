package control_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// outcome calls a tool, denies it if it asks, and returns R for refused, ? for asked and Y for neither.
func (r *room) outcome(t *testing.T, turn *hosttest.Turn, tool string, arguments object) byte {
	replies := make(chan hosttest.Reply, 1)
	go func() { replies <- turn.Call(tool, arguments) }()
	testenv.Eventually(t, tool+" ends or asks", func() bool {
		return len(replies) > 0 || r.Get("/api/v1/approvals?status=pending").Get("approvals.#").Int() > 0
	})
	if len(replies) == 0 {
		r.Decide(false)
		(<-replies).Fault(403, "approval_denied")
		return '?'
	}
	if reply := <-replies; reply.Status == 403 {
		reply.Fault(403, "forbidden")
		return 'R'
	} else if reply.Status != 200 && reply.Status != 409 {
		t.Errorf("%s: %d %s", tool, reply.Status, reply.Body)
	}
	return 'Y'
}

func TestWhoIsRefusedAskedAndNeither(t *testing.T) {
	testenv.Program(t, "bwrap")
	allowed := t.TempDir()
	r := open(t, func(c *host.Config) { c.AllowedRoot = allowed })
	// For a participant, a manager and an admin, each with no mode, in Auto mode and in Admin mode.
	const (
		anyone        = "YYY YYY YYY"
		managersAsked = "RRR ??? ???"
		adminsAsked   = "RRR RRR ???"
		workspace     = "RYR RYR RYY"
	)
	rows := []struct {
		tool      string
		arguments object
		want      string
	}{
		{"set_channel_admin_mode", off, adminsAsked},
		{"set_channel_bash", on, managersAsked},
		{"set_channel_auto_mode", on, managersAsked},
		{"set_channel_network", off, adminsAsked},
		{"get_channel_vpn_status", object{}, anyone},
		{"set_channel_vpn", on, managersAsked},
		{"get_channel_workdir", object{}, anyone},
		{"set_channel_workdir", object{"path": allowed}, adminsAsked},
		{"clear_channel_workdir", object{}, adminsAsked},
		{"list_folders", object{}, "RRR RRR YYY"},
		{"get_channel_drive_folder", object{}, anyone},
		{"sync_channel_drive", object{}, anyone},
		{"set_channel_drive_folder", object{"link": "https://drive.google.com/drive/folders/example-folder-id"}, adminsAsked},
		{"clear_channel_drive_folder", object{}, adminsAsked},
		{"update_gateway", object{}, "RRR RRR ?YY"},
		{"restart_gateway", object{}, "RRR RRR ??Y"},
		{"get_gateway_guide", object{"file": "SKILL.md"}, anyone},
		{"update_gateway_guide", object{"file": "references/reporting.md", "content": "# Reporting"}, adminsAsked},
		{"reset_gateway_guide", object{}, adminsAsked},
		{"bash", object{"command": "true"}, workspace},
		{"write_file", object{"path": "a.txt", "content": "a"}, workspace},
	}
	for m, mode := range []string{"no", "Auto", "Admin"} {
		r.set(object{"auto_mode": mode == "Auto", "admin_mode": mode == "Admin"})
		for s, sender := range []string{"pat", "max", "ada"} {
			turn := r.turn(sender)
			for _, row := range rows {
				got, want := r.outcome(t, turn, row.tool, row.arguments), row.want[4*s+m]
				if got != want || turn.Offers(row.tool) == (want == 'R') {
					t.Errorf("%s for %s in %s mode: %c, want %c; offered: %t", row.tool, sender, mode, got, want, turn.Offers(row.tool))
				}
				if want != 'R' && s == 2 && m == 0 {
					turn.Call(row.tool, `{"conversation_id": "b"}`).Fault(400, "invalid_request", "conversation_id")
				}
			}
			turn.Finish("")
		}
	}
}

func TestAControlIsDecidedOnlyWithItsOwnAuthority(t *testing.T) {
	r := open(t)
	turn := r.turn("ada")
	bash := turn.Begin("set_channel_bash", on)
	handle := r.bot.Prompt("a")
	r.bot.Answer("a", "pat", handle, true)
	r.bot.WaitReply("a", "manager")
	r.Operator("eda", "editor").Post("/api/v1/approvals/"+r.Pending().Get("id").String(), object{"allow": true}).Fault(403, "forbidden")
	r.bot.Answer("a", "max", handle, true)
	bash().Is("result.bash", "true")
	r.bot.WaitReply("a", "Approved")

	network := turn.Begin("set_channel_network", on)
	handle = r.bot.Prompt("a")
	r.bot.Answer("a", "max", handle, true)
	r.bot.WaitReply("a", "admin")
	r.bot.Answer("a", "ada", handle, true)
	network().Is("result.network", "true")
	r.Get("/api/v1/chats/"+r.bot.Chat("b")).Is("bash", "false", "network", "false")
	if other := r.turnIn("b", "max"); other.Offers("set_channel_bash") {
		t.Error("a manager of one conversation manages another")
	}
}

func TestAuthorityThatIsWithdrawnStopsAWaitingCall(t *testing.T) {
	r := open(t)
	r.set(object{"bash": true})
	for _, c := range []struct {
		sender, tool string
		arguments    object
		withdraw     func()
	}{
		{"max", "set_channel_auto_mode", on, func() { r.set(object{"managers": []string{}}) }},
		{"ada", "set_channel_network", on, func() { r.Delete("/admin/api/links?connection=bot&sender_id=ada").Want(204) }},
		{"pat", "write_file", object{"path": "a", "content": "a"}, func() { r.bot.Admit("max") }},
	} {
		turn := r.turn(c.sender)
		reply := turn.Begin(c.tool, c.arguments)
		r.Pending()
		c.withdraw()
		r.Decide(true)
		reply().Fault(403, "forbidden", "no longer")
		turn.Finish("")
	}
	r.Get("/api/v1/chats/"+r.chat).Is("auto_mode", "false", "network", "false")
	r.turn("max").Call("list_files", nil).Is("result.files.#", "0")
}
