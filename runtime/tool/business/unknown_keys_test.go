package business_test

import "testing"

func TestAKeyThatWasMeantToProtectBlocksItsProvider(t *testing.T) {
	l := openLedger(t)
	for key, value := range (object{
		"subjectField": "clerk_id", "subject_feild": "clerk_id", "subject": "clerk_id", "force_approval_tools": []string{"addNote"}, "require_approval": true,
		"write_tool": []string{}, "read_only": true, "enabled": false, "deny": []string{"ledger.note"}, "options": object{"subject_field": "clerk_id"},
	}) {
		l.setRules(object{key: value}, nil)
		l.call("addNote", `{}`).Fault(403, "source_key_unknown", key)
		l.call("listEntries", `{}`).Fault(403, "source_key_unknown", key)
		l.h.Get(routePath+"/tool-check").Is("ready", "false", "problems.#.entry", `["`+key+`"]`, "providers.0.operations.0.refusal", "source_key_unknown")
		l.setRules(object{key: nil}, nil)
	}
	if called := l.counts()[2]; called != 0 {
		t.Errorf("%d operations were called", called)
	}

	l.setRules(object{"shard": 7, "enabled": true, "retry": object{"enabled": false}}, nil)
	l.h.Get(routePath+"/tool-check").Is("ready", "true", "ignored.#.entry", `["enabled","retry","shard"]`)
	l.call("addNote", `{}`).Is("state", "executed")
}

func TestTheOtherAgentSettingsTakeNoUnknownKey(t *testing.T) {
	h, _ := open(t)
	for _, part := range []string{"agent_direct", "agent_client"} {
		for _, key := range []string{"forceApprovalTools", "Force_Approval_Tools", "subject_field", "shard"} {
			h.Amend(routeSetup, object{part: object{"enabled": true, key: []string{"addNote"}}}).Fault(400, "invalid_request", key)
		}
	}
}
