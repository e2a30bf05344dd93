// Read Tool Catalog: the providers' operations, and what the host says that the form's current values mean for each one.

import { api, url } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { reconciler, row } from "../list.js";
import { badge, errorNotice, onPress, sentence } from "../widgets.js";
import { labeledCheckbox, withNextStep } from "./form.js";
import { ageText, heldChanges } from "./toolset.js";

/** @import {RouteFields} from "./route-steps.js" */
/** @typedef {API.Reply<"GET /admin/api/routes/{route_key}/tool-catalog">["providers"][number]} Provider */
/** @typedef {Provider["operations"][number] & {provider: string}} Entry */
/** @typedef {API.Reply<"GET /admin/api/routes/{route_key}/tool-check">["providers"][number]["operations"][number]} Verdict */

const pageSize = 25;
const mayWrite = permissions.has("routes:write");

/** @param {Entry["requests"][number]} request */
function requestText({ method, path, read_only: marked }) {
  return `${method} ${path}${marked ? " (marked as only reading)" : ""}`;
}

/** @param {Verdict} verdict */
function verdictBadge({ meaning, refusal, approval_required: approval }) {
  return refusal ? badge(meaning) : badge(meaning, approval ? "warning" : "good");
}

/**
 * @param {Provider} provider
 * @param {() => Promise<void>} reread
 */
