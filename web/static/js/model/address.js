// Keeps a typed key or header with the address that it was typed for. Someone else's save can change the address in the form.

import { Fault } from "../api.js";

/** @import {Field} from "../fields.js" */

/** @param {Field} field */
const typedInputs = (field) => [...field.element.querySelectorAll("input")].filter((input) => input.type === "password" && input.value !== "");

/**
 * @param {HTMLFormElement} form
 * @param {Field[]} fields
 */
export function watchAddress(form, fields) {
  const [url, provider] = ["base_url", "provider"].map((key) => fields.find((field) => field.key === key));
  const secrets = fields.filter((field) => field.schema.writeOnly);
  // Both of OpenAI's APIs are at one address.
  const address = () => url?.control.read() ?? provider?.control.read() === "anthropic";
  /** @type {WeakMap<HTMLInputElement, unknown>} */
  const typedFor = new WeakMap();

  // A secret belongs to the address that the form had when its typing began.
  form.addEventListener("beforeinput", ({ target }) => {
    if (target instanceof HTMLInputElement && target.selectionStart === 0 && target.selectionEnd === target.value.length) typedFor.delete(target);
  });
  form.addEventListener("input", ({ target }) => {
    const choosesAddress = target === url?.control.input || (target === provider?.control.input && !url?.control.read());
    for (const input of secrets.flatMap(typedInputs)) {
      if (choosesAddress || !typedFor.has(input)) typedFor.set(input, address());
    }
  });

  /** Empties each secret that was typed for another address, and then throws a Fault that asks for it again. */
  return function check() {
    const moved = secrets.flatMap((field) => typedInputs(field)
      .filter((input) => typedFor.has(input) && typedFor.get(input) !== address())
      .map((input) => ({ field, input })));
    if (moved.length === 0) return;
    for (const { input } of moved) {
      input.value = "";
      typedFor.delete(input);
    }
    const what = new Intl.ListFormat("en").format(new Set(moved.map(({ field }) => (field.key === "key" ? "the API key" : "the headers' values"))));
    throw new Fault({ field: moved[0].field.name, message: `someone else has changed the address, so what you typed was not sent. Check the address, and enter ${what} again` });
  };
}
