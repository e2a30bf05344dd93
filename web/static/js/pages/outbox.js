// The Outbox page: sends that wait, those that need an operator, and earlier ones.

import { api, url } from "../api.js";
import { catchFocus, el, find, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { row, showList } from "../list.js";
import { fileLabel, formerBadge, sendBadge } from "../messages.js";
import { badge, button, onPress, sentence, time, toast } from "../widgets.js";
import { conversationPath } from "../agent/sessions.js";

const section = find("#undelivered");
const queuedSection = find("#queued");
const mayWrite = permissions.has("messages:write");
const topics = ["outbox", "catalog"];
// A message becomes stuck by waiting for a minute, which no event announces.
const refreshMilliseconds = 15000;
const clock = new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "numeric", minute: "2-digit", second: "2-digit" });

/** The stuck messages that the page shows, which are all that its buttons may act on. */
let shown = { count: 0, selection: { status: "stuck", q: "", queued_before: "" } };
/** The same for the messages that wait for a decision. */
let shownFailed = { failed: 0, unknown: 0, retryable: 0, selection: { q: "", failed_before: "" } };

/**
 * @param {() => Promise<unknown>} action
 * @param {Parameters<typeof confirmThen>[0]} question
 * @param {string} outcome
 */
async function confirmAction(action, question, outcome) {
  if (!(await confirmThen(question, action))) return;
  await undelivered.refresh();
  catchFocus(section);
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

/** @param {number} count */
function messageCount(count) {
  return count === 1 ? "1 message" : `${count.toLocaleString()} messages`;
}

/** @param {string} search */
function matching(search) {
  return search ? ` matching “${search}”` : "";
}

async function retryAll() {
  await undelivered.refresh();
  const { failed, unknown, retryable, selection } = shownFailed;
  const text = [el("div", { className: "stack tight" },
    el("p", {}, "Their unsent parts will be sent, in each conversation's order, from every page of this list."),
    unknown > 0 && el("p", {}, `Left out: ${messageCount(unknown)} that may have arrived. Check each on the platform, and retry it by itself.`),
    failed > retryable && el("p", {}, `Left out: ${messageCount(failed - retryable)} whose connection cannot send.`))];
  const question = { title: `Retry ${messageCount(retryable)}${matching(selection.q)}?`, text, verb: "Retry all" };
  await confirmOnAll(question, () => api("POST /api/v1/outbox/retry", { body: selection }), "Queued again");
}

async function discardAll() {
  await undelivered.refresh();
  const { failed, unknown, selection } = shownFailed;
  const text = ["They leave every page of this list, and can no longer be retried. They stay in their conversations' history. Messages that fail from now on are kept."];
  const question = { title: `Discard ${messageCount(failed + unknown)}${matching(selection.q)}?`, text, verb: "Discard all", danger: true };
  await confirmOnAll(question, () => api("POST /api/v1/outbox/discard", { body: selection }), "Discarded");
}

/**
 * @param {Parameters<typeof confirmThen>[0]} question
 * @param {() => Promise<{count: number, more: boolean}>} action
 * @param {string} done
 */
async function confirmOnAll(question, action, done) {
  let result = { count: 0, more: false };
  if (!(await confirmThen(question, async () => { result = await action(); }))) return;
  await undelivered.rewind();
  catchFocus(section);
  toast(`${done}: ${messageCount(result.count)}.${result.more ? " More remain; do it again for those." : ""}`);
}

/** @param {string} outcome */
async function reportOnQueue(outcome) {
  await queued.refresh();
  catchFocus(queuedSection.hidden ? section : queuedSection);
  toast(outcome);
}

/** @param {API.OutboxEntry} entry */
async function cancel(entry) {
  const sent = entry.message_ids?.length ?? 0;
  const text = [sent ? `${sent} of its parts ${sent === 1 ? "has" : "have"} arrived. The rest will not be sent.` : "It will not be sent.",
    entry.sending && " An attempt is under way, though, and may still arrive.", " It stays in the conversation's history."];
  let result = entry;
  const withdraw = async () => { result = await api("POST /api/v1/outbox/{id}/cancel", { id: entry.id }); };
  if (!(await confirmThen({ title: "Cancel this message?", text, verb: "Cancel the message", refuse: "Keep it", danger: true }, withdraw))) return;
  await reportOnQueue(result.status === "cancelled" ? "Cancelled." : sentence(result.reason || "it had been sent already"));
}

/** @param {API.OutboxEntry} entry */
async function tryNow(entry) {
  await api("POST /api/v1/outbox/{id}/try", { id: entry.id });
  await reportOnQueue("Trying now.");
}

/** Reads the list again first, since it may not have caught up with the search box. */
async function currentSelection() {
  await queued.refresh();
  return shown;
}

async function cancelAll() {
  const { count, selection } = await currentSelection();
  const title = `Cancel ${messageCount(count)}${matching(selection.q)}?`;
  const text = ["Their unsent parts will not be sent, on any page of this list. An attempt that is under way may still arrive. Messages that are queued from now on are kept."];
  let result = { count: 0, more: false };
  const withdraw = async () => { result = await api("POST /api/v1/outbox/cancel", { body: selection }); };
  if (!(await confirmThen({ title, text, verb: "Cancel the messages", refuse: "Keep them", danger: true }, withdraw))) return;
  await reportOnQueue(`Cancelled ${messageCount(result.count)}.${result.more ? " More remain; cancel again for those." : ""}`);
}

async function tryAll() {
  const { selection } = await currentSelection();
  const { count, more } = await api("POST /api/v1/outbox/try", { body: selection });
  await reportOnQueue(count ? `Trying ${messageCount(count)} now.${more ? " More remain; try again for those." : ""}` : "They are being tried already.");
}

/**
 * The cells that every list has.
 * @param {API.OutboxEntry} entry
 */
function cells(entry) {
  const { connection, former_connection: former } = entry;
  const linked = !former && permissions.has("connections:read");
  return [
    el("div", {},
      el("a", { href: conversationPath(entry) }, el("bdi", {}, entry.conversation_name)),
      el("small", {}, "On ", linked ? el("a", { href: url`/connections/${connection}` }, connection) : connection),
      formerBadge(entry)),
    el("div", {},
      entry.action && badge(entry.action),
      el("span", { className: "clamped", dir: "auto" }, entry.text || (entry.files ?? []).map(fileLabel).join(", ")),
      el("small", {}, `${entry.author}, `, time(entry.created_at))),
    el("div", {}, sendBadge(entry), entry.reason && el("small", {}, sentence(entry.reason))),
  ];
}

/** @param {API.OutboxEntry} entry */
function nextTry({ next_try_at: at, can_try_now: waits, sending, cancelling }) {
  if (cancelling) return "None";
  if (sending) return "Under way";
  if (!at) return "When the connection runs";
  return waits ? el("time", { dateTime: at, title: at }, clock.format(new Date(at))) : "At its turn";
}

/** @param {API.OutboxEntry} entry */
function queuedRow(entry) {
  return row(...cells(entry), nextTry(entry), mayWrite && !entry.cancelling && el("div", { className: "actions" },
    entry.can_try_now && button("Try now", () => tryNow(entry)), button("Cancel", () => cancel(entry), "small danger")));
}

/** @param {API.OutboxEntry} entry */
function undeliveredRow(entry) {
  const [to, message, outcome] = cells(entry);
  if (entry.retry_refusal) outcome.append(el("small", {}, sentence(`it cannot be retried: ${entry.retry_refusal}`)));
  return row(to, message, outcome, mayWrite && el("div", { className: "actions" },
    !entry.retry_refusal && button("Retry", () => retry(entry)), button("Discard", () => discard(entry), "small danger")));
}

/** @param {{limit?: string, after?: string, q?: string}} query */
async function readQueued(query) {
  const allClear = find("#all-clear");
  const reply = await api("GET /api/v1/outbox", { ...query, status: "queued" }).catch((error) => {
    allClear.hidden = true;
    throw error;
  });
  const { stuck: count = 0, postponed = 0, entries } = reply;
  shown = { count, selection: { status: "stuck", q: query.q ?? "", queued_before: reply.as_of } };
  allClear.hidden = count > 0 || Boolean(query.q);
  queuedSection.hidden = entries.length === 0 && !query.q && !query.after;
  find("#stuck").textContent = count ? `${messageCount(count)}${matching(query.q ?? "")} ${count === 1 ? "is" : "are"} stuck.` : "";
  if (mayWrite) {
    find("#cancel-all").hidden = count === 0 || entries.length === 0;
    find("#try-all").hidden = postponed === 0 || entries.length === 0;
  }
  return reply;
}

const queued = showList(queuedSection, {
  read: readQueued,
  entries: ({ entries }) => entries,
  topics: [...topics, "status"],
  search: "Search waiting messages",
  render: queuedRow,
});
setInterval(() => queuedSection.hidden || queued.refresh(), refreshMilliseconds);
if (mayWrite) {
  onPress(find("#try-all"), tryAll);
  onPress(find("#cancel-all"), cancelAll);
}

/** @param {{limit?: string, after?: string, q?: string}} query */
async function readUndelivered(query) {
  const reply = await api("GET /api/v1/outbox", query);
  const { failed = 0, unknown = 0, retryable = 0 } = reply;
  shownFailed = { failed, unknown, retryable, selection: { q: query.q ?? "", failed_before: reply.as_of } };
  if (mayWrite) {
    find("#retry-all").hidden = retryable === 0;
    find("#discard-all").hidden = failed + unknown === 0;
  }
  return reply;
}

const undelivered = showList(section, {
  read: readUndelivered,
  entries: ({ entries }) => entries,
  topics,
  search: "Search failed and unknown messages",
  render: undeliveredRow,
});
if (mayWrite) {
  onPress(find("#retry-all"), retryAll);
  onPress(find("#discard-all"), discardAll);
}

/** @type {HTMLSelectElement} */
const outcomeChoice = find("#outcome");
const finished = showList(find("#finished"), {
  read: (query) => api("GET /api/v1/outbox", { ...query, status: outcomeChoice.value }),
  entries: ({ entries }) => entries,
  topics,
  limit: 20,
  search: "Search earlier sends",
  render: (entry) => row(...cells(entry)),
});
outcomeChoice.onchange = () => finished.rewind();
