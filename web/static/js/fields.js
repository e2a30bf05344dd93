// Form fields that are built from a JSON Schema. A Field is one setting with its label, and a Control is its input.

import { Fault, parseJSON } from "./api.js";
import { el, fill, find } from "./dom.js";
import { labelOf } from "./forms.js";

/**
 * @typedef {object} Setting
 * @property {"config" | "secrets" | "host"} place where it goes in the body of a save; "host" is the top level
 * @property {string} key
 * @property {API.Schema} schema
 * @property {boolean} required
 * @property {Control} [control] replaces the control that the schema would give
 * @property {string} [idPrefix] keeps the ids apart where two forms of a page have the same key
 * @property {HTMLElement} [element] holds the control and its label, if the page's template has them
 */

export class Field {
  /** @type {unknown} The value that was last loaded. */
  saved;
  /** @type {string | undefined} */
  #written;
  #maskHint = el("p", { className: "hint" }, "The part shown as [redacted] is kept secret. Leave this as it is to keep it, or enter all of it again.");

  /** @param {Setting} setting */
  constructor({ place, key, schema, required, control, element, idPrefix = "" }) {
    this.place = place;
    this.key = key;
    this.schema = schema;
    this.required = required;
    this.title = schema.title ?? key;
    /** The field's name in the API's errors. */
    this.name = place === "host" ? key : `${place}.${key}`;
    this.control = control ?? controlFor(schema, place === "host" || schema["x-group"] === "admission");
    /** @type {HTMLElement} */
    this.element = element ?? this.#render(`${idPrefix}field-${this.name}`);
    this.load(undefined);
  }

  /** @param {string} id */
  #render(id) {
    const { schema, required, control: { input, extra, hint } } = this;
    Object.assign(input, { id, name: this.name });
    input.setAttribute("aria-describedby", `${id}-hint`);
    const isCheckbox = input.type === "checkbox";
    if (required && !isCheckbox) input.ariaRequired = "true";
    return el("div", { className: "field" },
      el("label", { htmlFor: id }, isCheckbox && input, schema.title, required && !isCheckbox && el("small", { ariaHidden: "true" }, "Required")),
      !isCheckbox && input,
      extra,
      el("p", { className: "hint", id: `${id}-hint` }, [schema.description, hint].filter(Boolean).join(" ")),
      this.#maskHint);
  }

  /** @param {unknown} saved */
  load(saved) {
    this.saved = saved;
    this.control.write(saved);
    this.#written = this.state;
    this.#maskHint.hidden = !this.isMasked;
  }

  /** Everything that was typed, as text. */
  get state() {
    const { input } = this.control;
    if (this.schema.writeOnly) return JSON.stringify(this.control.read()) ?? "";
    if (input instanceof HTMLFieldSetElement) return this.control.state?.() ?? "";
    return input instanceof HTMLInputElement && input.type === "checkbox" ? String(input.checked) : input.value;
  }

  get edited() {
    return this.state !== this.#written;
  }

  /** Counts the field as edited until it is loaded again, even if its old value is typed back. */
  touch() {
    if (!this.schema.writeOnly) this.#written = undefined;
  }

  /**
   * Reports whether two values mean the same in this field.
   * @param {unknown} a
   * @param {unknown} b
   */
  equal(a, b) {
    return canonical(a ?? this.schema.default) === canonical(b ?? this.schema.default);
  }

  /**
   * Reports whether what was typed is a saved value. That is never known of a secret.
   * @param {unknown} saved
   */
  holds(saved) {
    try {
      return !this.schema.writeOnly && this.equal(this.control.read(), saved);
    } catch {
      return false; // What was typed cannot be parsed yet.
    }
  }

  get isMasked() {
    return this.place === "config" && typeof this.saved === "string" && this.saved.includes("[redacted]");
  }

  get holdsSecret() {
    return this.place === "secrets" && Boolean(this.saved);
  }

  /** Returns what to save. An unedited setting is sent back unchanged, so that it does not restart the connection. */
  value() {
    if (this.place === "secrets") return this.control.read();
    // Leaving out a top-level setting keeps its saved value, so an empty one must be sent explicitly.
    if (this.place === "host") return this.#checked(this.control.read() ?? this.schema.default);
    return this.edited || (this.required && this.saved === undefined) ? this.control.read() : this.saved;
  }

  /**
   * Refuses a number below the minimum. The API takes some settings' 0 for a blank, and would not refuse it.
   * @param {unknown} value
   */
  #checked(value) {
    const { minimum } = this.schema;
    if (typeof value !== "number" || typeof minimum !== "number" || value >= minimum) return value;
    throw new Fault({ field: this.name, message: `must be at least ${minimum}, or blank` });
  }
}

/**
 * Returns a value as JSON with sorted keys, and without its empty parts.
 * @param {unknown} value
 */
function canonical(value) {
  return JSON.stringify(value, (_key, part) => {
    if (part === null || part === "" || (Array.isArray(part) && part.length === 0)) return undefined;
    const isRecord = typeof part === "object" && Object.getPrototypeOf(part) === Object.prototype;
    return isRecord ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1))) : part;
  });
}

/**
 * Returns a field that the page's template has, by the name of its input.
 * @param {HTMLFormElement} form
 * @param {string} name
 * @param {Partial<Control>} [custom] replaces parts of the control, which otherwise holds a tick or a trimmed text
 */
