// A form for something that is saved under a revision. A save that loses to another edit says so, and keeps what was typed.

import { Fault } from "./api.js";
import { el, find } from "./dom.js";
import { Field } from "./fields.js";
import { onSubmit } from "./forms.js";
import { follow } from "./live.js";
import { problem, toast } from "./widgets.js";

/** @typedef {import("./connection/types.js").Schema & {control?: import("./fields.js").Control}} Property */

/**
 * Adds a field for each property to the form's fieldset.
 * @param {HTMLElement} form
 * @param {Record<string, Property>} properties
 */
export function addFields(form, properties) {
  const fields = Object.entries(properties).map(([key, { control, ...schema }]) => new Field({ place: "host", key, schema, required: false, control }));
  find("fieldset", form).append(...fields.map((field) => field.element));
  return fields;
}

/** @param {Field[]} fields */
export function valuesOf(fields) {
  return Object.fromEntries(fields.map((field) => [field.key, field.value()]));
}

/**
 * @typedef {object} Revised
 * @property {Record<string, Property>} properties
 * @property {() => Promise<any>} read returns the record, with its revision
 * @property {(edit: Record<string, unknown>) => Promise<any>} write saves the values with their revision, and returns the record
 * @property {(record: any) => Record<string, unknown>} [values] for the fields; of a secret, whether there is one
 * @property {(record: any) => void} [shown] is told of the newest record, also while the form is being edited
 * @property {string[]} [topics] the changes that have it read again
 * @property {boolean} [shared] says that its revision also covers what this form does not have
 */

/**
 * Sets up a form that has a fieldset and a row of actions.
 * @param {HTMLFormElement} form
 * @param {Revised} record
 */
export function recordForm(form, { properties, read, write, values = (record) => record, shown, topics = [], shared = false }) {
  const fields = addFields(form, properties);
  /** @type {HTMLFieldSetElement} */
  const fieldset = find("fieldset", form);
  const readOnly = fieldset.disabled;
  /** @type {any} What the edits started from. */
  let base;
  /** @type {HTMLElement | undefined} */
  let failure;

  /** @param {any} record */
  const differing = (record) => fields.filter(({ key }) => JSON.stringify(values(record)[key]) !== JSON.stringify(values(base)[key]));

  /**
   * @param {any} record
   * @param {Field[]} loaded
   */
  function adopt(record, loaded) {
    for (const field of loaded) field.load(values(record)[field.key]);
    base = record;
    fieldset.disabled = readOnly;
    shown?.(record);
  }

  /** @param {any} theirs */
  function conflict(theirs) {
    const changed = differing(theirs);
    for (const field of changed.filter(({ edited, schema }) => edited && !schema.writeOnly)) {
      const { key, element, control } = field;
      const typed = control.read();
      field.load(values(theirs)[key]);
      control.write(typed);
      const value = [values(theirs)[key] ?? ""].flat().join("\n");
      const block = el("details", { open: true }, el("summary", {}, "What is saved now"), el("pre", { className: "code" }, value || "Nothing"));
      block.dataset.error = "";
      element.append(block);
    }
    adopt(theirs, fields.filter((field) => !field.edited));
    const what = changed.length > 0 ? new Intl.ListFormat("en").format(changed.map(({ schema }) => `"${schema.title}"`)) : "this";
    return new Fault({ message: `not saved: someone else changed ${what} while you were editing. What you typed is still here. Check it, and save again.` });
  }

  // Until the first read has ended, there is nothing to edit or to save.
  fieldset.disabled = true;
  form.ariaBusy = "true";
  const refresh = follow(topics, async () => {
    const before = base;
    try {
      const record = await read();
      failure?.remove();
      if (base !== before) refresh();
      else if (base && fields.some((field) => field.edited)) shown?.(record);
      else adopt(record, base ? differing(record) : fields);
    } catch (error) {
      failure?.remove();
      fieldset.before(failure = problem(error));
    }
    if (!before) form.ariaBusy = null;
  });

  onSubmit(form, async () => {
    if (!base) return;
    const edit = valuesOf(fields);
    // The reply reloads the form, which would drop whatever was typed meanwhile.
    fieldset.disabled = true;
    try {
      const now = shared ? await read() : base;
      if (differing(now).length > 0) throw conflict(now);
      adopt(await write({ ...edit, revision: now.revision }), fields);
      toast("Saved.");
    } catch (error) {
      throw error instanceof Fault && error.code === "stale_revision" ? conflict(await read()) : error;
    } finally {
      fieldset.disabled = readOnly;
    }
  });

  return {
    fields,
    refresh,
    /** Returns what a save would send. */
    edit: () => ({ ...valuesOf(fields), revision: base?.revision }),
    /** Drops what was typed, and shows what is saved. */
    reload: async () => adopt(await read(), fields),
  };
}
