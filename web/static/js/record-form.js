// Forms whose fields are built from a list of properties.

import { find } from "./dom.js";
import { Field } from "./fields.js";
import { Editor } from "./record.js";

/** @import {Options} from "./record.js" */

/** @typedef {API.Schema & {control?: import("./fields.js").Control}} Property */

/**
 * Adds a field for each property to the form's fieldset.
 * @param {HTMLElement} form
 * @param {Record<string, Property | undefined>} properties
 * @param {string} [idPrefix]
 */
export function addFields(form, properties, idPrefix) {
  const fields = Object.entries(properties).map(([key, { control, ...schema } = {}]) => new Field({ place: "host", key, schema, required: false, control, idPrefix }));
  find("fieldset", form).append(...fields.map((field) => field.element));
  return fields;
}

/** @param {Field[]} fields */
export function valuesOf(fields) {
  return Object.fromEntries(fields.map((field) => [field.key, field.value()]));
}

/**
 * Sets up an editor whose fields are the keys of a save's body, beside its revision. The form has an empty fieldset for them.
 * @template {{revision?: string}} Saved
 * @template Edit
 * @param {HTMLFormElement} form
 * @param {Options<Saved> & {
 *   idPrefix?: string,
 *   properties: NoInfer<{[Key in keyof Edit]?: Property}>,
 *   write: (edit: Edit, current: NoInfer<Saved>, saveID: string) => Promise<NoInfer<Saved> | undefined>,
 * }} options
 */
export function recordForm(form, { idPrefix, properties, write, ...options }) {
  const fields = addFields(form, properties, idPrefix);
  // The fields hold whatever was typed, and the host validates it.
  const edit = (/** @type {Saved | undefined} */ record) => /** @type {Edit} */ ({ ...valuesOf(fields), revision: record?.revision });
  /** @type {Editor<Saved>} */
  const editor = new Editor(form, fields, { ...options, write: (current, saveID) => write(edit(current), current, saveID) });
  return Object.assign(editor, {
    /** Returns what a save would send. */
    edit: () => edit(editor.saved),
  });
}
