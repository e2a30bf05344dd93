// Pending approvals, and the card on which an operator decides one.

import { api } from "../api.js";
import { el, permissions } from "../dom.js";
import { follow } from "../live.js";
import { badge, button, time, toast } from "../widgets.js";

// No event is sent when an approval expires, so they are also polled.
const recheckMilliseconds = 15000;

/** @typedef {(pending: API.Approval[]) => unknown} Listener */

/** @type {Listener[]} */
const listeners = [];
/** @type {{approvals: API.Approval[]} | undefined} */
let latest;

const refresh = follow(["approvals"], async () => {
  // On an error, keep the last list: live.js reports an unreachable host, and reloads this when it reconnects.
  latest = await api("GET /api/v1/approvals", { status: "pending", limit: "100" }).catch(() => latest);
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
export function callDetails({ notes, arguments: values }) {
  return [notes.length > 0 && el("ul", { className: "notes" }, ...notes.map((note) => el("li", {}, note))), jsonBlock(values)];
}

/**
 * @param {API.Approval} approval
 * @param {import("../dom.js").Child} [extra] is shown beside the buttons
 */
export function approvalCard(approval, extra) {
  /** @param {boolean} allow */
  const decide = async (allow) => {
    await api("POST /api/v1/approvals/{id}", { id: approval.id, body: { allow } }).finally(refresh);
    toast(`${allow ? "Approved" : "Denied"}: ${approval.tool}.`);
  };
  const mayDecide = permissions.has("approvals:write");
  return el("article", { className: "approval" },
    el("header", { className: "actions" },
      el("h3", {}, "Allow ", el("code", {}, approval.tool), "?"),
      approval.kind === "control" && badge("Lasting change", "warning")),
    el("p", { className: "hint" }, "Asked by ", el("bdi", {}, approval.asked_by), " · Expires ", time(approval.expires_at)),
    ...callDetails(approval),
    el("div", { className: "actions" },
      mayDecide && button("Approve", () => decide(true), "primary"),
      mayDecide && button("Deny", () => decide(false), "danger"),
      !mayDecide && el("p", { className: "hint" }, "An editor or an admin can decide this."),
      extra));
}
