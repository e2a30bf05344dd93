// The retention form of the Host page.

import { api } from "../api.js";
import { find } from "../dom.js";
import { recordForm } from "../record.js";

export function editRetention() {
  recordForm(find("#retention"), {
    properties: {
      messages_days: { type: "integer", title: "Days to keep messages", description: "Received and sent. At least 7, so that a duplicate is still recognized." },
      files_days: { type: "integer", title: "Days to keep files", description: "Attachments, received and sent." },
      runs_days: { type: "integer", title: "Days to keep sessions", description: "Counted from the last activity. A session goes whole, with its runs and approvals." },
      logs_days: { type: "integer", title: "Days to keep logs", description: "Each connection's log." },
      audit_days: { type: "integer", title: "Days to keep the audit log", description: "Includes business tool calls and token usage. At least 7." },
    },
    topics: ["settings"],
    read: () => api("GET /admin/api/retention"),
    /** @param {API.Body<"PUT /admin/api/retention">} body */
    write: (body) => api("PUT /admin/api/retention", { body }),
  });
}
