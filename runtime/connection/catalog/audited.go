package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// auditDetail returns what the audit log keeps of a save.
func (p *Plan) auditDetail() audit.Detail {
	detail := audit.Detail{"plugin": p.After.Plugin, "secrets_changed": append([]string{}, p.entered...)}
	changed := audit.Changes(p.Before.audited(p.auditedSettings(p.savedConfig, p.stored)), p.After.audited(p.auditedSettings(p.Config, p.secrets)))
	properties := manifest.Properties(p.Manifest)
	for i, change := range changed {
		if name, isSetting := strings.CutPrefix(change.Field, "setting."); isSetting {
			title, _ := properties[name]["title"].(string)
			changed[i].Label = fmt.Sprintf("%.80s", cmp.Or(title, name))
		}
	}
	// An empty list reads as "Nothing changed".
	if len(changed) > 0 || len(p.entered) == 0 {
		detail["changed"] = changed
	}
	return detail
}

// audited returns the connection as audit.Changes should compare it.
func (c *Connection) audited(settings map[string]any) audit.Detail {
	if c == nil {
		return nil
	}
	admission := c.Admission.V
	admission.IDs = IDRules{}
	return audit.Detail{
		"enabled": c.Enabled, "allow_private": c.AllowPrivate, "auto_reply": c.AutoReply, "chat_approvals": c.ChatApprovals, "routes": c.Routes,
		"sender_links": c.SenderLinks, "admission": admission, "agent": c.Agent, "principals": c.Principals.V, "main_session_id": c.MainSessionID,
		"instructions": audit.Summary(c.Instructions), "ca": audit.Summary(c.CA), "model": c.Model, "setting": settings,
	}
}

// auditedSettings summarizes free text, since someone may have pasted a secret there. It compares
// a masked value by the whole of it, so that a change behind the mask is recorded too.
func (p *Plan) auditedSettings(config map[string]any, sealed secrets) map[string]any {
	settings, addresses, properties := map[string]any{}, grant.AddressFields(p.Manifest), manifest.Properties(p.Manifest)
	for name, value := range config {
		switch settings[name] = value; value := value.(type) {
		case string:
			whole := cmp.Or(sealed[sealedSetting+name].value, value)
			if options, _ := properties[name]["enum"].([]any); slices.Contains(addresses, name) {
				settings[name] = audit.Origin(whole)
			} else if !slices.Contains(options, any(value)) {
				settings[name] = audit.Summary(whole)
			}
		case []any, map[string]any:
			text, _ := json.Marshal(value) // It was decoded from JSON.
			settings[name] = audit.Summary(string(text))
		}
	}
	return settings
}
