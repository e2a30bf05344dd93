// Submitting forms and dialogs, with each error beside its field.

import { Fault } from "./api.js";
import { el, fill, find } from "./dom.js";
import { errorNotice, errorText, sentence } from "./widgets.js";

/** @param {HTMLFormElement} form */
function clearErrors(form) {
  for (const message of form.querySelectorAll("[data-error]")) message.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-errormessage");
  }
}

/**
 * Puts an error beside the control whose name is its field, or else above the form's buttons.
 * @param {HTMLFormElement} form
 * @param {unknown} error
 */
function showError(form, error) {
  const name = error instanceof Fault ? error.field : "";
  /** @type {HTMLElement | null} */
  const control = form.querySelector(`.field:not([hidden]) [name="${CSS.escape(name)}"]`);
  if (!control) {
    const notice = errorNotice(error);
    notice.dataset.error = "";
    find(":scope > .actions", form).before(notice);
    notice.scrollIntoView({ block: "nearest" });
    return;
  }
  // The API starts a message with the field's key, which is redundant beside the field.
  const text = sentence(errorText(error).replace(/^"[\w.]+": /, ""));
  const message = el("p", { className: "error", id: `error-${name}`, role: "alert" }, text);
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
 * Opens a dialog with an empty form, and closes it once the action has succeeded.
 * @param {HTMLDialogElement} dialog
 * @param {(values: Record<string, string>, form: HTMLFormElement) => Promise<unknown>} action
 * @returns {Promise<boolean>} true if it was submitted, and false if it was cancelled
 */
export function showDialog(dialog, action) {
  /** @type {HTMLFormElement} */
  const form = find("form", dialog);
  form.reset();
  clearErrors(form);
  // The browser fires "close" a frame late. Settle the dialog's previous use here, and ignore its event when that comes.
  dialog.dispatchEvent(new Event("close"));
  dialog.showModal();
  find("[data-close]", dialog).onclick = () => dialog.close();
  return new Promise((resolve) => {
    dialog.onclose = () => dialog.open || resolve(false);
    onSubmit(form, async (values) => {
      await action(values, form);
      resolve(true);
      dialog.close();
    });
  });
}

/**
 * Asks for confirmation before an action that is hard to undo.
 * @param {{title: string, text: import("./dom.js").Child[], verb: string, danger?: boolean}} question
 * @param {() => Promise<unknown>} action
 */
export function confirmThen({ title, text, verb, danger = false }, action) {
  fill(find("#confirm-title"), title);
  fill(find("#confirm-text"), ...text);
  Object.assign(find("#confirm button:not([data-close])"), { textContent: verb, className: danger ? "danger" : "primary" });
  return showDialog(find("#confirm"), action);
}
