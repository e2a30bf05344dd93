// The form of a connection: the settings in its connector's schema, and those that the host adds.

import { api, Fault } from "../api.js";
import { el, fill, permissions } from "../dom.js";
import { Field, titledChoice } from "../fields.js";
import { follow } from "../live.js";
import { button } from "../widgets.js";

/** @import {Setting} from "../fields.js" */
/** @typedef {{name: string, title: string, folded: boolean, settings: Setting[]}} Group */

const list = { type: "array", items: { type: "string" }, default: [] };
const defaultModel = { "": "The default model" };

/** @type {Record<string, API.Schema>} */
const everyConnection = {
  enabled: { type: "boolean", default: true, title: "Enabled", description: "A disabled connection keeps its settings, and neither receives nor sends." },
  allow_private: {
    ...list, "x-group": "network", title: "Private addresses",
    description: "Addresses on this machine or a private network are refused unless they are listed here, as host:port.",
  },
  ca: {
    type: "string", default: "", contentMediaType: "application/x-pem-file", "x-group": "network", title: "Certificate authority",
    description: "An extra certificate to trust, in PEM form, for a server whose certificate is not signed by a public authority.",
  },
};

/** @type {Record<string, API.Schema>} */
const everyChannel = {
  agent: { type: "boolean", default: true, "x-group": "agent", title: "Let the agent read messages", description: "Without this, messages are only stored." },
  auto_reply: { type: "boolean", "x-group": "agent", title: "Reply without approval", description: "The agent answers in the chat that it was asked in. Without this, its answers wait as drafts on the Chat page." },
  chat_approvals: {
    type: "boolean", "x-group": "agent", title: "Allow approvals in chat",
    description: "Anyone who is admitted can then approve the agent's privileged tools, so admit only people whom you trust.",
  },
  model: { "x-group": "agent", title: "Model", description: "The model that answers here. Its provider, and that of its fallback, read this connection's conversations." },
  instructions: {
    type: "string", default: "", contentMediaType: "text/plain", "x-group": "agent", title: "Instructions",
    description: "What the agent should know or do on this connection.",
  },
  routes: { ...list, "x-group": "agent", title: "Routes", description: "The keys of the routes whose business tools the agent may use here." },
  principals: {
    "x-group": "agent", title: "Principals",
    description: "Maps each verified sender to a user of those business systems. Separate roles with commas. Anyone else acts as connection:sender, with no roles.",
  },
  sender_links: {
    type: "boolean", "x-group": "agent", title: "Let operators link their chat accounts",
    description: "A linked admin has an admin's authority in chat, so allow this only if you trust the chat server to identify senders. " +
      "Only an admin can set it, or save the connection while it is on.",
  },
};

/** A connector's own groups are shown between the first two of these. */
const knownGroups = new Map([
  ["", { title: "", folded: false }],
  ["admission", { title: "Who may write", folded: false }],
  ["advanced", { title: "Advanced", folded: true }],
  ["network", { title: "Network", folded: true }],
  ["agent", { title: "Agent", folded: true }],
]);

/**
 * Resolves a $ref. The host has checked that each one points into the same schema, and that there are no cycles.
 * @param {API.Schema} schema
 * @param {API.Schema} root
 * @returns {API.Schema}
 */
function resolve({ $ref, ...schema }, root) {
  if (schema.items) schema.items = resolve(schema.items, root);
  if (!$ref) return schema;
  const steps = decodeURIComponent($ref).split("/").slice(1).map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
  return { ...resolve(steps.reduce((parent, step) => Reflect.get(parent, step), root), root), ...schema };
}

/**
 * Returns the settings in a connector's schema, in their order.
 * @param {API.Plugin} plugin
 */
export function ownSettings({ schema: root }) {
  /** @type {Setting[]} */
  const own = Object.entries(root.properties ?? {}).map(([key, property]) => ({
    place: property.writeOnly ? "secrets" : "config",
    key,
    schema: { title: key, ...resolve(property, root), writeOnly: property.writeOnly },
    required: root.required?.includes(key) ?? false,
  }));
  const order = (/** @type {Setting} */ setting) => setting.schema["x-order"] ?? Number.MAX_SAFE_INTEGER;
  return own.sort((a, b) => order(a) - order(b));
}

/**
 * @param {API.Plugin} plugin
 * @returns {Group[]}
 */
