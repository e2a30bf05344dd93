// Try an operation: an operator makes one call by hand, under the route's saved rules.

import { api, Fault, parseJSON } from "../api.js";
import { requestList } from "../calls.js";
import { el, fill, find, parameter } from "../dom.js";
import { clearErrors, onSubmit, showError } from "../forms.js";
import { badge, button, facts } from "../widgets.js";
import { hasParts } from "../agent/approvals.js";
import { outcomeLook } from "../agent/outcomes.js";

/** @typedef {API.Reply<"GET /admin/api/routes/{route_key}/operations">["tools"][number]} Operation */
/** @typedef {API.Reply<"POST /admin/api/tool-invocations">} Tried */

const maxExampleDepth = 4;

/**
 * Returns a value with each property that a schema requires, for the operator to fill in.
 * @param {unknown} schema
 * @returns {unknown}
 */
function example(schema, depth = 0) {
  if (!hasParts(schema) || depth > maxExampleDepth) return null;
  const { type, required = [], properties = {}, enum: choices } =
    /** @type {{type?: unknown, required?: string[], properties?: Record<string, unknown>, enum?: unknown[]}} */ (schema);
  if (choices) return choices[0];
  if (type === "object" || depth === 0) return Object.fromEntries(required.map((name) => [name, example(properties[name], depth + 1)]));
  return { string: "", integer: 0, number: 0, boolean: false, array: [] }[String(type)] ?? null;
}

function newID() {
  return `try-${[...crypto.getRandomValues(new Uint8Array(12))].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

/** @param {string} text */
function parseArguments(text) {
  try {
    return parseJSON(text.trim() || "{}");
  } catch (error) {
    throw new Fault({ message: `this is not JSON: ${/** @type {Error} */ (error).message}`, field: "arguments" });
  }
}

/**
 * Keeps a call in the page's address, so that a reload still finds one that waits for approval.
 * @param {string} id
 */
function remember(id) {
  const address = new URL(location.href);
  address.searchParams.delete("try");
  address.searchParams.set("call", id);
  history.replaceState(null, "", address);
}

/** @param {string} route */
export function showTry(route) {
  /** @type {HTMLFormElement} */
  const search = find("#try-search");
  /** @type {HTMLFormElement} */
  const form = find("#try-call");
  /** @type {HTMLSelectElement} */
  const choice = find("#try-tool");
  /** @type {HTMLTextAreaElement} */
  const values = find("#try-arguments");
  const result = find("#try-result");
  /** @type {Operation[]} */
  let operations = [];
  let subject = "";
  // The ID lasts until the call is edited, so that pressing twice, or after a lost answer, sends once.
  let id = newID();

  /** @param {string} call */
  const resumeButton = (call) => button("Send it, if approved", async () => show(await api("POST /admin/api/tool-invocations/{id}/resume", { id: call })));

  /** @param {Tried} tried */
  function show({ invocation_id: call, outcome, text, report, requests }, repeated = false) {
    remember(call);
    const again = () => {
      id = newID();
      fill(result);
      find("button.primary", form).focus();
    };
    fill(result,
      facts({ Outcome: [badge(...outcomeLook(outcome))], "Invocation ID": [call] }),
      repeated && el("p", { className: "notice" }, "This is the call that you have made already. It was not made again."),
      requestList(requests),
      text && el("pre", { className: "code", tabIndex: 0 }, text),
      report && el("p", { className: "hint" }, "The connector reported:"),
      report && el("pre", { className: "code", tabIndex: 0 }, report),
      el("div", { className: "actions" },
        outcome === "waiting" && el("a", { className: "button small", href: "/approvals", target: "_blank" }, "Open approvals"),
        outcome === "waiting" && resumeButton(call),
        outcome === "uncertain" && el("a", { className: "button small", href: "/approvals#uncertain" }, "Reconcile"),
        outcome !== "waiting" && call === id && button("Start a new call", again)));
  }

  function choose() {
    const { name, description, input_schema: schema, readonly, approval_required: approval } = operations[choice.selectedIndex];
    id = newID();
    clearErrors(form);
    fill(result);
    values.value = JSON.stringify(example(schema), null, 2);
    fill(find("#try-about"),
      el("p", {}, badge(readonly ? "Read" : "Write", readonly ? "" : "warning"), " ", approval && badge("Needs approval", "warning"), " ",
        el("code", {}, name), " runs as ", el("code", {}, subject), "."),
      description && el("p", { className: "hint" }, description),
      el("details", {}, el("summary", {}, "Schema of the arguments"), el("pre", { className: "code", tabIndex: 0 }, JSON.stringify(schema, null, 2))));
    fill(find("button.primary", form), approval ? "Ask for approval" : readonly ? "Send" : "Send this write");
  }

  /** @param {string} q */
  async function list(q) {
    const found = await api("GET /admin/api/routes/{route_key}/operations", { route_key: route, q });
    ({ tools: operations, subject } = found);
    fill(choice, ...operations.map(({ name }) => new Option(name)));
    fill(find("#try-count"), operations.length === 0 ? "No operation that the route allows matches." :
      found.matches > operations.length && `These are ${operations.length} of ${found.matches.toLocaleString()}. Add keywords to find another.`);
    form.hidden = operations.length === 0;
    if (operations.length > 0) choose();
  }

  let answered = "";
  onSubmit(search, ({ q }) => list(q));
  onSubmit(form, async () => {
    const body = { invocation_id: id, route, tool: operations[choice.selectedIndex].name, arguments: parseArguments(values.value) };
    const tried = await api("POST /admin/api/tool-invocations", { body });
    show(tried, answered === tried.invocation_id);
    answered = tried.outcome === "waiting" ? "" : tried.invocation_id;
  });
  choice.onchange = choose;
  values.oninput = () => { id = newID(); };

  find("#try").hidden = false;
  const [named, earlier] = [parameter("try"), parameter("call")];
  if (earlier) fill(result, facts({ "Your earlier call": [earlier] }), el("div", { className: "actions" }, resumeButton(earlier)));
  if (named && !earlier) {
    Object.assign(find("#try-q"), { value: named });
    list(named).catch((error) => showError(search, error));
  }
  if (named || earlier) find("#try").scrollIntoView();
}
