// Steps 2 and 3, which edit a route in one form with one save: its description, tool providers and approvals.

import { api, Fault } from "../api.js";
import { el, fill, find } from "../dom.js";
import { statusBadge } from "../connection/catalog.js";
import { control, labeledCheckbox, lines, Names, RecordEditor } from "./form.js";
import { ToolCatalog } from "./tool-catalog.js";

/** @typedef {Omit<API.Body<"PUT /admin/api/routes/{route_key}/agent-setup">, "expected_revision">} RouteValues */

/**
 * @param {string} label
 * @param {HTMLElement} input
 * @param {string} hint
 */
function field(label, input, hint) {
  input.setAttribute("aria-describedby", `${input.id}-hint`);
  return el("div", { className: "field" }, el("label", { htmlFor: input.id }, label), input, el("p", { className: "hint", id: `${input.id}-hint` }, hint));
}

const knownKeys = ["provider", "allow", "subject_field", "readonly_tools"];

class SourceFields {
  /**
   * @param {string} provider
   * @param {API.Connection} [connection] is absent if it was created after the page was opened
   */
  constructor(provider, connection) {
    const area = (/** @type {string} */ key) => new Names(el("textarea", { id: `${key}:${provider}`, className: "document", rows: 2, spellcheck: false }));
    const { box, label } = labeledCheckbox({}, el("strong", {}, provider), connection && statusBadge(connection.status));
    this.provider = provider;
    this.used = box;
    this.allow = area("allow");
    this.readOnly = area("readonly");
    this.subject = el("input", { id: `subject:${provider}`, autocomplete: "off", spellcheck: false });
    this.scopes = el("div", { className: "ticks", role: "group", ariaLabel: `Scopes of ${provider}` });
    this.extras = el("div", { className: "ticks", role: "group", ariaLabel: `Unknown keys of ${provider}` });
    this.settings = el("div", { className: "group" },
      field("Provider scope allowlist", this.allow.area, "One on each line, such as orders.read, orders.* or * for all. Read Tool Catalog lists them here."),
      this.scopes,
      el("details", {},
        el("summary", {}, "Advanced provider settings"),
        el("div", { className: "group" },
          field("Subject field", this.subject, "A parameter or body field that names the user. The host fills it in, and the agent never sees it."),
          field("Operations marked read-only", this.readOnly.area, "These count as reads whatever their HTTP method, such as a search by POST. List only operations that change nothing."),
          this.extras)));
    this.element = el("div", { className: "provider" }, label, this.settings);
  }

  /** @param {{name: string, allowed: boolean, by_pattern: boolean}[]} scopes what the host says of the scopes in the tool catalog */
  showScopes(scopes) {
    const boxes = () => [...this.scopes.querySelectorAll("input")];
    // The same boxes stay, so that one keeps the focus.
    if (JSON.stringify(boxes().map((box) => box.value)) !== JSON.stringify(scopes.map(({ name }) => name))) {
      fill(this.scopes, ...scopes.map(({ name }) => {
        const { box, label } = labeledCheckbox({ value: name }, name);
        box.oninput = () => this.allow.toggle(name, box.checked);
        return label;
      }));
    }
    for (const [i, box] of boxes().entries()) Object.assign(box, { checked: scopes[i].allowed, disabled: scopes[i].by_pattern });
  }

  /** @param {object} source as it is saved */
  showExtras(source) {
    const keys = Object.keys(source).filter((key) => !knownKeys.includes(key));
    this.extras.hidden = keys.length === 0;
    fill(this.extras, ...keys.map((key) => labeledCheckbox({ value: key }, `Remove the unknown key “${key}”`).label));
  }

  update() {
    this.settings.hidden = !this.used.checked;
  }
}

class Sources {
  /** @type {Map<string, SourceFields>} */
  #fields = new Map();
  #connections;

  /** @param {API.Connection[]} connections those that offer tools */
  constructor(connections) {
    this.#connections = new Map(connections.map((connection) => [connection.id, connection]));
  }

  /** @param {string} provider */
  of(provider) {
    const fields = this.#fields.get(provider) ?? new SourceFields(provider, this.#connections.get(provider));
    this.#fields.set(provider, fields);
    return fields;
  }

