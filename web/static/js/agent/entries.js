// Rendering the parts of a transcript: messages, tool calls, and runs that are queued or did not succeed.

import { api, parseJSON, url } from "../api.js";
import { el, permissions } from "../dom.js";
import { badge, button, sentence, time } from "../widgets.js";
import { fieldsBlock, textBlock, typedBlock } from "./approvals.js";
import { withEnclosures } from "./enclosures.js";
import { showMarkdown } from "./markdown.js";
import { resultLook, unansweredLook } from "./outcomes.js";

/**
 * @typedef {{said: API.Entry, message?: string}} TextPart message is the id of the received message that it came from
 * @typedef {{call: NonNullable<API.Entry["calls"]>[number], entry: string, withheld?: boolean, result?: API.Entry, status?: API.Run["status"] | "asking"}} CallPart
 */

/**
 * Splits entries into texts and tool calls, and pairs each call with its result.
 * @param {API.Entry[]} entries oldest first
 * @param {(id: string) => API.Run | undefined} runOf
 * @param {string[]} [asking] the ids of the runs that wait for an approval
 * @returns {(TextPart | CallPart)[][]} for each entry
 */
export function partsOf(entries, runOf, asking = []) {
  /** @type {Map<string, CallPart>} */
  const unanswered = new Map();
  return entries.map((entry) => {
    const run = runOf(entry.run_id);
    if (entry.role === "tool") {
      const key = `${entry.run_id} ${entry.call_id}`;
      const part = unanswered.get(key);
      unanswered.delete(key);
      if (part) Object.assign(part, { result: entry, status: undefined });
      return [];
    }
    const status = run?.status === "running" && asking.includes(run.id) ? /** @type {const} */ ("asking") : run?.status;
    const calls = (entry.calls ?? []).map((call) => ({ call, entry: entry.id, withheld: entry.withheld, status }));
    for (const part of calls) unanswered.set(`${entry.run_id} ${part.call.id}`, part);
    const message = entry.role === "user" && run?.origin === "channel" ? run.message : undefined;
    // A draft is shown by its run's form, also to those from whom the entry is withheld.
    const shown = entry.withheld ? calls.length === 0 && entry.outcome !== "draft" : entry.text?.trim() || entry.enclosures?.length;
    return shown ? [{ said: entry, message }, ...calls] : calls;
  });
}

/** @param {TextPart | CallPart} part */
export function renderPart(part) {
  return "said" in part ? textPart(part) : callPart(part);
}

function withheldHint() {
  return el("p", { className: "hint" }, "This is private to the person whose turn it was. Reading it needs the permission results:read.");
}

/** The author of the host's own notices. No operator's name has a space. */
const host = "the host";

/** @type {Record<string, import("../widgets.js").Look>} The outcomes of a text that the chat did not see as it stands here. */
const textLooks = {
  draft: ["Not sent", ""],
  unsent: ["Not sent", ""],
  sent_later: ["Sent later", ""],
  undelivered: ["Not delivered", "bad"],
  uncertain: ["May not have arrived", "warning"],
  stopped: ["Stopped", "warning"],
};

/** @param {TextPart} part */
function textPart({ said: { role, author, text = "", at, withheld, outcome = "", private: unseen, enclosures }, message }) {
  const notice = role !== "user" && author === host;
  const bubble = el("div", { className: "bubble", dir: "auto" });
  if (withheld) bubble.append(withheldHint());
  else if (role === "user") bubble.append(...withEnclosures(text, enclosures ?? []));
  else showMarkdown(bubble, text);
  return el("article", { className: role === "user" ? "message outgoing" : notice ? "message from-host" : "message" },
    el("header", {},
      el("strong", {}, el("bdi", {}, notice ? "Notice from the host" : author || "Agent")),
      time(at),
      outcome in textLooks ? badge(...textLooks[outcome]) : unseen && badge("Not shown in the chat"),
      ["undelivered", "uncertain"].includes(outcome) && permissions.has("messages:read") && el("a", { href: "/outbox" }, "Outbox"),
      message && el("a", { href: url`/trace/${message}` }, "Trace")),
    bubble);
}

/**
 * Returns the fields of a JSON object, or undefined for any other text.
 * @param {string} text
 */
function fieldsOf(text) {
  try {
    const value = parseJSON(text);
    return value && typeof value === "object" && !Array.isArray(value) ? /** @type {Record<string, unknown>} */ (value) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * @param {string} tool
 * @param {string} text what a model or a tool wrote, which is mostly JSON
 */
function valuesBlock(tool, text) {
  const fields = fieldsOf(text);
  if (!fields) return textBlock(text);
  return tool === "call_tool" && !fields.invocation_id ? typedBlock(fields) : fieldsBlock(fields);
}

/** @param {CallPart} part */
function callPart({ call, withheld, result, status }) {
  const look = result ? resultLook(result) : unansweredLook(status);
  const details = el("details", { className: "call" }, el("summary", {}, el("code", {}, call.name), " ", badge(...look)));
  // A result can be long, so it is rendered only when it is opened.
  details.addEventListener("toggle", () => {
    if (withheld) {
      details.append(withheldHint());
      return;
    }
    details.append(el("h4", {}, "Arguments"), valuesBlock(call.name, call.arguments));
    if (result) details.append(el("h4", {}, "Result"), valuesBlock(call.name, result.text ?? ""));
  }, { once: true });
  return details;
}

/** @type {Record<string, import("../widgets.js").Look>} */
export const runLooks = {
  queued: ["Waiting", "warning"],
  running: ["Running", "warning"],
  succeeded: ["Succeeded", "good"],
  failed: ["Failed", "bad"],
  cancelled: ["Cancelled", ""],
  interrupted: ["Interrupted", "warning"],
};

/** @param {API.Run} run one that did not succeed */
export function runOutcome({ status, error, input, started_at: started, repeated_as: repeated }) {
  const label = status === "cancelled" && started ? badge("Stopped") : badge(...runLooks[status]);
  return el("div", { className: "ending" },
    el("p", {}, label, " ", error && sentence(error), status === "interrupted" && (repeated ? " It had changed nothing, so it runs again." : " It does not run again by itself.")),
    !started && el("p", { className: "hint clamped", dir: "auto" }, "Never started: ", input));
}

/** @param {API.Run} run one with a notice */
export function runNotice({ notice = "" }) {
  return el("div", { className: "ending" }, ...notice.split("\n").map((line) => el("p", { className: "hint" }, line)));
}

/** @param {API.Run} run */
export function cancelRun({ id }) {
  return api("POST /api/v1/runs/{id}/cancel", { id });
}

/** @param {API.Run} run one that has not started */
export function queuedRun(run) {
  const wakeUp = run.origin === "background";
  return el("article", { className: "message outgoing queued" },
    el("header", {},
      el("strong", {}, el("bdi", {}, wakeUp ? "Wake-up" : run.author.name || run.author.sender_id)),
      run.held ? badge("Held", "bad") : badge("Waiting", "warning"),
      wakeUp && time(run.due_at),
      permissions.has("sessions:write") && button("Cancel", () => cancelRun(run))),
    el("div", { className: "bubble", dir: "auto" }, run.withheld ? withheldHint() : run.input),
    run.held && el("p", { className: "notice bad" }, sentence(run.held), " The message is answered once that is fixed."),
    run.progress && el("p", { className: "hint" }, sentence(run.progress)));
}
