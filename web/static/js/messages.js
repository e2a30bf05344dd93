// Rendering a message in the outbox, and the parts that it shares with a received message.

import { el } from "./dom.js";
import { badge, sentence, time } from "./widgets.js";

/** @type {Record<string, import("./widgets.js").Look>} */
const statuses = {
  queued: ["Queued", "warning"], sent: ["Sent", "good"], failed: ["Failed", "bad"], unknown: ["May not have arrived", "warning"], cancelled: ["Cancelled", ""],
};

/** @param {API.OutboxEntry} entry */
export function sendBadge({ status, stuck }) {
  return stuck ? badge("Stuck", "bad") : badge(...statuses[status]);
}

/** @type {Record<string, string>} */
const formerCauses = { deleted: "Deleted", connector: "Given another connector", account: "Given another account", system: "Given another system" };

/**
 * Marks what belongs to a connection that is gone.
 * @param {{former_connection: boolean, former_cause?: string}} item
 */
export function formerBadge({ former_connection: former, former_cause: cause = "" }) {
  return former && el("div", {}, badge("Former connection", "warning"), formerCauses[cause] && el("small", {}, formerCauses[cause]));
}

/** @param {{name?: string, size?: number}} file */
export function fileLabel({ name, size }) {
  return (name || "File") + (size ? ` (${Math.ceil(size / 1024).toLocaleString()} KiB)` : "");
}

/** @param {{text: string}} message */
export function bubble({ text }) {
  return text && el("p", { className: "bubble", dir: "auto" }, text);
}

/** @param {API.OutboxEntry} entry */
export function outgoingMessage(entry) {
  return el("article", { className: "message outgoing" },
    el("header", {},
      el("strong", {}, entry.author),
      entry.action && badge(entry.action),
      time(entry.created_at),
      entry.thread_id && el("small", {}, `Thread ${entry.thread_id}`),
      sendBadge(entry)),
    bubble(entry),
    ...(entry.files ?? []).map((file) => el("span", { className: "attachment" }, fileLabel(file))),
    entry.reason && el("p", { className: entry.status === "failed" ? "error" : "hint" }, sentence(entry.reason)));
}
