package audit

import (
	"cmp"
	"strings"
	"unicode/utf8"
)

// labels are the panel's names for the fields whose keys read otherwise.
var labels = map[string]string{
	// Clients and routes
	"agent_authorize_url": "Authorization page", "allowed_routes": "Allowed workspaces",
	"agent_client.active_tool_limit": "Active tool limit", "agent_client.enabled": "Local agent enabled", "agent_client.instructions": "Instructions",
	"agent_client.system_info.boundaries": "Boundaries", "agent_client.system_info.domains": "Typical domains",
	"agent_client.system_info.name": "System name", "agent_client.system_info.summary": "Short purpose",
	"agent_direct": "Tool calls enabled", "agent_direct.enabled": "Tool calls enabled",
	"agent_direct.force_approval_tools": "Additional approvals", "agent_direct.write_tools": "Allowed write operations", "providers": "Tool providers",
	// Connections
	"admission.allowed_conversation_ids": "Allowed conversations", "admission.allowed_user_ids": "Allowed user IDs",
	"admission.allowed_usernames": "Allowed usernames", "admission.private_chats_only": "Private chats only",
	"allow_private": "Private addresses", "auto_reply": "Reply without approval", "ca": "Certificate authority",
	"chat_approvals": "Allow approvals in chat", "plugin": "Connector", "sender_links": "Let operators link their chat accounts",
	// A chat's controls
	"admin_mode": "Admin", "auto_mode": "Auto", "network": "Allow the network", "share_workdir": "Share it with another conversation",
	"vpn": "Use the VPN", "vpn_profile": "VPN profile", "workdir": "Custom folder",
	// The model and its limits
	"base_url": "Address", "context_tokens": "Context size", "max_tokens": "Longest answer",
	"runs_per_sender_per_minute": "Runs per sender in a minute", "runs_per_sender_without_pause": "Runs per sender without a pause",
	"tokens_per_connection_per_day": "Tokens per connection in a day",
	// The host
	"audit_days": "Days to keep the audit log", "files_days": "Days to keep files", "logs_days": "Days to keep logs",
	"messages_days": "Days to keep messages", "runs_days": "Days to keep sessions",
	"interval_minutes": "Minutes between syncs", "syncs": "Sync with Drive",
	// Facts that no form has
	"agent_session": "Login", "allow": "Allowed", "edit": "Set", "invocation_id": "Call", "principal": "User", "token_id": "Token number",
}

// actionLabels are those that hold for one action, since other records have the same key.
var actionLabels = map[string]map[string]string{
	"client.agent_setup": {"enabled": "Client enabled"},
	"connection.save":    {"agent": "Let the agent read messages"},
	"drive.save":         {"remote": "Another remote"},
}

// sourceLabels are those of a tool source, whose fields are "tool_sources.PROVIDER.KEY".
var sourceLabels = map[string]string{"allow": "Provider scope allowlist", "readonly_tools": "Operations marked read-only", "subject_field": "Subject field"}

// choices are the panel's names for the values of a field.
var choices = map[string]map[string]string{"permission": {"read": "Read-only", "readwrite": "Read and write"}}

func choiceWords(field, value string) string { return cmp.Or(choices[field][value], value) }

func label(action, field string) string {
	if known := cmp.Or(actionLabels[action][field], labels[field]); known != "" {
		return known
	}
	if path, inSource := strings.CutPrefix(field, "tool_sources."); inSource {
		if dot := strings.LastIndexByte(path, '.'); dot >= 0 {
			return cmp.Or(sourceLabels[path[dot+1:]], "The key "+path[dot+1:]) + " of " + path[:dot]
		}
	}
	return capitalized(strings.NewReplacer("_", " ", ".", " ").Replace(field))
}

func capitalized(text string) string {
	_, size := utf8.DecodeRuneInString(text)
	return strings.ToUpper(text[:size]) + text[size:]
}
