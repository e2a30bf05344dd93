import { api, url } from "../api.js";
import { el, find, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { row, showList } from "../list.js";
import { fileLabel, sendBadge } from "../outgoing.js";
import { badge, button, sentence, time, toast } from "../widgets.js";
import { conversationPath } from "../agent/sessions.js";

/** @typedef {import("../outgoing.js").Outgoing & {id: string, connection: string, conversation_id: string, message_ids: string[] | null}} Entry */

const section = find("#troubled");

/**
 * @param {Entry} entry
 * @param {"retry" | "discard"} action
 * @param {Parameters<typeof confirmThen>[0]} question
 * @param {string} outcome
 */
async function settle({ id }, action, question, outcome) {
  if (!(await confirmThen(question, () => api("POST", url`/api/v1/outbox/${id}/${action}`)))) return;
  await list.refresh();
  // The button that had the focus has gone with its row.
  section.focus();
  toast(outcome);
}

/** @param {Entry} entry */
function retry(entry) {
  const risk = (entry.status === "unknown" && "It may have arrived already. Look in the conversation on the platform first, or they may get it twice.") ||
    (Boolean(entry.message_ids?.length) && "Its first parts were sent, and they will get those twice.");
  const text = [el("div", { className: "stack tight" },
    el("p", {}, "The whole of it is queued again, at the end of its conversation."),
    risk && el("p", { className: "notice warning" }, risk))];
  return settle(entry, "retry", { title: "Send it again?", text, verb: "Retry", danger: Boolean(risk) }, "Queued again.");
}

/** @param {Entry} entry */
function discard(entry) {
  const text = ["It leaves this list, and can no longer be retried. It stays in the conversation's history."];
  return settle(entry, "discard", { title: "Discard it?", text, verb: "Discard", danger: true }, "Discarded.");
}

/** @param {Entry} entry */
function render(entry) {
  const { connection, conversation_id: conversation } = entry;
  return row(
    el("div", {}, el("a", { href: conversationPath(entry) }, el("bdi", {}, conversation)), el("small", {}, `On ${connection}`)),
    el("div", {},
      entry.action && badge(entry.action),
      el("span", { className: "clamped", dir: "auto" }, entry.text || (entry.files ?? []).map(fileLabel).join(", ")),
      el("small", {}, `${entry.author}, `, time(entry.created_at))),
    el("div", {}, sendBadge(entry), entry.reason && el("small", {}, sentence(entry.reason))),
    permissions.has("messages:write") && el("div", { className: "actions" }, button("Retry", () => retry(entry)), button("Discard", () => discard(entry), "small danger")));
}

const list = showList(section, { path: "/api/v1/outbox", key: "entries", topics: ["outbox"], search: "Search by recipient or reason", render });
