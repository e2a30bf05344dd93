// The retention card of the Host page: its form, and what the last sweep did.

import { api } from "../api.js";
import { el, fill, find } from "../dom.js";
import { reconciler } from "../list.js";
import { follow } from "../live.js";
import { recordForm } from "../record.js";
import { badge, errorNotice, facts, sentence, time } from "../widgets.js";

/** @param {API.Reply<"GET /admin/api/retention/sweep">} cleanup */
function sweepState({ last, running, remaining_folders: folders }) {
  const tables = last?.tables ?? [];
  const failed = tables.filter(({ error }) => error);
  const removed = tables.filter((table) => table.removed > 0).map(({ what, removed: count }) => el("div", {}, `${what}: ${count.toLocaleString()}`));
  return el("div", { className: "stack tight" },
    facts({
      "Last sweep": [last ? time(last.ended_at) : "None yet.", " ", last && (failed.length > 0 ? badge("Incomplete", "bad") : badge("Complete", "good")), " ", running && badge("Sweeping")],
      Removed: last && removed.length === 0 ? ["Nothing"] : removed,
    }),
    ...failed.map(({ what, error }) => el("p", { className: "notice bad" }, `${what} could not be swept: ${error}. The host tries again within five minutes.`)),
    ...folders.map(({ erased_at: erased, error }) => el("p", { className: "notice bad" },
      "The folder of a chat that was erased on ", time(erased), ` is still on the disk. ${sentence(error ?? "")} The host tries again every minute.`)));
}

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