export function fieldIn(form, name, custom = {}) {
  /** @type {HTMLInputElement} */
  const input = find(`[name="${name}"]`, form);
  /** @type {Control} */
  const plain = { input, write: (value) => { input.value = String(value ?? ""); }, read: () => input.value.trim() };
  const byType = {
    checkbox: { write: (/** @type {unknown} */ value) => { input.checked = Boolean(value); }, read: () => input.checked },
    password: { write: () => { input.value = ""; }, read: () => input.value || undefined },
  }[input.type];
  const schema = { title: labelOf(input), writeOnly: input.type === "password" };
  const element = /** @type {HTMLElement} */ (input.closest(".field"));
  return new Field({ place: "host", key: name, schema, required: false, control: { ...plain, ...byType, ...custom }, element });
}

/**
 * @typedef {object} Control
 * @property {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement | HTMLFieldSetElement} input
 * @property {(value: unknown) => void} write receives undefined for a value that is not set
 * @property {() => unknown} read returns undefined for a value that is not set, or throws a Fault
 * @property {() => string} [state] returns everything that was typed, if the input is a fieldset
 * @property {HTMLElement} [extra] is shown below the input
 * @property {string} [hint]
 */

/**
 * @param {API.Schema} schema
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
 * The API never returns a secret, so write receives only whether one is stored.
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
 * @param {unknown} defaultValue
 * @returns {Control}
 */
function choice(values, defaultValue) {
  const offered = defaultValue === undefined ? [undefined, ...values] : values;
  const input = el("select", {}, ...offered.map((value) => el("option", {}, typeof value === "string" ? value : JSON.stringify(value) ?? "Not set")));
  return {
    input,
    write(value = defaultValue) {
      input.selectedIndex = offered.findIndex((option) => JSON.stringify(option) === JSON.stringify(value));
    },
    read: () => offered[input.selectedIndex],
  };
}

/**
 * @param {boolean} defaultValue
 * @returns {Control}
 */
function checkbox(defaultValue) {
  const input = el("input", { type: "checkbox" });
  return { input, write: (value = defaultValue) => { input.checked = Boolean(value); }, read: () => input.checked };
}

/**
 * @param {HTMLInputElement | HTMLTextAreaElement} input
 * @param {API.Schema} schema
 * @returns {Control}
 */
function text(input, schema) {
  Object.assign(input, { placeholder: schema.default ?? "", autocomplete: "off", autocapitalize: "none", spellcheck: false });
  return { input, write: (value = "") => { input.value = String(value); }, read: () => input.value.trim() || undefined };
}

/**
 * A document can be pasted, or read from a file. Its white space may matter, so it is not trimmed.
 * @param {API.Schema} schema
 * @returns {Control}
 */
function longText(schema) {
  const input = el("textarea", { rows: 5, className: "document" });
  const chooser = el("input", { type: "file", ariaLabel: `Read ${schema.title} from a file` });
  const refusal = el("p", { className: "error", role: "alert", hidden: true });
  input.oninput = () => { refusal.hidden = true; };
  chooser.onchange = async () => {
    const file = chooser.files?.[0];
    if (!file) return;
    const bytes = new Uint8Array(await file.arrayBuffer());
    try {
      // Windows tools often save as UTF-16, with a byte order mark.
      input.value = new TextDecoder({ 0xff: "utf-16le", 0xfe: "utf-16be" }[bytes[0]], { fatal: true }).decode(bytes);
      refusal.hidden = true;
    } catch {
      chooser.value = "";
      refusal.textContent = `The file ${file.name} is not UTF-8 text, and was not read. It may be in another encoding, such as Windows-1252; save it as UTF-8.`;
      refusal.hidden = false;
    }
  };
  const control = text(input, schema);
  return {
    input,
    extra: el("div", { className: "stack tight" }, chooser, refusal),
    write(value) {
      control.write(value);
      refusal.hidden = true;
    },
    read: () => (input.value.trim() ? input.value : undefined),
  };
}

/**
 * @param {API.Schema} schema
 * @param {RegExp} separator
 * @returns {Control}
 */
function lines(schema, separator) {
  const input = el("textarea", { rows: 2, autocapitalize: "none", spellcheck: false });
  return {
    input,
    hint: "One on each line.",
    write(value = schema.default ?? []) {
      const entries = [value].flat();
      input.value = entries.join("\n");
      input.rows = Math.min(Math.max(entries.length + 1, 2), 8);
    },
    read() {
      const entries = input.value.split(separator).map((entry) => entry.trim()).filter(Boolean);
      return entries.length > 0 || schema.default ? entries : undefined;
    },
  };
}

/**
 * @param {HTMLInputElement | HTMLTextAreaElement} input
 * @param {API.Schema} schema
 * @param {string} errorMessage
 * @returns {Control}
 */
function json(input, schema, errorMessage) {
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
        throw new Fault({ message: errorMessage, field: input.name });
      }
    },
  };
}

/**
 * A list of values that have titles. A saved value that is not among them is offered too.
 * @param {Record<string, string>} titles
 * @returns {Control & {setOptions: (titles: Record<string, string>) => void}}
 */
export function titledChoice(titles) {
  const input = el("select");
  /** @param {unknown} saved */
  const write = (saved) => {
    const value = String(saved ?? Object.keys(titles)[0]);
    fill(input, ...Object.entries({ ...titles, [value]: titles[value] ?? value }).map(([key, title]) => el("option", { value: key }, title)));
    input.value = value;
  };
  return {
    input,
    write,
    read: () => input.value,
    setOptions(others) {
      if (JSON.stringify(others) === JSON.stringify(titles)) return;
      titles = others;
      write(input.value);
    },
  };
}

/**
 * A multi-line text, which reads as "" and not undefined when nothing is typed.
 * @param {number} rows
 * @returns {Control}
 */
export function textArea(rows) {
  const input = el("textarea", { rows, className: "document", dir: "auto" });
  return { input, write: (value = "") => { input.value = String(value); }, read: () => input.value };
}

/**
 * A multi-line secret, pasted or read from a file. write receives only whether one is stored.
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