function groupsOf(plugin) {
  /** @type {Setting[]} */
  const hosts = Object.entries({ ...everyConnection, ...(plugin.channel && everyChannel) })
    .map(([key, schema]) => ({ place: "host", key, schema, required: false, control: hostControl(key) }));

  const grouped = Map.groupBy([...ownSettings(plugin), ...hosts], (setting) => String(setting.schema["x-group"] ?? ""));
  const rank = (/** @type {Group} */ group) => (knownGroups.has(group.name) ? [...knownGroups.keys()].indexOf(group.name) : 0.5);
  return [...grouped]
    .map(([name, settings]) => ({ name, title: name, folded: false, ...knownGroups.get(name), settings }))
    .sort((a, b) => rank(a) - rank(b));
}

/** @param {string} key */
function hostControl(key) {
  if (key === "model") return titledChoice(defaultModel);
  return key === "principals" ? principals() : undefined;
}

const columns = ["Sender id", "User id", "Tenant", "Roles"];

/**
 * The input that maps each sender to a user of a business system.
 * @returns {import("../fields.js").Control}
 */
function principals() {
  const rows = el("div", { className: "stack tight" });

  /** @param {string[]} values */
  function line(values) {
    /** @type {HTMLElement} */
    const element = el("div", { className: "principal" },
      ...columns.map((title, index) => el("label", {}, title, el("input", { value: values[index] ?? "", autocomplete: "off", spellcheck: false }))),
      button("Remove", () => element.remove()));
    return element;
  }

  const add = button("Add a sender", () => rows.appendChild(line([])).querySelector("input")?.focus());
  const input = el("fieldset", { ariaLabel: "Principals", className: "principals" }, rows, add);
  const typed = () => [...rows.children]
    .map((row) => [...row.querySelectorAll("input")].map(({ value }) => value.trim()))
    .filter((values) => values.some(Boolean));

  return {
    input,
    state: () => JSON.stringify(typed()),
    write(value) {
      const saved = /** @type {API.Connection["principals"]} */ (value ?? {});
      fill(rows, ...Object.entries(saved).map(([sender, { id, tenant = "", roles = [] }]) => line([sender, id, tenant, roles.join(", ")])));
    },
    read() {
      const seen = new Set();
      return Object.fromEntries(typed().map(([sender, id, tenant, roles]) => {
        if (!sender || !id) throw new Fault({ field: input.name, message: "each line needs a sender id and a user id" });
        if (seen.has(sender)) throw new Fault({ field: input.name, message: `the sender ${sender} is listed twice` });
        seen.add(sender);
        return [sender, { id, tenant, roles: roles.split(",").map((role) => role.trim()).filter(Boolean) }];
      }));
    },
  };
}

/**
 * Returns a connection's values by the names of their fields. For a secret, that is only whether one is stored.
 * @param {API.Connection} connection
 * @returns {Record<string, unknown>}
 */
export function settingsOf(connection) {
  return Object.fromEntries([
    ...Object.entries(connection),
    ...Object.entries(connection.config).map(([key, value]) => [`config.${key}`, value]),
    ...connection.configured_secrets.map((key) => [`secrets.${key}`, true]),
  ]);
}

