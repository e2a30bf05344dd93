// What became of a tool call, as a badge. A tool that answers has not always done what it was asked to.

import { parseJSON } from "../api.js";

/** @typedef {import("../widgets.js").Look} Look */

/** @type {Record<string, Look>} The outcomes of a business call. */
export const callLooks = {
  waiting: ["Waiting", "warning"], running: ["Running", ""], executed: ["Executed", "good"], rejected: ["Rejected", "warning"],
  denied: ["Denied", "bad"], withdrawn: ["Withdrawn", "warning"], stopped: ["Stopped", ""], expired: ["Expired", ""],
  refused: ["Refused", "bad"], failed: ["Failed", "bad"], uncertain: ["Uncertain", "bad"],
};

/** @type {Record<string, string>} The outcome for a result that was stored with only a state. */
const outcomeOfState = { awaiting_approval: "waiting", business_rejected: "rejected", reconciliation_required: "uncertain" };

/** @type {[string, Look][]} These errors share the code approval_denied, and differ in how their messages start. */
const unapproved = [
  ["a person denied", callLooks.denied],
  ["a person took", callLooks.withdrawn],
  ["the call was stopped", callLooks.stopped],
  ["nobody approved", callLooks.expired],
  ["this needs a person", ["Nobody to ask", "warning"]],
];

/** @type {Record<string, Look>} */
const errorLooks = {
  approval_denied: ["Not approved", "warning"],
  approval_outdated: callLooks.withdrawn,
  approver_not_allowed: callLooks.withdrawn,
  forbidden: callLooks.refused,
  withheld: ["Answer withheld", "warning"],
};

/** @type {Look} */
const done = ["Done", "good"];
/** @type {Look} What follows is a later entry of the transcript. */
const queued = ["Queued", ""];

/** @typedef {Record<string, unknown>} Result */

/** @param {Result} result */
function syncLook({ status }) {
  /** @type {Record<string, Look>} */
  const looks = { synced: done, needs_confirmation: ["Needs confirmation", "warning"], running: ["Started", ""], busy: ["Not started", "warning"] };
  return looks[String(status)] ?? callLooks.failed;
}

/** @type {Record<string, (result: Result) => Look>} */
const toolLooks = {
  bash: ({ stopped, exit_code: code }) => {
    // A shell reports a signal as 128 plus its number.
    if (stopped || code === 137 || code === 143) return ["Killed", "bad"];
    return code ? [`Exit code ${code}`, "bad"] : done;
  },
  channel_action: () => queued,
  channel_configure: () => queued,
  channel_send: () => queued,
  confirm_channel_drive_sync: syncLook,
  restart_gateway: () => queued,
  set_channel_drive_folder: ({ verified }) => (verified ? done : ["Linked, but not readable", "warning"]),
  set_channel_vpn: ({ state }) => (state === "failed" ? callLooks.failed : state === "connecting" ? ["Started", ""] : done),
  sync_channel_drive: syncLook,
  update_gateway: ({ state }) => (state === "running" ? ["Started", ""] : state === "updated" ? done : ["Not updated", "warning"]),
};

/**
 * Returns the fields of a JSON object, or undefined for any other text.
 * @param {string} text what a model or a tool wrote
 */
export function fieldsOf(text) {
  try {
    const value = parseJSON(text);
    return value && typeof value === "object" && !Array.isArray(value) ? /** @type {Result} */ (value) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * @param {string} tool
 * @param {API.Entry} entry the call's result
 * @returns {Look}
 */
export function resultLook(tool, { text = "", is_error: failed, withheld }) {
  if (withheld) return ["Ended", ""];
  const result = fieldsOf(text) ?? {};
  if (failed) {
    const cause = result.error === "approval_denied" && unapproved.find(([start]) => String(result.message).startsWith(start));
    return cause ? cause[1] : errorLooks[String(result.error)] ?? callLooks.failed;
  }
  if (!result.invocation_id) return Object.hasOwn(toolLooks, tool) ? toolLooks[tool](result) : done;
  const outcome = String(result.outcome ?? outcomeOfState[String(result.state)] ?? result.state);
  // The entry does not change with the decision. The call that resumes it has the outcome.
  return outcome === "waiting" ? ["Sent for approval", ""] : callLooks[outcome] ?? callLooks.failed;
}

/**
 * @param {string} [status] of the run of a call that has no result
 * @returns {Look}
 */
export function unansweredLook(status) {
  /** @type {Record<string, Look>} */
  const looks = { running: ["Running", "warning"], asking: ["Waiting for approval", "warning"], cancelled: callLooks.stopped, interrupted: ["Interrupted", "warning"] };
  return looks[status ?? ""] ?? ["No result", ""];
}
