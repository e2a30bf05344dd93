// Pending approvals, how one is shown, and the requests that change one.

import { api } from "../api.js";
import { el } from "../dom.js";
import { follow } from "../live.js";
import { badge, sentence } from "../widgets.js";
import { outcomeLook } from "./outcomes.js";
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
 * Puts a text in an element as it is. Characters that are invisible, or that reorder the text around them, are escaped and marked.
 * @param {HTMLElement} block
 * @param {string} text
 */
function withText(block, text) {
  // With a group in the pattern, every second piece is a match.
  const pieces = text.split(/((?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u);
  for (const [index, piece] of pieces.entries()) block.append(index % 2 ? el("mark", {}, `\\u{${piece.codePointAt(0)?.toString(16)}}`) : piece);
  return block;
}

/** @param {string} text */
export function textBlock(text) {
  return withText(el("pre", { className: "code" }), text);
}

/**
 * Reports whether a value has parts. A large integer is an object too, but is written as its digits.
 * @param {unknown} value
 * @returns {value is object}
 */
export function hasParts(value) {
  return typeof value === "object" && value !== null && Object.keys(value).length > 0 && !(Object.getPrototypeOf(value) === null && "rawJSON" in value);
}

/**
 * Shows a business call's arguments. Its system tells "true" from true, so only a text is in a box.
 * @param {unknown} value
 * @returns {HTMLElement}
 */
export function typedBlock(value) {
  if (typeof value === "string") return value ? textBlock(value) : el("span", { className: "hint" }, "empty text");
  if (!hasParts(value)) return el("span", {}, JSON.stringify(value ?? null));
  if (Array.isArray(value)) return el("ol", { className: "values" }, ...value.map((item) => el("li", {}, typedBlock(item))));
  return el("dl", { className: "values" }, ...Object.entries(value).flatMap(([name, item]) => [withText(el("dt", {}), name), el("dd", {}, typedBlock(item))]));
}

/**
 * Shows the arguments or the result of one of the host's own tools: a text as text, and a switch as on or off.
 * @param {unknown} fields
 */
export function fieldsBlock(fields) {
  const shown = (/** @type {unknown} */ value) => {
    if (typeof value === "boolean") return value ? "on" : "off";
    if (value === "") return el("span", { className: "hint" }, "empty");
    return typeof value === "number" ? String(value) : textBlock(typeof value === "string" ? value : JSON.stringify(value, null, 2));
  };
  return el("dl", { className: "values" }, ...Object.entries(fields ?? {}).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, shown(value))]));
}

/** @param {API.Approval} approval */
export function callDetails({ id, notes, arguments: values, queued, withheld, unreadable }) {
  if (withheld) return [el("p", { className: "hint" }, "Only those who may decide this call, and admins, can see its arguments.")];
  if (unreadable) return [el("p", { className: "notice bad" }, `The approval ${id} is damaged, so its call cannot be shown or approved.`)];
  return [notes.length > 0 && el("ul", { className: "notes" }, ...notes.map((note) => el("li", {}, note))), queued ? typedBlock(values) : fieldsBlock(values)];
}

/**
 * Says who asked, and in which conversation.
 * @param {API.Approval} approval
 */
export function asker(approval) {
  const place = approval.connection && el("a", { href: conversationPath(approval) }, el("bdi", {}, ownerName({ ...approval, operator: "" })));
  return [el("bdi", {}, approval.asked_by), place && " in ", place];
}

/**
 * Says how an approval ended, who or what ended it, and what became of an approved call.
 * @param {API.Approval} approval
 */
export function outcome({ status, used, outcome: result, reason, decided_by: decider }) {
  return [
    badge(...outcomeLook(status === "pending" ? "waiting" : status)),
    status === "approved" && !used ? badge(...outcomeLook("not_run_yet")) : result && result !== status && badge(...outcomeLook(result)),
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
