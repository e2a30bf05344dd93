// A business call as a row of the journal, and the dialog that settles an uncertain write.

import { api, url } from "./api.js";
import { catchFocus, el, find, permissions } from "./dom.js";
import { showDialog } from "./forms.js";
import { row } from "./list.js";
import { badge, button, facts, time, toast } from "./widgets.js";
import { hasParts, typedBlock } from "./agent/approvals.js";
import { outcomeLook } from "./agent/outcomes.js";

/** @typedef {API.Reply<"GET /admin/api/invocations">["calls"][number]} Call */

const maxGist = 120;

/**
 * Lists a call's values with their names, such as "id: 1002".
 * @param {unknown} value
 * @param {boolean} [switches] whether true and false read as on and off
 * @returns {string[]}
 */
export function namedValues(value, switches = false, name = "") {
  if (hasParts(value)) return Object.entries(value).flatMap(([key, item]) => namedValues(item, switches, Array.isArray(value) ? name : key));
  if (switches && typeof value === "boolean") return [`${name}: ${value ? "on" : "off"}`];
  return name ? [`${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`] : [];
}

/**
 * Shows the start of a text that tells a call from others of the same tool.
 * @param {string} text
 */
export function gist(text) {
  const characters = [...text.replace(/\p{Cf}/gu, "")];
  return el("small", {}, el("bdi", {}, characters.slice(0, maxGist).join("") + (characters.length > maxGist ? "…" : "")));
}

/** @param {boolean} gone */
const deleted = (gone) => (gone ? " (deleted)" : "");

/**
 * Says where a call came from: a client and a device, a chat, or an operator by hand.
 * @param {Call} call
 */
function origin({ client_app_id: client, client_deleted, device_label: device, session_id: session, conversation_name: name, tried_by: operator }) {
  if (operator) return ["Tried by ", el("bdi", {}, operator)];
  if (client) return [device && el("bdi", {}, device), device && " · ", client + deleted(client_deleted)];
  return [session ? el("a", { href: url`/chat?session=${session}` }, el("bdi", {}, name || "Chat agent")) : "Chat agent"];
}

/**
 * Lists the requests of a call that left the host, each with its answer's status.
 * @param {Call["requests"]} requests
 */
export function requestList(requests) {
  return requests.length > 0 && el("ol", { className: "requests", ariaLabel: "Requests", tabIndex: 0 }, ...requests.map(({ method, declared, path, writes, status }) =>
    el("li", {},
      el("code", {}, `${method} ${path || declared || "…"}`), " ",
      badge(status ? String(status) : "No answer recorded", status === 0 || status >= 500 ? "warning" : status >= 400 ? "bad" : "good"), " ",
      el("span", { className: "hint" }, writes ? "write" : declared ? "read" : "undeclared read"))));
}

/**
 * Shows what an uncertain write asked for, and what came back.
 * @param {NonNullable<Call["evidence"]>} evidence
 */
function evidenceOf({ arguments: values, answer, withheld, unreadable }) {
  const hint = (/** @type {string} */ text) => el("p", { className: "hint" }, text);
  return [
    values ? typedBlock(values) : !withheld && !unreadable && hint("Its arguments were not recorded."),
    answer && hint("The connector reported:"),
    answer && el("pre", { className: "code" }, answer),
    withheld && hint(`${values ? "Its answer is" : "Its arguments and answer are"} only for the person who asked and, unless they asked in their own chat in the panel, for those with the permission results:read.`),
    unreadable && hint("A part of its record is damaged, and cannot be shown."),
  ];
}

/**
 * Asks what the business system shows, and records that.
 * @param {Call} call an uncertain write
 * @returns {Promise<boolean>} false if the operator cancelled
 */
function reconcile(call) {
  const { entry, tool, route, subject, invocation_id, created_at, evidence, requests } = call;
  const choice = el("select", { id: "took-effect", name: "took_effect", required: true },
    new Option("Choose one", ""), new Option("The write took effect", "true"), new Option("The write did not take effect", "false"));
  choice.setAttribute("aria-describedby", "took-effect-hint");
  const cancel = el("button", { type: "button" }, "Cancel");
  cancel.dataset.close = "";
  // Rows move as others are settled, so the dialog shows which write was picked.
  const dialog = el("dialog", { id: "reconcile", ariaLabel: `Reconcile ${tool}` },
    el("form", {},
      el("h2", {}, `Reconcile ${tool}`),
      facts({ Route: [route], User: [el("bdi", {}, subject)], From: origin(call), When: [time(created_at)], "Invocation ID": [invocation_id], Cause: [evidence?.cause] }),
      requestList(requests),
      ...(evidence ? evidenceOf(evidence) : []),
      el("div", { className: "field" },
        el("label", { htmlFor: choice.id }, "What the business system shows"),
        choice,
        el("p", { className: "hint", id: "took-effect-hint" }, "This permanently marks the call as executed or failed. Nothing is sent to the business system. " +
          "If only a part took effect, first finish or undo it there.")),
      el("div", { className: "actions" }, cancel, el("button", { className: "primary" }, "Record"))));
  document.querySelector("#reconcile")?.remove();
  find("main").append(dialog);
  return showDialog(dialog, ({ took_effect }) =>
    api("POST /admin/api/invocations/{entry}/reconcile", { entry, body: { took_effect: took_effect === "true" } }));
}

/**
 * @param {Call} call
 * @param {HTMLElement} section takes the focus once the row's button has gone
 * @param {() => Promise<void>} refresh
 * @param {boolean} [open] whether its requests are shown without a click
 */
export function callRow(call, section, refresh, open = false) {
  const { invocation_id, subject, route, tool, writes, outcome, reason, created_at, evidence, requests, tried_by: trier } = call;
  const settle = async () => {
    const recorded = await reconcile(call);
    await refresh();
    if (!recorded) return;
    catchFocus(section);
    toast("Recorded.");
  };
  const line = row(
    el("div", {},
      evidence || requests.length > 0
        ? el("details", { open }, el("summary", {}, tool), requestList(requests), ...(evidence ? evidenceOf(evidence) : []))
        : tool,
      evidence?.arguments ? gist(namedValues(evidence.arguments).join(", ")) : "",
      el("small", {}, `${writes ? "Write" : "Read"} on ${route}${deleted(call.route_deleted)} · ${invocation_id}`)),
    el("div", {},
      badge(...outcomeLook(outcome)),
      evidence ? el("small", {}, evidence.cause) : reason && el("small", {}, reason.replaceAll("_", " ")),
      outcome === "waiting" && el("small", {}, el("a", { href: "/approvals" }, "Go to approvals")),
      outcome === "waiting" && trier && !call.route_deleted && permissions.has("clients:write") &&
        el("small", {}, el("a", { href: url`/routes/${route}?call=${invocation_id}` }, "Continue, if it is yours")),
      evidence && permissions.has("clients:write") && button("Reconcile", settle)),
    el("div", {}, el("bdi", {}, subject), el("small", {}, ...origin(call))),
    time(created_at));
  line.classList.toggle("uncertain", outcome === "uncertain");
  return line;
}
