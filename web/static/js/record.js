// A form for a record that is saved with a revision. If someone else saved first, it reports the conflict and keeps what was typed.

import { Fault } from "./api.js";
import { el, find } from "./dom.js";
import { Field } from "./fields.js";
import { onSubmit } from "./forms.js";
import { follow } from "./live.js";
import { errorNotice, toast } from "./widgets.js";

/** @typedef {API.Schema & {control?: import("./fields.js").Control}} Property */

/**
 * Adds a field for each property to the form's fieldset.
 * @param {HTMLElement} form
 * @param {Record<string, Property | undefined>} properties
 */
export function addFields(form, properties) {
  const fields = Object.entries(properties).map(([key, { control, ...schema } = {}]) => new Field({ place: "host", key, schema, required: false, control }));
  find("fieldset", form).append(...fields.map((field) => field.element));
  return fields;
}

/** @param {Field[]} fields */
export function valuesOf(fields) {
  return Object.fromEntries(fields.map((field) => [field.key, field.value()]));
}

/**
 * @template Saved, Edit
 * @typedef {object} Options
 * @property {NoInfer<{[Key in keyof Edit]?: Property}>} properties the fields, by their keys in the body of a save
 * @property {() => Promise<Saved>} read returns the record, with its revision
 * @property {(edit: Edit) => Promise<Saved>} write saves the fields' values with the revision, and returns the record
 * @property {(record: Saved) => Record<string, unknown>} [values] returns the fields' values; for a secret, whether one is stored
 * @property {(record: Saved) => void} [onShow] receives the newest record, even while the form has unsaved edits
 * @property {string[]} [topics] the change events that reload the record
 * @property {boolean} [sharedRevision] is true if the revision also covers fields that this form does not have
 */

/**
 * Sets up a form that has a fieldset and a row of actions.
 * @template {{revision?: string}} Saved
 * @template Edit
 * @param {HTMLFormElement} form
 * @param {Options<Saved, Edit>} options
 */
export function recordForm(form, { properties, read, write, values = (record) => record, onShow, topics = [], sharedRevision = false }) {
  const fields = addFields(form, properties);
  /** @type {HTMLFieldSetElement} */
  const fieldset = find("fieldset", form);
  const readOnly = fieldset.disabled;
  /** @type {Saved} The record that the edits started from. */
  let base;
  /** @type {HTMLElement | undefined} */
  let failure;

  /** @param {Saved} record */
  const changedFields = (record) => fields.filter(({ key }) => JSON.stringify(values(record)[key]) !== JSON.stringify(values(base)[key]));

  /**
   * @param {Saved} record
   * @param {Field[]} loaded
   */
  function adopt(record, loaded) {
    for (const field of loaded) field.load(values(record)[field.key]);
    if (!base) fieldset.disabled = readOnly;
    base = record;
    onShow?.(record);
  }

  /** @param {Saved} theirs */
  function conflict(theirs) {
    const changed = changedFields(theirs);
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

  /**
   * The fields hold whatever was typed, and the host validates it.
   * @param {string} [revision]
   */
  const edit = (revision) => /** @type {Edit} */ ({ ...valuesOf(fields), revision });

  // Reads and saves run one at a time. A save's change event can arrive before its reply, and
  // a read in between would show the record as saved while the form still holds what was typed.
  let queue = Promise.resolve();
  const enqueue = (/** @type {() => Promise<void>} */ action) => (queue = queue.then(action, action));

  let locks = 0;
  /**
   * Disables the form during an action that ends by loading every field, which would drop anything typed meanwhile.
   * @param {() => Promise<void>} action
   */
  async function whileLocked(action) {
    locks++;
    fieldset.disabled = true;
    form.ariaBusy = "true";
    try {
      await enqueue(action);
    } finally {
      if (--locks === 0) {
        fieldset.disabled = readOnly;
        form.ariaBusy = null;
      }
    }
  }

  // Until the first read has ended, there is nothing to edit or to save.
  fieldset.disabled = true;
  form.ariaBusy = "true";
  const refresh = follow(topics, () => enqueue(async () => {
    const isFirst = !base;
    try {
      const record = await read();
      failure?.remove();
      if (base && fields.some((field) => field.edited)) onShow?.(record);
      else adopt(record, base ? changedFields(record) : fields);
    } catch (error) {
      failure?.remove();
      fieldset.before(failure = errorNotice(error));
    }
    if (isFirst) form.ariaBusy = null;
  }));

  async function save() {
    try {
      const now = sharedRevision ? await read() : base;
      const theirs = changedFields(now);
      // Turning something off or clearing it does not wait for a review of what changed in other fields.
      const onlyTurnsOff = fields.every((field) => !field.edited || !field.value() && !theirs.includes(field));
      if (theirs.length > 0 && !onlyTurnsOff) throw conflict(now);
      adopt(now, theirs);
      adopt(await write(edit(now.revision)), fields);
      toast("Saved.");
    } catch (error) {
      throw error instanceof Fault && error.code === "stale_revision" ? conflict(await read()) : error;
    }
  }
  onSubmit(form, async () => base && whileLocked(save));

  return {
    fields,
    refresh,
    /** Returns what a save would send. */
    edit: () => edit(base?.revision),
    /** Drops what was typed, and shows what is saved. */
    reload: () => whileLocked(async () => adopt(await read(), fields)),
  };
}