export class SettingsForm {
  /** @type {Field[]} */
  fields = [];
  #exposureWarning = el("p", { className: "notice warning", role: "status", hidden: true },
    'Everyone ("*") is admitted, so anyone who can reach the bot can use the business tools of these routes.');
  // It says how to take one save, so it is no setting, and not among the fields.
  #conversations = new Field({
    place: "host", key: "keep_conversations", required: false,
    control: titledChoice({ "": "Keep, unless secret and address both change", keep: "Keep them: it is the same system", leave: "Start others: it is another system" }),
    schema: {
      title: "Earlier conversations",
      description: "Another system must not get this one's history and unsent replies. If others are started, the earlier ones stay readable, and nothing more is sent to them.",
    },
  });
  #accountNote = el("p", { className: "notice", role: "status" }, "If this signs in to another account, as with another bot's token, the connection starts other conversations.");
  /** @type {API.Connection | undefined} */
  #saved;
  /** @type {string[]} The names of the models beside the default one. */
  #models = [];
  #container;

  /**
   * @param {HTMLElement} container
   * @param {API.Plugin} plugin
   */
  constructor(container, plugin) {
    this.#container = container;
    this.plugin = plugin;
    container.addEventListener("input", () => this.#applyConditions());
    this.#build();
    follow(["settings"], async () => {
      // live.js already reports an unreachable host.
      const reply = await api("GET /admin/api/models").catch(() => undefined);
      this.#models = reply?.models.map(({ name }) => name).filter((name) => name !== "default") ?? this.#models;
      this.#applyConditions();
    });
  }

  /**
   * Gives the form the fields of the connector's current version. What was typed stays, unless its setting has gone.
   * @param {API.Plugin} plugin
   */
  setPlugin(plugin) {
    const isSame = JSON.stringify(groupsOf(plugin)) === JSON.stringify(groupsOf(this.plugin));
    this.plugin = plugin;
    if (!isSame) this.#build();
  }

  #build() {
    const container = this.#container;
    const earlier = this.fields.splice(0);
    const focused = document.activeElement;
    fill(container, ...groupsOf(this.plugin).map(({ title, folded, settings }) => {
      const fields = settings.map((setting) => earlier.find(({ place, key, edited }) => edited && place === setting.place && key === setting.key) ?? new Field(setting));
      this.fields.push(...fields);
      const heading = title && el(folded ? "summary" : "h3", { className: "sentence" }, title);
      const elements = [heading, ...fields.map((field) => field.element)];
      return folded ? el("details", { className: "group", open: fields.some((field) => field.edited) }, ...elements) : el("div", { className: "group" }, ...elements);
    }));
    if (focused instanceof HTMLElement && container.contains(focused)) focused.focus();
    this.fields.findLast((field) => this.#signsIn(field) && !field.element.closest("details"))?.element.after(this.#conversations.element);
    if (!container.contains(this.#conversations.element)) container.append(this.#conversations.element);
    this.#conversations.element.after(this.#accountNote);
    this.field("routes")?.element.append(this.#exposureWarning);
    if (!permissions.has("system:write")) this.field("sender_links")?.control.input.setAttribute("disabled", "");
    this.#applyConditions();
  }

  /**
   * Shows the fields that apply, once they hold a saved connection.
   * @param {API.Connection} connection
   */
  showFor(connection) {
    this.#saved = connection;
    this.#applyConditions();
  }

  /** @param {string} name */
  field(name) {
    return this.fields.find((field) => field.name === name);
  }

  /**
   * Reports whether a field is a secret or an address, either of which can lead to another system.
   * @param {Field} field
   */
  #signsIn({ place, key }) {
    return place === "secrets" || (place === "config" && this.plugin.address_fields.includes(key));
  }

  // "x-when" names other settings, each with the value, or the values, for which a field applies.
  #applyConditions() {
    for (const field of this.fields) {
      const applies = Object.entries(field.schema["x-when"] ?? {}).every(([key, values]) => [values].flat().includes(this.#current(key)));
      // A secret that no longer applies stays visible until it has been cleared.
      field.element.hidden = !applies && !field.holdsSecret;
    }
    this.#offerModels();
    const mayMove = Boolean(this.#saved && this.plugin.channel) && this.fields.some((field) => this.#signsIn(field) && field.edited);
    if (!mayMove) this.#conversations.load(undefined);
    this.#conversations.element.hidden = !mayMove || Boolean(this.#saved?.names_account);
    this.#accountNote.hidden = !mayMove || !this.#saved?.names_account;
    const admitted = ["allowed_user_ids", "allowed_usernames", "allowed_conversation_ids"].flatMap((key) => this.#current(key));
    this.#exposureWarning.hidden = !admitted.includes("*") || String(this.field("routes")?.value() ?? "") === "";
  }

  #offerModels() {
    const field = this.field("model");
    if (!field) return;
    const choice = /** @type {ReturnType<typeof titledChoice>} */ (field.control);
    choice.setOptions({ ...defaultModel, ...Object.fromEntries(this.#models.map((name) => [name, name])) });
    field.element.hidden = this.#models.length === 0 && !field.saved && !field.edited;
  }

  /** @param {string} key */
  #current(key) {
    const field = this.field(`config.${key}`);
    try {
      return field?.value() ?? field?.schema.default ?? field?.control.read();
    } catch {
      return undefined; // The value cannot be parsed yet.
    }
  }

  /** Returns the body of a save, without its revision. */
  read() {
    /** @param {Field["place"]} place */
    const values = (place) => Object.fromEntries(this.fields
      .filter((field) => field.place === place && !field.element.hidden)
      .map((field) => [field.key, field.value()]));
    // Every secret's control reads as a string.
    const secrets = /** @type {Record<string, string>} */ (values("secrets"));
    const chosen = !this.#conversations.element.hidden && this.#conversations.control.read();
    return {
      ...values("host"), enabled: Boolean(this.field("enabled")?.value()), plugin: this.plugin.id, config: values("config"), secrets,
      keep_conversations: chosen ? chosen === "keep" : undefined,
    };
  }
}
