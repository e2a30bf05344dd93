// Submitting forms and dialogs, with each error beside its field.

import { Fault } from "./api.js";
import { el, fill, find } from "./dom.js";
import { errorNotice, errorText, sentence } from "./widgets.js";

/** Stops a submit until the operator has made the choice that its element offers. */
export class Question extends Error {
  /** @param {HTMLElement} element */
  constructor(element) {
    super(element.textContent ?? "");
    this.element = element;
  }
}

/** @param {HTMLFormElement} form */
export function clearErrors(form) {
  for (const message of form.querySelectorAll("[data-error]")) message.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-errormessage");
  }
}

/**
 * Returns the label of a control's field, without its remarks.
 * @param {Element} control
 */
export function labelOf(control) {
  const label = control.closest(".field")?.querySelector("legend, label");
  return [...label?.childNodes ?? []].filter((node) => node instanceof Text).map((node) => node.data).join("").trim();
}

/**
 * Returns the control that a dotted path in an error names. The path may go on, to one entry of the control's list.
 * @param {ParentNode} form
 * @param {string} path
 * @returns {HTMLElement | undefined}
 */
export function controlAt(form, path) {
  if (!path) return undefined;
  /** @type {HTMLElement | null} */
  const control = form.querySelector(`.field [name="${CSS.escape(path)}"]`);
  return control ?? controlAt(form, path.replace(/(^|[.[])[^.[]*$/, ""));
}

/**
 * Replaces the API's keys in a message with the labels that a form gives them.
 * @param {ParentNode} form
 * @param {string} message
 * @param {string} [field] the path that the message is about
 */
export function withLabels(form, message, field = "") {
  const controls = [...form.querySelectorAll(".field [name]")];
  return message.replace(/"([\w.[\]]+)"|(?<![\w./:@"-])[a-z]\w*_\w+(?![\w/@"-]|\.\w)/g, (text, /** @type {string | undefined} */ quoted, /** @type {number} */ at) => {
    const key = quoted ?? text;
    const isSubject = `.${field}`.endsWith(`.${key}`);
    // One plain word in quotes may be what the operator typed, such as a name.
    if (at > 0 && !isSubject && !/[_.]/.test(key)) return text;
    const control = (isSubject && controlAt(form, field)) || controls.find((candidate) => `.${candidate.getAttribute("name")}`.endsWith(`.${key}`));
    const label = control && labelOf(control);
    return label ? `"${label}"` : text;
  });
}

/**
 * Puts an error beside the control whose name is its field, or else above the form's buttons.
 * @param {HTMLFormElement} form
 * @param {unknown} error
 */
export function showError(form, error) {
  const name = error instanceof Fault ? error.field : "";
  const control = controlAt(form, name);
  const worded = error instanceof Fault ? new Fault({ message: withLabels(form, error.message, name) }) : error;
  if (!control || control.closest(".field[hidden]")) {
    const notice = error instanceof Question ? error.element : errorNotice(worded);
    notice.dataset.error = "";
    find(":scope > .actions", form).before(notice);
    if (error instanceof Question) notice.focus();
    notice.scrollIntoView({ block: "nearest" });
    return;
  }
  // A message may start with its field's name, which is redundant beside the field.
  const text = sentence(errorText(worded).replace(/^"[^"]+": /, ""));
  const message = el("p", { className: "error", id: `error-${control.id || name}`, role: "alert" }, text);
  message.dataset.error = "";
  control.closest(".field")?.append(message);
  control.closest("details")?.setAttribute("open", "");
  control.setAttribute("aria-invalid", "true");
  control.setAttribute("aria-errormessage", message.id);
  control.focus();
  message.scrollIntoView({ block: "nearest" });
}

/**
 * Sets what submitting a form does. What was typed stays when the action fails.
 * @param {HTMLFormElement} form
 * @param {(values: Record<string, string>) => Promise<unknown>} action
 */
export function onSubmit(form, action) {
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    clearErrors(form);
    try {
      await action(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)])));
    } catch (error) {
      showError(form, error);
    } finally {
      form.ariaBusy = null;
    }
  };
}

