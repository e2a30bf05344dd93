// Read Tool Catalog: the providers' operations, and whether the form's current values allow each one.

import { api, url } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { reconciler, row } from "../list.js";
import { badge, errorNotice, onPress, sentence } from "../widgets.js";
import { labeledCheckbox, withNextStep } from "./form.js";
import { covers } from "./records.js";

/** @import {RouteFields} from "./route-steps.js" */
/** @typedef {API.Reply<"GET /admin/api/routes/{route_key}/tool-catalog">["providers"][number]} Provider */
/** @typedef {Provider["operations"][number] & {provider: string}} Entry */

const pageSize = 25;
const mayWrite = permissions.has("routes:write");

/**
 * Applies the same rules as package business. Asking the host after each click would fetch every provider's document again.
 * @param {API.RouteSetup} route
 */
function evaluator({ enabled, permission, agent_client, agent_direct, tool_sources }) {
  const [listed, forced] = [agent_direct?.write_tools, agent_direct?.force_approval_tools].map((names) => new Set(names));
  const sources = new Map(tool_sources.map(({ provider, allow, readonly_tools }) => [provider, { allow, marks: new Set(readonly_tools) }]));
  return (/** @type {Entry} */ { provider, name, scope, readonly, approval_declared }) => {
    const source = sources.get(provider);
    const marked = source?.marks.has(name) ?? false;
    const writes = !readonly && !marked;
    const refusal =
      (!source && "Provider not selected") ||
      (source && !covers(source.allow, scope) && "Scope not allowed") ||
      (writes && permission !== "readwrite" && "Route is read-only") ||
      (writes && !listed.has(name) && "Write not allowed") ||
      (!enabled && "Route is disabled") ||
      (!agent_client?.enabled && "Local agent off") ||
      (!agent_direct?.enabled && "Tool calls off");
    return { marked, writes, refusal, listed: listed.has(name), approval: approval_declared || forced.has(name) };
  };
}

/** @param {Provider} provider */
function notes({ provider, error, signed, skipped }) {
  const connection = el("a", { href: url`/connections/${provider}` }, provider);
  if (error) return [el("p", { className: "notice bad" }, sentence(error), " Check the connection ", connection, ".")];
  return [
    !signed && el("p", { className: "notice warning" },
      "Calls to ", connection, " are unsigned, so the system cannot verify which user they are for. Give the connection a signing secret."),
    skipped.length > 0 && el("details", { className: "notice" },
      el("summary", {}, `${provider} has ${skipped.length} skipped ${skipped.length === 1 ? "operation" : "operations"}`),
      el("ul", { className: "skipped", tabIndex: 0 }, ...skipped.map(({ name, reason }) => el("li", {}, el("code", {}, name), ": ", reason)))),
  ];
}

export class ToolCatalog {
  /** @type {Entry[]} */
  #entries = [];
  /** @type {Entry[]} the entries that matched when the search or the filter last changed */
  #matches = [];
  #page = 0;
  /** @type {WeakMap<Element, (verdictOf: ReturnType<typeof evaluator>) => void>} */
  #updates = new WeakMap();
  #section = find("#catalog");
  #showRows = reconciler(find("#catalog tbody"), (/** @type {Entry} */ entry) => this.#row(entry));
  #fields;
  #draft;

