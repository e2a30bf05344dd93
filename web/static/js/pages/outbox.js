import { api } from "../api.js";
import { el, find, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { row, showList } from "../list.js";
import { fileLabel, formerBadge, sendBadge } from "../messages.js";
import { badge, button, sentence, time, toast } from "../widgets.js";
import { conversationPath } from "../agent/sessions.js";

const section = find("#undelivered");

/**
 * @param {() => Promise<unknown>} action
 * @param {Parameters<typeof confirmThen>[0]} question
 * @param {string} outcome
 */
async function confirmAction(action, question, outcome) {
  if (!(await confirmThen(question, action))) return;
  await list.refresh();
  // The button that had the focus has gone with its row.
  section.focus();
  toast(outcome);
}

/** @param {API.OutboxEntry} entry */
function whatIsSent({ message_ids: ids, part_count: count }) {
  const sent = ids?.length ?? 0;
  if (sent === 0) return "The whole message will be sent.";
  const rest = (!count && `Everything from part ${sent + 1} on`) || (sent + 1 === count ? `Only part ${count} of ${count}` : `Only parts ${sent + 1} to ${count}`);
  return `${rest} will be sent. ${sent === 1 ? "The first part has" : `The first ${sent} parts have`} arrived, and will not be sent again.`;
}

/** @param {API.OutboxEntry} entry */
function retry(entry) {
  const risk = entry.status === "unknown";
  const doubtful = (entry.part_count ?? 0) > 1 ? `Part ${(entry.message_ids?.length ?? 0) + 1}` : "It";
  const text = [el("div", { className: "stack tight" },
    el("p", {}, whatIsSent(entry), entry.next_part && " The unsent text begins:"),
    entry.next_part && el("blockquote", { className: "clamped muted", dir: "auto" }, entry.next_part),
    risk && el("p", { className: "notice warning" }, `${doubtful} may have arrived already. It keeps its key, but most platforms ignore that. ` +
      "Check the conversation on the platform first, or the recipient may get it twice."))];
  const send = () => api("POST /api/v1/outbox/{id}/retry", { id: entry.id, retries: String(entry.retries) });
  return confirmAction(send, { title: "Retry this message?", text, verb: "Retry", danger: risk }, "Queued again.");
}

/** @param {API.OutboxEntry} entry */
function discard(entry) {
  const text = ["It leaves this list, and can no longer be retried. It stays in the conversation's history."];
  return confirmAction(() => api("POST /api/v1/outbox/{id}/discard", { id: entry.id }), { title: "Discard this message?", text, verb: "Discard", danger: true }, "Discarded.");
}

/** @param {API.OutboxEntry} entry */
function render(entry) {
  const { connection, conversation_id: conversation } = entry;
  return row(
    el("div", {}, el("a", { href: conversationPath(entry) }, el("bdi", {}, conversation)), el("small", {}, `On ${connection}`), formerBadge(entry)),
    el("div", {},
      entry.action && badge(entry.action),
      el("span", { className: "clamped", dir: "auto" }, entry.text || (entry.files ?? []).map(fileLabel).join(", ")),
      el("small", {}, `${entry.author}, `, time(entry.created_at))),
    el("div", {}, sendBadge(entry), entry.reason && el("small", {}, sentence(entry.reason))),
    permissions.has("messages:write") && el("div", { className: "actions" },
      !entry.former_connection && button("Retry", () => retry(entry)), button("Discard", () => discard(entry), "small danger")));
}

const list = showList(section, {
  read: (query) => api("GET /api/v1/outbox", query),
  entries: ({ entries }) => entries,
  topics: ["outbox", "catalog"],
  search: "Search by recipient or reason",
  render,
});