/**
 * Makes Enter submit a text area's form. Shift+Enter starts a new line.
 * @param {HTMLTextAreaElement} area
 */
export function submitOnEnter(area) {
  area.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    area.form?.requestSubmit();
  });
}

/**
 * Returns a draft that is unsaved while a field of the form differs from what it holds at this moment.
 * @param {HTMLFormElement} form
 * @returns {import("./unsaved.js").Draft}
 */
function draftOf(form) {
  const controls = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll(".field :is(input, select, textarea)")]);
  const state = () => JSON.stringify(controls.map(({ value, checked }) => [value, checked]));
  const initial = state();
  return {
    what: `"${form.querySelector("h2")?.textContent}"`,
    get unsaved() {
      return state() !== initial;
    },
  };
}

/**
 * Opens a dialog with an empty form, and closes it once the action has succeeded. Cancel and Escape ask before they drop edits.
 * @param {HTMLDialogElement} dialog
 * @param {(values: Record<string, string>, form: HTMLFormElement) => Promise<unknown>} action
 * @param {import("./unsaved.js").Draft} [editor] knows the edits of a form that shows a saved record
 * @returns {Promise<boolean>} true if it was submitted, and false if it was cancelled
 */
export function showDialog(dialog, action, editor) {
  /** @type {HTMLFormElement} */
  const form = find("form", dialog);
  form.reset();
  clearErrors(form);
  // The browser fires "close" a frame late. Settle the dialog's previous use here, and ignore its event when that comes.
  dialog.dispatchEvent(new Event("close"));
  dialog.showModal();

  const draft = editor ?? draftOf(form);
  let asking = false;
  const cancel = async (/** @type {Event} */ event) => {
    event.preventDefault();
    asking = draft.unsaved;
    if (!asking || await confirmDiscard(draft.what)) dialog.close();
    asking = false;
  };
  find("[data-close]", dialog).onclick = cancel;
  // A file chooser's "cancel" bubbles up to here too.
  dialog.oncancel = (event) => event.target === dialog && event.cancelable ? cancel(event) : undefined;
  // The browser lets a page refuse only the first of several "cancel" events, so the key is taken before it makes one.
  dialog.onkeydown = (event) => {
    const clearsSearch = event.target instanceof HTMLInputElement && event.target.type === "search" && event.target.value;
    if (event.key === "Escape" && !event.isComposing && !clearsSearch) cancel(event);
  };
  return new Promise((resolve) => {
    dialog.onclose = () => dialog.open || resolve(false);
    onSubmit(form, async (values) => {
      await action(values, form);
      // A save that was on its way has left nothing to ask about.
      if (asking) find("#confirm [data-close]").click();
      resolve(true);
      dialog.close();
    });
  });
}

/**
 * @param {string} what names the form that has unsaved changes
 * @returns {Promise<boolean>}
 */
export function confirmDiscard(what) {
  return confirmThen({ title: "Discard unsaved changes?", text: [`Your changes to ${what} have not been saved.`], verb: "Discard", danger: true }, async () => {});
}

/**
 * Asks for confirmation before an action that is hard to undo.
 * @param {{title: string, text: import("./dom.js").Child[], verb: string, danger?: boolean, refuse?: string}} question verb and refuse are the buttons' labels
 * @param {() => Promise<unknown>} action
 */
export function confirmThen({ title, text, verb, danger = false, refuse = "Cancel" }, action) {
  fill(find("#confirm-title"), title);
  fill(find("#confirm-text"), ...text);
  Object.assign(find("#confirm button:not([data-close])"), { textContent: verb, className: danger ? "danger" : "primary" });
  fill(find("#confirm [data-close]"), refuse);
  return showDialog(find("#confirm"), action);
}
