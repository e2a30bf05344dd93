// Steps 2 and 3, which edit a route in one form with one save: its description, tool providers and approvals.

import { api, Fault } from "../api.js";
import { el, fill, find } from "../dom.js";
import { Field, fieldIn } from "../fields.js";
import { controlAt } from "../forms.js";
import { Editor } from "../record.js";
import { statusBadge } from "../connection/catalog.js";
import { control, labeledCheckbox, lines, Names, setupOptions, withNextStep } from "./form.js";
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
  /** @param {string} provider */
  constructor(provider) {
    this.status = el("span");
    const area = (/** @type {string} */ key) => new Names(el("textarea", { id: `${key}:${provider}`, className: "document", rows: 2, spellcheck: false }));
    const { box, label } = labeledCheckbox({}, el("strong", {}, provider), this.status);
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
  /** @type {Map<string, API.Connection>} */
  #connections = new Map();

  /** @param {API.Connection[]} connections those that offer tools */
  offer(connections) {
    this.#connections = new Map(connections.map((connection) => [connection.id, connection]));
    for (const { id, status } of connections) {
      const fields = this.of(id);
      fill(fields.status, statusBadge(status));
      if (!fields.element.isConnected) find("#providers").append(fields.element);
    }
    for (const [provider, fields] of this.#fields) {
      if (this.#connections.has(provider) || fields.used.checked) continue;
      fields.element.remove();
      this.#fields.delete(provider);
    }
    this.update();
  }

  /** @param {string} provider */
  of(provider) {
    const fields = this.#fields.get(provider) ?? new SourceFields(provider);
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
export function readRoute(key) {
  return api("GET /admin/api/routes/{route_key}", { route_key: key });
}

export class RouteFields {
  #agent;
  #toolsOn;

  /** @param {HTMLFormElement} form */
  constructor(form) {
    this.#agent = (/** @type {string} */ name) => control(form, `agent_client.${name}`);
    this.#toolsOn = control(form, "agent_direct.enabled");
    this.writes = new Names(control(form, "agent_direct.write_tools"));
    this.approvals = new Names(control(form, "agent_direct.force_approval_tools"));
    this.sources = new Sources();

    const sources = new Field({
      place: "host", key: "tool_sources", schema: { title: "Tool providers" }, required: false, element: find("#sources"),
      control: {
        input: find("#sources"),
        read: () => this.sources.read(),
        state: () => JSON.stringify(this.sources.read()),
        write: (saved) => this.sources.write(/** @type {API.Route["tool_sources"]} */ (saved ?? [])),
      },
    });
    const list = (/** @type {string} */ name) => fieldIn(form, `agent_client.${name}`, {
      read: () => lines(this.#agent(name).value),
      write: (entries) => { this.#agent(name).value = [entries ?? []].flat().join("\n"); },
    });
    const exact = (/** @type {"instructions" | "active_tool_limit"} */ name) => fieldIn(form, `agent_client.${name}`, { read: () => this.read().agent_client?.[name] });
    this.all = [
      ...["agent_client.enabled", "agent_client.system_info.name", "agent_client.system_info.summary"].map((name) => fieldIn(form, name)),
      list("system_info.domains"), list("system_info.boundaries"), fieldIn(form, "agent_direct.enabled"),
      sources, this.writes.field(form), this.approvals.field(form), exact("instructions"), exact("active_tool_limit"),
    ];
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
}

/**
 * Returns a route's values by the names of their fields.
 * @param {API.Route} route
 */
function valuesOf({ agent_client: agent, agent_direct: direct, tool_sources }) {
  /** @type {(path: string, part: object | null | undefined) => [string, unknown][]} */
  const under = (path, part) => Object.entries({ enabled: false, ...part }).map(([key, value]) => [`${path}.${key}`, value]);
  return { tool_sources, ...Object.fromEntries([...under("agent_client", agent), ...under("agent_client.system_info", agent?.system_info), ...under("agent_direct", direct)]) };
}

/**
 * @param {(route: API.Route) => void} onShow
 * @param {(step: string) => void} goTo
 */
export function editRoute(onShow, goTo) {
  /** @type {HTMLFormElement} */
  const form = find("#route-form");
  const fields = new RouteFields(form);
  /** @type {number | undefined} */
  let shown;

  /** @type {Editor<API.Route>} */
  const editor = new Editor(form, fields.all, {
    ...setupOptions("workspace"),
    read: (route) => readRoute(route?.route_key ?? ""),
    values: valuesOf,
    async write(current) {
      const values = fields.read();
      // An unedited part is sent back as it was read, even if that is null.
      /** @type {<Name extends keyof RouteValues>(name: Name) => RouteValues[Name]} */
      const part = (name) => (fields.all.some((each) => each.edited && each.name.startsWith(name)) ? values : current)[name];
      const body = { expected_revision: current.revision, agent_client: part("agent_client"), tool_sources: values.tool_sources, agent_direct: part("agent_direct") };
      try {
        return { ...current, ...await api("PUT /admin/api/routes/{route_key}/agent-setup", { route_key: current.route_key, body }) };
      } catch (error) {
        const step = error instanceof Fault && controlAt(form, error.field)?.closest("[data-step]");
        if (step instanceof HTMLElement) goTo(step.dataset.step ?? "");
        return withNextStep(error);
      }
    },
    onShow(route) {
      if (route.identity !== shown) catalog.clear();
      shown = route.identity;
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
  return Object.assign(editor, { sources: fields.sources });
}
