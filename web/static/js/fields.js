// One setting in a form: its label, its control, and whether it has been edited.

import { Fault, parseJSON } from "./api.js";
import { el, fill } from "./dom.js";

/** @import {Connection} from "./types.js" */

export class Field {
  /** @type {unknown} */
  #saved;
  #written = "";

  /** @param {import("./settings.js").Setting} setting */
  constructor({ place, key, schema, required, control }) {
    this.place = place;
    this.key = key;
    this.schema = schema;
    this.required = required;
    /** The name is the one that the API's errors give the field. */
    this.name = place === "host" ? key : `${place}.${key}`;
    this.control = control ?? controlFor(schema, place === "host" || schema["x-group"] === "admission");

    const { input, extra, hint } = this.control;
    const id = `field-${this.name}`;
    Object.assign(input, { id, name: this.name });
    input.setAttribute("aria-describedby", `${id}-hint`);
    const isCheckbox = input.type === "checkbox";
    if (required && !isCheckbox) input.ariaRequired = "true";
    this.element = el("div", { className: "field" },
      el("label", { htmlFor: id }, isCheckbox && input, schema.title, required && !isCheckbox && el("small", { ariaHidden: "true" }, "Required")),
      !isCheckbox && input,
      extra,
      el("p", { className: "hint", id: `${id}-hint` }, [schema.description, hint].filter(Boolean).join(" ")));
    this.load(undefined);
  }

  /**
   * Returns what a connection has for this setting. Of a secret, that is only whether there is one.
   * @param {Connection} connection
   */
  of(connection) {
    if (this.place === "secrets") return connection.configured_secrets.includes(this.key) || undefined;
    return new Map(Object.entries(this.place === "config" ? connection.config : connection)).get(this.key);
  }

  /** @param {unknown} saved */
  load(saved) {
    this.#saved = saved;
    this.control.write(saved);
    this.#written = this.#state();
  }

  #state() {
    const { input } = this.control;
    if (this.schema.writeOnly) return JSON.stringify(this.control.read()) ?? "";
    if (input instanceof HTMLFieldSetElement) return this.control.state?.() ?? "";
    return input instanceof HTMLInputElement && input.type === "checkbox" ? String(input.checked) : input.value;
  }

  get edited() {
    return this.#state() !== this.#written;
  }

  get holdsSecret() {
    return this.place === "secrets" && this.#saved === true;
  }

  /** Returns what to save. A setting that was left alone goes back exactly as it came, so it restarts nothing. */
  value() {
    if (this.place === "secrets") return this.control.read();
    // The host keeps a setting of its own that is left out, so an empty one has to be sent.
    if (this.place === "host") return this.control.read() ?? this.schema.default;
    return this.edited || (this.required && this.#saved === undefined) ? this.control.read() : this.#saved;
  }
}

// The input for each kind of property in a JSON Schema.

/** @import {Schema} from "./types.js" */

/**
 * @typedef {object} Control
 * @property {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement | HTMLFieldSetElement} input
 * @property {(value: any) => void} write is given undefined for a value that is not set
 * @property {() => unknown} read returns undefined for a value that is not set, or throws a Fault
 * @property {() => string} [state] is all that has been typed, for an input that is a fieldset
 * @property {HTMLElement} [extra] stands below the input
 * @property {string} [hint]
 */

/**
 * @param {Schema} schema
 * @param {boolean} commas whether a list may also be written "a, b"
 * @returns {Control}
 */
function controlFor(schema, commas) {
  const type = [schema.type].flat().filter((name) => name !== "null").join();
  if (schema.writeOnly) return secret();
  if (schema.enum) return choice(schema.enum, schema.default);
  if (type === "boolean") return checkbox(schema.default === true);
  if (type === "string" && schema.contentMediaType) return longText(schema);
  if (type === "string") return text(el("input"), schema);
  if (type === "array" && schema.items?.type === "string") return lines(schema, commas ? /\n|,\s/ : /\n/);
  if (type === "integer" || type === "number") return json(el("input"), schema, "enter a number, such as 10");
  return { ...json(el("textarea", { rows: 4, className: "document" }), schema, "this is not valid JSON"), hint: "As JSON." };
}

/**
 * The value that is written says whether a secret is stored, since the API never returns one.
 * @returns {Control}
 */
function secret() {
  const input = el("input", { type: "password", autocomplete: "new-password" });
  const clear = el("input", { type: "checkbox" });
  const extra = el("label", { className: "clear" }, clear, "Clear the saved secret");
  clear.oninput = () => { input.value = ""; };
  input.oninput = () => { clear.checked = false; };
  return {
    input,
    extra,
    write(stored) {
      Object.assign(input, { value: "", placeholder: stored ? "Saved. Leave blank to keep it." : "" });
      clear.checked = false;
      extra.hidden = !stored;
    },
    read: () => (clear.checked ? "" : input.value || undefined),
  };
}

/**
 * @param {unknown[]} values
 * @param {unknown} preset
 * @returns {Control}
 */