function notes({ provider, error, signed, skipped, toolset }, reread) {
  const connection = el("a", { href: url`/connections/${provider}` }, provider);
  if (!toolset) return [el("p", { className: "notice bad" }, sentence(error), " Check the connection ", connection, ".")];
  return [
    el("p", { className: "hint" }, `${provider}: ${ageText(toolset)}`),
    toolset.held.length > 0 && heldChanges(provider, toolset, reread),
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
  /** @type {Map<string, Map<string, Verdict>>} the host's last answer, by provider and name */
  #verdicts = new Map();
  /** The route and the settings that the host was last asked about. */
  #asked = "";
  /** @type {Promise<void>} */
  #asking = Promise.resolve();
  /** @type {WeakMap<Element, (draft: API.RouteSetup) => void>} */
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
    this.#asked = "";
    fill(find("#catalog-notes"));
    fill(find("#catalog-error"));
  }

  update() {
    this.#redraw();
    if (!this.#section.hidden) this.#ask();
  }

  #redraw() {
    const draft = this.#draft();
    for (const line of find("tbody", this.#section).children) this.#updates.get(line)?.(draft);
  }

  #question() {
    const { route_key, agent_client, agent_direct, tool_sources } = this.#draft();
    return { route_key, body: { agent_client: { enabled: agent_client?.enabled ?? false }, agent_direct, tool_sources } };
  }

  /** Asks what the form's values mean. One request runs at a time, so typing costs few and the last answer is the newest. */
  #ask() {
    this.#asking = this.#asking.then(async () => {
      const { route_key, body } = this.#question();
      const question = JSON.stringify({ route_key, body });
      if (question === this.#asked) return;
      this.#asked = question;
      try {
        const { providers } = await (mayWrite
          ? api("POST /admin/api/routes/{route_key}/tool-check", { route_key, body })
          : api("GET /admin/api/routes/{route_key}/tool-check", { route_key }));
        this.#verdicts = new Map(providers.map(({ provider, operations }) => [provider, new Map(operations.map((verdict) => [verdict.name, verdict]))]));
        // An answer about earlier values would undo a tick that was made meanwhile.
        if (question === JSON.stringify(this.#question())) {
          for (const { provider, scopes } of providers) this.#fields.sources.of(provider).showScopes(scopes);
        } else {
          this.#asked = "";
        }
        fill(find("#catalog-error"));
      } catch (error) {
        [this.#verdicts, this.#asked] = [new Map(), ""];
        fill(find("#catalog-error"), errorNotice(error));
      }
      this.#redraw();
    });
    return this.#asking;
  }

  /** @param {Entry} entry */
  #verdictOf({ provider, name }) {
    return this.#verdicts.get(provider)?.get(name);
  }

  async #read() {
    const { route_key, tool_sources } = this.#draft();
    const status = find("#catalog-notes");
    this.clear();
    if (tool_sources.length === 0) return fill(status, el("p", { className: "notice" }, "Tick a tool provider first."));
    fill(status, el("p", { className: "muted" }, "Reading the catalog…"));
    // The rules are left out, so that a mistake in one does not hide the catalog.
    const body = { agent_client: null, agent_direct: null, tool_sources: tool_sources.map(({ provider }) => ({ provider, allow: [] })) };
    const reading = mayWrite
      ? api("POST /admin/api/routes/{route_key}/tool-catalog", { route_key, body })
      : api("GET /admin/api/routes/{route_key}/tool-catalog", { route_key });
    /** @type {{providers: Provider[], error?: unknown}} */
    const { providers, error } = await reading.catch(withNextStep).catch((failure) => ({ providers: [], error: failure }));
    if (!error) await this.#ask();
    if (this.#draft().route_key !== route_key) return;
    fill(status, error ? errorNotice(error) : null, ...providers.flatMap((provider) => notes(provider, () => this.#read())));
    this.#entries = providers.flatMap(({ provider, operations }) => operations.map((operation) => ({ ...operation, provider })));
    this.#section.hidden = providers.every((provider) => provider.error);
    this.#filter();
  }

  #filter() {
    const words = /** @type {HTMLInputElement} */ (find("[type=search]", this.#section)).value.toLowerCase().split(/\s+/);
    const { value: kind } = /** @type {HTMLSelectElement} */ (find("select", this.#section));
    this.#matches = this.#entries.filter((entry) => {
      const text = [entry.description, entry.name, ...entry.requests.map(requestText), entry.scope, entry.provider].join(" ").toLowerCase();
      const verdict = this.#verdictOf(entry);
      const reads = (verdict ?? entry).readonly;
      return words.every((word) => text.includes(word)) && ({ reads, writes: !reads, offered: verdict?.refusal === "" }[kind] ?? true);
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
    const { provider, name, description, requests, scope, approval_declared: declared } = entry;
    /** @type {(words: string, names: () => import("./form.js").Names, fixed?: boolean) => ReturnType<typeof labeledCheckbox>} */
    const setting = (words, names, fixed = false) => {
      const created = labeledCheckbox({ disabled: fixed || !mayWrite, ariaLabel: `${words}: ${name}` }, words);
      created.box.oninput = () => names().toggle(name, created.box.checked);
      return created;
    };
    const write = setting("Allow this write", () => this.#fields.writes);
    const approval = setting(declared ? "Approval, as declared" : "Needs approval", () => this.#fields.approvals, declared);
    const mark = setting("Only reads", () => this.#fields.sources.of(provider).readOnly);
    const address = url`/routes/${this.#draft().route_key}?try=${name}`;
    const tryLink = el("a", { href: address, target: "_blank", ariaLabel: `Try ${name}, under the saved rules` }, "Try");
    const [kind, state] = [el("span"), el("span")];
    const line = row(
      el("div", {}, el("span", { className: "clamped", title: description }, description), ...requests.map((request) => el("small", {}, requestText(request)))),
      el("div", {}, el("code", {}, name), el("small", {}, `${scope} · ${provider}`), tryLink),
      kind, state, el("div", {}, write.label, approval.label, mark.label));
    line.dataset.operation = name;
    this.#updates.set(line, ({ agent_direct: direct, tool_sources: sources }) => {
      const verdict = this.#verdictOf(entry);
      const source = sources.find((candidate) => candidate.provider === provider);
      const reads = (verdict ?? entry).readonly;
      fill(kind, reads ? "Read" : "Write");
      fill(state, verdict ? verdictBadge(verdict) : badge(source ? "Not checked" : "Provider not selected"));
      write.box.checked = direct?.write_tools?.includes(name) ?? false;
      approval.box.checked = declared || (direct?.force_approval_tools?.includes(name) ?? false);
      mark.box.checked = source?.readonly_tools?.includes(name) ?? false;
      tryLink.hidden = !permissions.has("clients:write") || verdict?.refusal !== "";
      write.label.hidden = reads;
      mark.label.hidden = reads && !verdict?.marked_readonly && !mark.box.checked;
    });
    return line;
  }
}
