import { api } from "../api.js";
import { el, find, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { row, showList } from "../list.js";
import { fileLabel, sendBadge } from "../messages.js";
import { badge, button, sentence, time, toast } from "../widgets.js";
import { conversationPath } from "../agent/sessions.js";

const section = find("#undelivered");

/**
 * @param {API.OutboxEntry} entry
 * @param {"retry" | "discard"} action
 * @param {Parameters<typeof confirmThen>[0]} question
 * @param {string} outcome
 */
async function confirmAction({ id }, action, question, outcome) {
  if (!(await confirmThen(question, () => api(`POST /api/v1/outbox/{id}/${action}`, { id })))) return;
  await list.refresh();
  // The button that had the focus has gone with its row.
  section.focus();
  toast(outcome);
}

/** @param {API.OutboxEntry} entry */
function retry(entry) {
  const risk = (entry.status === "unknown" && "It may have arrived already. Check the conversation on the platform first, or the recipient may get it twice.") ||
    (Boolean(entry.message_ids?.length) && "Its first parts were sent, so the recipient will get those twice.");
  const text = [el("div", { className: "stack tight" },
    el("p", {}, "The whole message is queued again, after any others for its conversation."),
    risk && el("p", { className: "notice warning" }, risk))];
  return confirmAction(entry, "retry", { title: "Retry this message?", text, verb: "Retry", danger: Boolean(risk) }, "Queued again.");
}

/** @param {API.OutboxEntry} entry */
function discard(entry) {
  const text = ["It leaves this list, and can no longer be retried. It stays in the conversation's history."];
  return confirmAction(entry, "discard", { title: "Discard this message?", text, verb: "Discard", danger: true }, "Discarded.");
}

/** @param {API.OutboxEntry} entry */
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

const list = showList(section, {
  read: (query) => api("GET /api/v1/outbox", query),
  entries: ({ entries }) => entries,
  topics: ["outbox"],
  search: "Search by recipient or reason",
  render,
});
