// The forms of clients and routes: what their editors share, explaining a refused save, and fields that hold lists.

import { Fault } from "../api.js";
import { el, find } from "../dom.js";
import { fieldIn } from "../fields.js";

/** @type {Record<string, (message: string) => string>} */
const nextSteps = {
  agent_setup_unsupported: (message) => `Host cannot save these settings: ${message}. What you typed is still here`,
  forbidden: (message) => `Permission denied: ${message}. Ask an operator who has that permission`,
};

/**
 * Rethrows an API error, reworded to say what the operator should do next.
 * @param {unknown} error
 * @returns {never}
 */
export function withNextStep(error) {
  if (!(error instanceof Fault && Object.hasOwn(nextSteps, error.code))) throw error;
  throw new Fault({ error: error.code, message: nextSteps[error.code](error.message) });
}

/**
 * Returns the options of the editor of a client or a route. The steps and the advanced page each edit a part of the record.
 * @param {string} noun
 */
export function setupOptions(noun) {
  return {
    what: `the ${noun}`,
    topics: ["setup"],
    startsEmpty: true,
    sharedRevision: true,
    conflictHeading: "Configuration changed concurrently",
    identity: (/** @type {{identity?: number}} */ record) => record.identity,
    replaced: `this ${noun} was deleted, and its name was given to another`,
  };
}

/**
 * @template {HTMLElement} [T=HTMLInputElement]
 * @param {ParentNode} form
 * @param {string} name
 * @returns {T}
 */
export function control(form, name) {
  return find(`[name="${name}"]`, form);
}

/** @param {string} text */
export function lines(text) {
  return text.split("\n").map((line) => line.trim()).filter(Boolean);
}

/** A text area of names, one on each line. Commas also separate them, except inside a name that came from the host. */
export class Names {
  /** @type {Set<string>} */
  #verbatim = new Set();

  /** @param {HTMLTextAreaElement} area */
  constructor(area) {
    this.area = area;
  }

  get() {
    const names = lines(this.area.value).flatMap((line) => (this.#verbatim.has(line) ? [line] : lines(line.replaceAll(",", "\n"))));
    return [...new Set(names)];
  }

  /** @param {string[]} [names] */
  set(names = []) {
    for (const name of names) this.#verbatim.add(name);
    this.area.value = names.join("\n");
  }

  /**
   * Returns the area as a field of an editor.
   * @param {HTMLFormElement} form
   */
  field(form) {
    return fieldIn(form, this.area.name, { read: () => this.get(), write: (names) => this.set(/** @type {string[]} */ (names ?? [])) });
  }

  /**
   * @param {string} name
   * @param {boolean} listed
   */
  toggle(name, listed) {
    const others = this.get().filter((other) => other !== name);
    this.set(listed ? [...others, name] : others);
  }
}

/**
 * Creates a checkbox with its label.
 * @param {Partial<HTMLInputElement>} properties
 * @param {import("../dom.js").Child[]} text
 */
export function labeledCheckbox(properties, ...text) {
  const box = el("input", { ...properties, type: "checkbox" });
  return { box, label: el("label", {}, box, ...text) };
}

/**
 * Returns the values of the checked boxes with a name.
 * @param {ParentNode} form
 * @param {string} name
 */
export function checkedValues(form, name) {
  return [...form.querySelectorAll(`[name="${name}"]:checked`)].map((box) => /** @type {HTMLInputElement} */ (box).value);
}
