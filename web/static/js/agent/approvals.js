// Pending approvals, how one is shown, and the requests that change one.

import { api } from "../api.js";
import { el, permissions } from "../dom.js";
import { follow } from "../live.js";
import { badge, sentence } from "../widgets.js";

// No event is sent when an approval expires, so they are also polled.
const recheckMilliseconds = 15000;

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
setInterval(() => latest?.approvals.length && refresh(), recheckMilliseconds);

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
 * Shows JSON. Characters that are invisible, or that reorder the text around them, are escaped.
 * @param {unknown} value
 */
export function jsonBlock(value) {
  const escape = (/** @type {string} */ character) => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  return el("pre", { className: "code" }, JSON.stringify(value ?? {}, null, 2).replace(/\p{Cf}/gu, escape));
}

/** @param {API.Approval} approval */
export function callDetails({ notes, arguments: values, withheld }) {
  if (withheld) return [el("p", { className: "hint" }, "Only those who may decide this call, and admins, can see its arguments.")];
  return [notes.length > 0 && el("ul", { className: "notes" }, ...notes.map((note) => el("li", {}, note))), jsonBlock(values)];
}

/** @type {Record<string, import("../widgets.js").Look>} */
const looks = { pending: ["Waiting", "warning"], approved: ["Approved", "good"], denied: ["Denied", "bad"], expired: ["Expired", ""], withdrawn: ["Withdrawn", "warning"] };

/**
 * Says how an approval ended, and who or what ended it.
 * @param {API.Approval} approval
 */
export function outcome({ status, reason, decided_by: decider }) {
  return [badge(...looks[status]), reason ? el("small", {}, sentence(reason)) : decider && el("small", {}, "Decided by ", el("bdi", {}, decider))];
}

/** @param {API.Approval} approval */
export function mayTakeBack({ status, used, withheld }) {
  return status === "approved" && !used && !withheld && permissions.has("approvals:write");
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
