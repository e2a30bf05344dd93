// The forms of clients and routes: tracking unsaved changes, explaining a refused save, and fields that hold lists.

import { Fault } from "../api.js";
import { el, find } from "../dom.js";
import { confirmThen, onSubmit } from "../forms.js";
import { onPress, toast } from "../widgets.js";

/** @type {Record<string, (message: string) => string>} */
const nextSteps = {
  agent_setup_conflict: () =>
    "Configuration changed concurrently, so nothing was saved. Press Reopen, review the current values, and make your change again",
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

/** @type {{unsaved: boolean, what: string}[]} */
const editors = [];
let leaving = false;

/**
 * Asks before changes are dropped, if there are any.
 * @param {typeof editors} affected
 */
export async function mayDiscard(affected) {
  const what = affected.filter((editor) => editor.unsaved).map((editor) => editor.what).join(" and ");
  const question = { title: "Discard unsaved changes?", text: [`Your changes to ${what} have not been saved.`], verb: "Discard", danger: true };
  return !what || confirmThen(question, async () => {});
}

/**
 * Goes to another page without asking again.
 * @param {string} address
 */
export function leave(address) {
  leaving = true;
  location.assign(address);
}

// The page's own links get the panel's dialog. Leaving in any other way gets the browser's prompt.
document.addEventListener("click", async (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const stays = !link || link.target || link.download || link.getAttribute("href")?.startsWith("#") || event.ctrlKey || event.metaKey || event.shiftKey;
  if (stays || !editors.some((editor) => editor.unsaved)) return;
  event.preventDefault();
  if (await mayDiscard(editors)) leave(link.href);
});
addEventListener("beforeunload", (event) => {
  if (!leaving && editors.some((editor) => editor.unsaved)) event.preventDefault();
});
addEventListener("pageshow", () => { leaving = false; });

/**
 * @template Values, Saved
 * @typedef {object} Binding
 * @property {string} what names the record in a warning
 * @property {() => Values} read returns what the form holds
 * @property {(values: Values) => void} write
 * @property {(values: Values, saved: Saved, original: Values) => Promise<Saved>} save
 * @property {(saved: Saved) => Promise<Saved>} reread
 * @property {(saved: Saved) => void} [onShow] is called once the form holds a newly read or saved record
 */

/**
 * @template Values
 * @template {Values} Saved
 */
export class RecordEditor {
  /** @type {Saved | undefined} */
  saved;
  #original = "";
  #form;
  #binding;

  /**
   * @param {HTMLFormElement} form
   * @param {Binding<Values, Saved>} binding
   */
  constructor(form, binding) {
    this.#form = form;
    this.#binding = binding;
    this.what = binding.what;
    editors.push(this);
    form.addEventListener("input", () => this.#mark());
    onSubmit(form, () => this.#save());
    const reopen = form.querySelector("[data-reopen]");
    if (reopen instanceof HTMLElement) {
      onPress(reopen, async () => {
        if (this.saved && await mayDiscard([this])) this.show(await binding.reread(this.saved));
      });
    }
  }

  get unsaved() {
    return this.saved !== undefined && JSON.stringify(this.#binding.read()) !== this.#original;
  }

  /**
   * @param {Saved} saved
   * @param {Values} [typed] unsaved values to put back in the form afterwards
   */
  show(saved, typed) {
    this.saved = saved;
    this.#binding.write(saved);
    this.#original = JSON.stringify(this.#binding.read());
    if (typed) this.#binding.write(typed);
    for (const error of this.#form.querySelectorAll("[data-error]")) error.remove();
    for (const invalid of this.#form.querySelectorAll("[aria-invalid]")) invalid.removeAttribute("aria-invalid");
    this.#form.querySelector("[data-reopen]")?.setAttribute("hidden", "");
    this.#binding.onShow?.(saved);
    this.#mark();
  }

  #mark() {
    this.#form.querySelector("[data-unsaved]")?.toggleAttribute("hidden", !this.unsaved);
  }

  async #save() {
    const { saved: before } = this;
    if (!before) return;
    const sent = this.#binding.read();
    const saved = await this.#binding.save(sent, before, JSON.parse(this.#original)).catch((/** @type {unknown} */ error) => {
      if (error instanceof Fault && error.code === "agent_setup_conflict") find("[data-reopen]", this.#form).hidden = false;
      return withNextStep(error);
    });
    toast("Saved.");
    // During the save, the operator may have opened another record, or typed more.
    if (this.saved !== before) return;
    const typed = this.#binding.read();
    this.show(saved, JSON.stringify(typed) === JSON.stringify(sent) ? undefined : typed);
  }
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