function choice(values, preset) {
  const offered = preset === undefined ? [undefined, ...values] : values;
  const input = el("select", {}, ...offered.map((value) => el("option", {}, typeof value === "string" ? value : JSON.stringify(value) ?? "Not set")));
  return {
    input,
    write(value = preset) {
      input.selectedIndex = offered.findIndex((option) => JSON.stringify(option) === JSON.stringify(value));
    },
    read: () => offered[input.selectedIndex],
  };
}

/**
 * @param {boolean} preset
 * @returns {Control}
 */
function checkbox(preset) {
  const input = el("input", { type: "checkbox" });
  return { input, write: (value = preset) => { input.checked = value; }, read: () => input.checked };
}

/**
 * @param {HTMLInputElement | HTMLTextAreaElement} input
 * @param {Schema} schema
 * @returns {Control}
 */
function text(input, schema) {
  Object.assign(input, { placeholder: schema.default ?? "", autocomplete: "off", autocapitalize: "none", spellcheck: false });
  return { input, write: (value = "") => { input.value = value; }, read: () => input.value.trim() || undefined };
}

/**
 * A document can be pasted, or read from a file. Its white space may matter, so it is not trimmed.
 * @param {Schema} schema
 * @returns {Control}
 */
function longText(schema) {
  const input = el("textarea", { rows: 5, className: "document" });
  const extra = el("input", { type: "file", ariaLabel: `Read ${schema.title} from a file` });
  extra.onchange = async () => {
    const file = extra.files?.[0];
    if (!file) return;
    const bytes = new Uint8Array(await file.arrayBuffer());
    // Windows tools often save as UTF-16, with a mark that says so.
    input.value = new TextDecoder({ 0xff: "utf-16le", 0xfe: "utf-16be" }[bytes[0]]).decode(bytes);
  };
  return { ...text(input, schema), extra, read: () => (input.value.trim() ? input.value : undefined) };
}

/**
 * @param {Schema} schema
 * @param {RegExp} separator
 * @returns {Control}
 */
function lines(schema, separator) {
  const input = el("textarea", { rows: 2, autocapitalize: "none", spellcheck: false });
  return {
    input,
    hint: "One on each line.",
    write(value = schema.default ?? []) {
      input.value = value.join("\n");
      input.rows = Math.min(Math.max(value.length + 1, 2), 8);
    },
    read() {
      const entries = input.value.split(separator).map((entry) => entry.trim()).filter(Boolean);
      return entries.length > 0 || schema.default ? entries : undefined;
    },
  };
}

/**
 * @param {HTMLInputElement | HTMLTextAreaElement} input
 * @param {Schema} schema
 * @param {string} complaint
 * @returns {Control}
 */
function json(input, schema, complaint) {
  Object.assign(input, { placeholder: JSON.stringify(schema.default) ?? "", autocomplete: "off", spellcheck: false });
  return {
    input,
    write(value) {
      input.value = JSON.stringify(value, null, 2) ?? "";
    },
    read() {
      try {
        return input.value.trim() ? parseJSON(input.value) : undefined;
      } catch {
        throw new Fault({ message: complaint, field: input.name });
      }
    },
  };
}

// Inputs that the agent's settings need, beyond those that a schema yields.

/** @import {Control} from "../connection/controls.js" */

/**
 * A choice among values that have titles. A saved value that is not among them is offered too.
 * @param {Record<string, string>} titles
 * @returns {Control & {offer: (titles: Record<string, string>) => void}}
 */
export function titledChoice(titles) {
  const input = el("select");
  /** @param {string} value */
  const write = (value = Object.keys(titles)[0]) => {
    fill(input, ...Object.entries({ ...titles, [value]: titles[value] ?? value }).map(([key, title]) => el("option", { value: key }, title)));
    input.value = value;
  };
  return {
    input,
    write,
    read: () => input.value,
    offer(others) {
      if (JSON.stringify(others) === JSON.stringify(titles)) return;
      titles = others;
      write(input.value);
    },
  };
}

/**
 * A text of many lines, which is empty and not absent when nothing is typed.
 * @param {number} rows
 * @returns {Control}
 */
export function prose(rows) {
  const input = el("textarea", { rows, className: "document", dir: "auto" });
  return { input, write: (value = "") => { input.value = value; }, read: () => input.value };
}

/**
 * A secret of many lines, pasted or read from a file. What is written says whether one is stored.
 * @param {string} title
 * @param {{clearable?: boolean}} [options]
 * @returns {Control}
 */
export function secretDocument(title, { clearable = false } = {}) {
  const { input, extra: picker, read } = controlFor({ type: "string", contentMediaType: "text/plain", title }, false);
  const clear = el("input", { type: "checkbox", oninput: () => Object.assign(input, { value: "" }) });
  const label = el("label", { className: "clear" }, clear, "Clear the saved secret");
  return {
    input,
    extra: el("div", { className: "field" }, picker, label),
    write(stored) {
      Object.assign(input, { value: "", placeholder: stored ? "Saved. Leave blank to keep it." : "" });
      Object.assign(picker ?? {}, { value: "" });
      clear.checked = false;
      label.hidden = !stored || !clearable;
    },
    read: () => read() ?? (clear.checked ? "" : undefined),
  };
}