  /**
   * @param {RouteFields} fields
   * @param {() => API.RouteSetup} draft the route as the form would save it
   */
  constructor(fields, draft) {
    this.#fields = fields;
    this.#draft = draft;
    onPress(find("#read-catalog"), () => this.#read());
    find(".filters", this.#section).addEventListener("input", () => this.#filter());
    for (const step of [-1, 1]) {
      const button = find(`[data-turn="${step}"]`);
      button.onclick = () => button.ariaDisabled === "true" || this.#showPage(this.#page + step);
    }
  }

  clear() {
    this.#section.hidden = true;
    this.#fields.sources.clearScopes();
    fill(find("#catalog-notes"));
  }

  update() {
    const verdictOf = evaluator(this.#draft());
    for (const line of find("tbody", this.#section).children) this.#updates.get(line)?.(verdictOf);
  }

  async #read() {
    const { route_key, tool_sources } = this.#draft();
    const status = find("#catalog-notes");
    this.clear();
    if (tool_sources.length === 0) return fill(status, el("p", { className: "notice" }, "Tick a tool provider first."));
    fill(status, el("p", { className: "muted" }, "Reading the catalog…"));
    // The read-only marks are left out, so that the reply gives each operation's own kind and a mark can be removed again.
    const body = { agent_client: null, agent_direct: null, tool_sources: tool_sources.map(({ provider }) => ({ provider, allow: [] })) };
    const reading = mayWrite
      ? api("POST /admin/api/routes/{route_key}/tool-catalog", { route_key, body })
      : api("GET /admin/api/routes/{route_key}/tool-catalog", { route_key });
    /** @type {{providers: Provider[], error?: unknown}} */
    const { providers, error } = await reading.catch(withNextStep).catch((failure) => ({ providers: [], error: failure }));
    if (this.#draft().route_key !== route_key) return;
    fill(status, error ? errorNotice(error) : null, ...providers.flatMap(notes));
    for (const { provider, operations } of providers) {
      this.#fields.sources.of(provider).showScopes([...new Set(operations.map(({ scope }) => scope))].sort());
    }
    this.#fields.sources.update();
    this.#entries = providers.flatMap(({ provider, operations }) => operations.map((operation) => ({ ...operation, provider })));
    this.#section.hidden = providers.every((provider) => provider.error);
    this.#filter();
  }

  #filter() {
    const words = /** @type {HTMLInputElement} */ (find("[type=search]", this.#section)).value.toLowerCase().split(/\s+/);
    const { value: kind } = /** @type {HTMLSelectElement} */ (find("select", this.#section));
    const verdictOf = evaluator(this.#draft());
    this.#matches = this.#entries.filter((entry) => {
      const text = [entry.description, entry.name, entry.method, entry.path, entry.scope, entry.provider].join(" ").toLowerCase();
      const { writes, refusal } = verdictOf(entry);
      return words.every((word) => text.includes(word)) && ({ reads: !writes, writes, offered: !refusal }[kind] ?? true);
    });
    this.#showPage(0);
  }

  /** @param {number} page */
  #showPage(page) {
    const { length } = this.#matches;
    const [first, end] = [page * pageSize, Math.min(length, (page + 1) * pageSize)];
    this.#page = page;
    this.#showRows(this.#matches.slice(first, end));
    this.update();
    find("table", this.#section).hidden = length === 0;
    fill(find(".pager .hint", this.#section), length > 0 ? `${first + 1} to ${end} of ${length.toLocaleString()}` : "No operation matches.");
    Object.assign(find('[data-turn="-1"]'), { ariaDisabled: String(page === 0), hidden: length <= pageSize });
    Object.assign(find('[data-turn="1"]'), { ariaDisabled: String(end === length), hidden: length <= pageSize });
  }

  /** @param {Entry} entry */
  #row(entry) {
    const { provider, name, description, method, path, scope, readonly, approval_declared: declared } = entry;
    /** @type {(words: string, names: () => import("./form.js").Names, fixed?: boolean) => ReturnType<typeof labeledCheckbox>} */
    const setting = (words, names, fixed = false) => {
      const created = labeledCheckbox({ disabled: fixed || !mayWrite, ariaLabel: `${words}: ${name}` }, words);
      created.box.oninput = () => names().toggle(name, created.box.checked);
      return created;
    };
    const write = setting("Allow this write", () => this.#fields.writes);
    const approval = setting(declared ? "Approval, as declared" : "Needs approval", () => this.#fields.approvals, declared);
    const mark = setting("Only reads", () => this.#fields.sources.of(provider).readOnly);
    const [kind, state] = [el("span"), el("span")];
    const line = row(
      el("div", {}, el("span", { className: "clamped", title: description }, description), el("small", {}, `${method} ${path}`)),
      el("div", {}, el("code", {}, name), el("small", {}, `${scope} · ${provider}`)),
      kind, state, el("div", {}, write.label, approval.label, mark.label));
    line.dataset.operation = name;
    this.#updates.set(line, (verdictOf) => {
      const verdict = verdictOf(entry);
      fill(kind, verdict.writes ? "Write" : "Read");
      fill(state, verdict.refusal ? badge(verdict.refusal) : badge(verdict.approval ? "After approval" : "Can be called", verdict.approval ? "warning" : "good"));
      [write.box.checked, approval.box.checked, mark.box.checked] = [verdict.listed, verdict.approval, verdict.marked];
      write.label.hidden = !verdict.writes;
      mark.label.hidden = readonly && !verdict.marked;
    });
    return line;
  }
}
