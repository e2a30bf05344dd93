// The retention card of the Host page: its form, and what the last sweep did.

import { api } from "../api.js";
import { el, fill, find } from "../dom.js";
import { confirmThen } from "../forms.js";
import { reconciler } from "../list.js";
import { follow } from "../live.js";
import { recordForm } from "../record-form.js";
import { badge, errorNotice, facts, sentence, time } from "../widgets.js";

// Only the end of a sweep sends an event, so one that runs and a folder that remains are polled.
const pollMilliseconds = 3000;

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

function followSweeps() {
  const show = reconciler(find("#retention .state"), sweepState);
  let unsettled = false;
  const refresh = follow(["settings"], async () => {
    try {
      const cleanup = await api("GET /admin/api/retention/sweep");
      unsettled = cleanup.running || cleanup.remaining_folders.length > 0;
      show([cleanup]);
      fill(find("#retention .failure"));
    } catch (error) {
      fill(find("#retention .failure"), errorNotice(error));
    }
  });
  setInterval(() => unsettled && !document.hidden && refresh(), pollMilliseconds);
}

/** @param {API.Reply<"POST /admin/api/retention/preview">["losses"][number]} loss */
function lossLine({ what, days, count, at_least: atLeast }) {
  const number = count === 0 && !atLeast ? "none yet" : `${atLeast ? "at least " : ""}${count.toLocaleString()}`;
  return el("span", {}, `${what} older than ${days === 1 ? "1 day" : `${days} days`}: ${number}`, el("br"));
}

/**
 * Asks before a save that keeps anything for less time.
 * @param {API.Body<"PUT /admin/api/retention">} body
 */
async function save(body) {
  const { losses } = await api("POST /admin/api/retention/preview", { body });
  const question = {
    title: "Keep data for less time?",
    text: [...losses.map(lossLine), el("br"), "These are permanently deleted now, and more as they reach that age. Only a backup can bring them back."],
    verb: "Save and delete",
    danger: true,
  };
  if (losses.length > 0 && !await confirmThen(question, async () => {})) return undefined;
  return api("PUT /admin/api/retention", { body });
}

export function editRetention() {
  followSweeps();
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
    write: save,
  });
}
