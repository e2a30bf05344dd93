// Pending approvals, how one is shown, and the requests that change one.

import { api } from "../api.js";
import { el } from "../dom.js";
import { follow } from "../live.js";
import { badge, sentence } from "../widgets.js";
import { callLooks } from "./outcomes.js";
import { conversationPath, ownerName } from "./sessions.js";

/** The most approvals that a listener is given. */
export const maxPending = 100;

/** @typedef {(pending: API.Approval[]) => unknown} Listener */

/** @type {Listener[]} */
const listeners = [];
/** @type {{approvals: API.Approval[]} | undefined} */
let latest;

const refresh = follow(["approvals"], async () => {
  // On an error, keep the last list: live.js reports an unreachable host, and reloads this when it reconnects.
  latest = await api("GET /api/v1/approvals", { status: "pending", limit: String(maxPending) }).catch(() => latest);
  listeners.forEach(notify);
});

/** @param {Listener} listener */
function notify(listener) {
  if (latest) listener(latest.approvals.toReversed());
}

/**
 * Calls a function with the latest pending approvals, oldest first, whenever they may have changed.
 * @param {Listener} listener
 */
export function onPending(listener) {
  listeners.push(listener);
  notify(listener);
}

/**
 * Shows a text as it is. Characters that are invisible, or that reorder the text around them, are escaped and marked.
 * @param {string} text
 */
export function textBlock(text) {
  // With a group in the pattern, every second piece is a match.
  const pieces = text.split(/((?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u);
  const block = el("pre", { className: "code" });
  for (const [index, piece] of pieces.entries()) block.append(index % 2 ? el("mark", {}, `\\u{${piece.codePointAt(0)?.toString(16)}}`) : piece);
  return block;
}

/** @param {unknown} value */
export function jsonBlock(value) {
  return textBlock(JSON.stringify(value ?? {}, null, 2));
}

/**
 * Shows the arguments or the result of one of the host's own tools: a text as text, and a switch as on or off.
 * @param {unknown} fields
 */
export function fieldsBlock(fields) {
  const shown = (/** @type {unknown} */ value) => {
    if (typeof value === "boolean") return value ? "on" : "off";
    if (value === "") return el("span", { className: "hint" }, "empty");
    return typeof value === "string" ? textBlock(value) : typeof value === "number" ? String(value) : jsonBlock(value);
  };
  return el("dl", { className: "values" }, ...Object.entries(fields ?? {}).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, shown(value))]));
}

/** @param {API.Approval} approval */
export function callDetails({ id, notes, arguments: values, queued, withheld, unreadable }) {
  if (withheld) return [el("p", { className: "hint" }, "Only those who may decide this call, and admins, can see its arguments.")];
  if (unreadable) return [el("p", { className: "notice bad" }, `The approval ${id} is damaged, so its call cannot be shown or approved.`)];
  // A business system tells "true" from true, so its arguments stay JSON.
  return [notes.length > 0 && el("ul", { className: "notes" }, ...notes.map((note) => el("li", {}, note))), queued ? jsonBlock(values) : fieldsBlock(values)];
}

/**
 * Says who asked, and in which conversation.
 * @param {API.Approval} approval
 */
export function asker(approval) {
  const place = approval.connection && el("a", { href: conversationPath(approval) }, el("bdi", {}, ownerName({ ...approval, operator: "" })));
  return [el("bdi", {}, approval.asked_by), place && " in ", place];
}

/** @type {Record<string, import("../widgets.js").Look>} */
const looks = { ...callLooks, pending: callLooks.waiting, approved: ["Approved", "good"] };

/**
 * Says how an approval ended, who or what ended it, and what became of an approved business call.
 * @param {API.Approval} approval
 */
export function outcome({ status, outcome: result, reason, decided_by: decider }) {
  return [
    badge(...looks[status]),
    result !== status && result in callLooks && badge(...callLooks[result]),
    reason ? el("small", {}, sentence(reason)) : decider && el("small", {}, status === "stopped" || status === "expired" ? "It had been approved by " : "Decided by ", el("bdi", {}, decider)),
  ];
}

/** @param {API.Approval} approval */
export function mayTakeBack({ status, used, may_decide: mayDecide }) {
  return status === "approved" && !used && mayDecide;
}

/** @param {API.Approval} approval */
export function takeBack({ id }) {
  return api("POST /api/v1/approvals/{id}/withdraw", { id }).finally(refresh);
}

/**
 * @param {API.Approval} approval
 * @param {boolean} allow
 */
export function decide({ id }, allow) {
  return api("POST /api/v1/approvals/{id}", { id, body: { allow } }).finally(refresh);
}