  /** @param {API.Route["tool_sources"]} sources */
  write(sources) {
    const ordered = [...new Set([...sources.map((source) => source.provider), ...this.#connections.keys()])].map((provider) => this.of(provider));
    this.#fields = new Map(ordered.map((fields) => [fields.provider, fields]));
    for (const fields of ordered) {
      const source = sources.find(({ provider }) => provider === fields.provider);
      fields.used.checked = source !== undefined;
      fields.allow.set(source?.allow);
      fields.readOnly.set(source?.readonly_tools);
      fields.subject.value = source?.subject_field ?? "";
      fields.showExtras(source ?? {});
    }
    fill(find("#providers"), ...ordered.map((fields) => fields.element));
  }

  /** The host keeps an unknown key that is left out, and removes one that is null. */
  read() {
    return [...this.#fields.values()].filter((fields) => fields.used.checked).map(({ provider, allow, readOnly, subject, extras }) => ({
      ...Object.fromEntries([...extras.querySelectorAll("input")].filter((box) => box.checked).map((box) => [box.value, null])),
      provider,
      allow: allow.get(),
      subject_field: subject.value.trim() || undefined,
      readonly_tools: readOnly.get().length > 0 ? readOnly.get() : undefined,
    }));
  }

  /** Shows the fields of the selected providers, and gives each field the name that the API's errors use. */
  update() {
    let index = 0;
    for (const fields of this.#fields.values()) {
      const at = fields.used.checked ? `tool_sources.${index++}` : "unused";
      fields.allow.area.name = `${at}.allow`;
      fields.readOnly.area.name = `${at}.readonly_tools`;
      fields.subject.name = `${at}.subject_field`;
      fields.update();
    }
  }

  clearScopes() {
    for (const fields of this.#fields.values()) fields.showScopes([]);
  }
}

/** @param {string} key */
export function readRouteSetup(key) {
  return api("GET /admin/api/routes/{route_key}/agent-setup", { route_key: key });
}

export class RouteFields {
  #agent;
  #toolsOn;

  /**
   * @param {HTMLFormElement} form
   * @param {API.Connection[]} providers
   */
  constructor(form, providers) {
    this.#agent = (/** @type {string} */ name) => control(form, `agent_client.${name}`);
    this.#toolsOn = control(form, "agent_direct.enabled");
    this.writes = new Names(control(form, "agent_direct.write_tools"));
    this.approvals = new Names(control(form, "agent_direct.force_approval_tools"));
    this.sources = new Sources(providers);
  }

  /** @returns {RouteValues} */
  read() {
    const [name, summary, domains, boundaries] = ["name", "summary", "domains", "boundaries"].map((key) => this.#agent(`system_info.${key}`).value.trim());
    const limit = this.#agent("active_tool_limit").value.trim();
    return {
      agent_client: {
        enabled: this.#agent("enabled").checked,
        system_info: name || summary || domains || boundaries ? { name, summary, domains: lines(domains), boundaries: lines(boundaries) } : undefined,
        instructions: this.#agent("instructions").value || undefined,
        // Invalid input is sent as 0, so that the host's error states the allowed range.
        active_tool_limit: limit ? Number(/^\d{1,9}$/.test(limit) ? limit : 0) : undefined,
      },
      tool_sources: this.sources.read(),
      agent_direct: { enabled: this.#toolsOn.checked, write_tools: this.writes.get(), force_approval_tools: this.approvals.get() },
    };
  }

  /** @param {RouteValues} values */
  write({ agent_client: agent, tool_sources, agent_direct: direct }) {
    const texts = {
      "system_info.name": agent?.system_info?.name,
      "system_info.summary": agent?.system_info?.summary,
      "system_info.domains": agent?.system_info?.domains.join("\n"),
      "system_info.boundaries": agent?.system_info?.boundaries.join("\n"),
      instructions: agent?.instructions,
      active_tool_limit: agent?.active_tool_limit,
    };
    for (const [name, text] of Object.entries(texts)) this.#agent(name).value = String(text ?? "");
    this.#agent("enabled").checked = agent?.enabled ?? false;
    this.#toolsOn.checked = direct?.enabled ?? false;
    this.writes.set(direct?.write_tools);
    this.approvals.set(direct?.force_approval_tools);
    this.sources.write(tool_sources);
  }
}

/**
 * @param {API.Connection[]} providers
 * @param {(route: API.RouteSetup) => void} onShow
 * @param {(step: string) => void} goTo
 */
export function editRoute(providers, onShow, goTo) {
  /** @type {HTMLFormElement} */
  const form = find("#route-form");
  const fields = new RouteFields(form, providers);
  let key = "";

  /** @type {RecordEditor<RouteValues, API.RouteSetup>} */
  const editor = new RecordEditor(form, {
    what: "the workspace",
    read: () => fields.read(),
    write: (values) => fields.write(values),
    async save(values, saved, original) {
      // An unedited part is sent back as it was read, even if that is null.
      /** @type {<Name extends keyof RouteValues>(name: Name) => RouteValues[Name]} */
      const part = (name) => (JSON.stringify(values[name]) === JSON.stringify(original[name]) ? saved : values)[name];
      const body = { expected_revision: saved.revision, agent_client: part("agent_client"), tool_sources: values.tool_sources, agent_direct: part("agent_direct") };
      try {
        return await api("PUT /admin/api/routes/{route_key}/agent-setup", { route_key: saved.route_key, body });
      } catch (error) {
        const step = error instanceof Fault && form.querySelector(`[name="${CSS.escape(error.field)}"]`)?.closest("[data-step]");
        if (step instanceof HTMLElement) goTo(step.dataset.step ?? "");
        throw error;
      }
    },
    reread: ({ route_key }) => readRouteSetup(route_key),
    onShow(route) {
      if (route.route_key !== key) catalog.clear();
      key = route.route_key;
      update();
      onShow(route);
    },
  });

  const catalog = new ToolCatalog(fields, () => ({ .../** @type {API.RouteSetup} */ (editor.saved), ...fields.read() }));
  const update = () => {
    fields.sources.update();
    catalog.update();
  };
  form.addEventListener("input", update);
  return editor;
}
