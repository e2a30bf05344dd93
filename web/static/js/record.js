// The editor of every saved record. Fields that the operator has not touched follow the host, and touched ones keep what was typed.
// A save first reads the record. If someone else has changed it since the editing began, the operator sees how, and chooses.

import { Fault } from "./api.js";
import { conflictNotice } from "./conflict.js";
import { el } from "./dom.js";
import { clearErrors, confirmThen, onSubmit, Question, showDialog } from "./forms.js";
import { follow, pause } from "./live.js";
import { leave, mayDiscard, warnOnLeaving } from "./unsaved.js";
import { button, errorNotice, sentence, toast } from "./widgets.js";

/** @import {Field} from "./fields.js" */

const saveAttempts = 3;

/** @param {unknown} error */
export const isStale = (error) => error instanceof Fault && ["stale_revision", "agent_setup_conflict"].includes(error.code);

/** Returns a name for one save, by which the page can recognize it if its answer is lost. */
export const newSaveID = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * @template Saved
 * @typedef {object} Options
 * @property {(shown?: Saved) => Promise<Saved>} read returns the record, with its revision
 * @property {(record: Saved) => Record<string, unknown>} [values] returns the fields' values by name; for a secret, whether one is stored
 * @property {(record: Saved) => Record<string, string | undefined>} [secretRevisions] by field; without them, any other save may have replaced a secret
 * @property {(record: Saved) => string} [lastSave] returns the id that the record's last save was given
 * @property {(record: Saved) => unknown} [identity] tells the record from a later one with the same name
 * @property {string} [replaced] says what has happened when the identity changes
 * @property {boolean} [movesOn] lets a form with no edits show a record with another identity unasked
 * @property {(record: Saved) => void} [beforeShow] may change which fields the form has
 * @property {(record: Saved) => void} [onShow] receives the newest record, even while the form has unsaved edits
 * @property {() => void} [onSaved] replaces the notice "Saved."
 * @property {string[]} [topics] the change events after which the record is read again
 * @property {boolean} [sharedRevision] is true if the revision also covers fields that this form does not have
 * @property {boolean} [offAtOnce] saves an edit that only turns off or clears fields with no review of changes to other fields
 * @property {boolean} [startsEmpty] is true if the form has no record until show, showIn or reload gives it one
 * @property {string} [what] names the record in a warning; the default is the form's heading
 * @property {string} [conflictHeading]
 */

/** @template {{revision?: string}} Saved */
export class Editor {
  /** @type {Saved | undefined} The newest record that the form has shown. */
  saved;
  /** @type {Promise<void> | undefined} The latest save. */
  saving;
  /** @type {Map<string, Saved>} For each field's name, the last record whose value the operator knows of. */
  #known = new Map();
  /** @type {string | undefined} */
  #knownRevision;
  /** @type {{id: string, revision?: string, values: Map<Field, unknown>, states: Map<Field, string>}[]} Saves that got no answer, and may have been stored. */
  #unanswered = [];
  /** Counts the records that were opened, so that a late reply about an earlier one is dropped. */
  #opened = 0;
  #queue = Promise.resolve();
  #locks = 0;
  /** @type {HTMLElement | undefined} */
  #notice;
  #form;
  #fieldsets;
  #options;

  /**
   * @param {HTMLFormElement} form has a row of actions
   * @param {Field[]} fields
   * @param {Options<Saved> & {write: (current: Saved, saveID: string) => Promise<Saved | undefined>}} options
   *   write saves the fields over the current record. It returns the new one, or nothing if the operator has called the save off.
   */
  constructor(form, fields, options) {
    this.#form = form;
    this.#options = options;
    this.#fieldsets = [...form.querySelectorAll("fieldset")].filter((fieldset) => !fieldset.matches(":disabled"));
    this.fields = fields;
    this.what = options.what ?? `"${form.querySelector("h2")?.textContent ?? "this form"}"`;
    warnOnLeaving(this);
    form.addEventListener("input", () => this.#markUnsaved());
    onSubmit(form, () => this.#save());
    /** Reads the record again, and keeps what was typed. */
    this.refresh = follow(options.topics ?? [], () => this.#refresh());
  }

  get unsaved() {
    return this.saved !== undefined && this.fields.some((field) => field.edited);
  }

  /**
   * Drops what was typed, and shows a record, or none.
   * @param {Saved | undefined} record
   */
  show(record) {
    this.#opened++;
    this.#known.clear();
    this.#unanswered = [];
    this.saved = undefined;
    clearErrors(this.#form);
    this.#tell(undefined);
    if (record) return this.#merge(record);
    for (const field of this.fields) field.load(undefined);
    this.#markUnsaved();
  }

  /**
   * Edits a record in the dialog that holds the form.
   * @param {HTMLDialogElement} dialog
   * @param {Saved} record
   * @returns {Promise<boolean>} true if it was saved
   */
  async showIn(dialog, record) {
    const closed = showDialog(dialog, () => this.#save(), this);
    this.show(record);
    const opened = this.#opened;
    const saved = await closed;
    if (opened === this.#opened) this.show(undefined);
    return saved;
  }

  /** Drops what was typed, and shows what is saved. */
  reload() {
    return this.#whileLocked(async () => this.show(await this.#options.read(this.saved)));
  }

  /**
   * Saves a change of one field at once. Whatever has been typed stays unsaved, and gets the change too.
   * @param {Field} field
   * @param {(value: unknown) => unknown} change
   * @param {(current: Saved, value: unknown) => Promise<Saved>} write
   */
  amend(field, change, write) {
    return this.#attempt(async (current) => {
      const known = this.#known.get(field.name);
      const record = await write(current, change(this.#valueIn(current, field)));
      if (field.edited) field.control.write(change(field.control.read()));
      if (known && !this.#differs(field, known, current)) this.#known.set(field.name, record);
      this.#merge(record);
    });
  }

  /**
   * Deletes the record as the page shows it when the question is asked, and leaves the page.
   * @param {{title: string, text: string[]}} question
   * @param {(shown: Saved) => Promise<unknown>} action
   * @param {string} address
   */
  async remove(question, action, address) {
    const shown = this.saved;
    if (!shown) return;
    await confirmThen({ ...question, verb: "Delete", danger: true }, async () => {
      const resume = pause();
      await this.#enqueue(async () => {
        await action(shown);
        this.saved = undefined;
      }).catch((/** @type {unknown} */ error) => {
        resume();
        throw isStale(error) ? new Fault({ message: "not deleted: someone has saved a change since the page showed this; reload it, and check what it shows" }) : error;
      });
      leave(address);
    });
  }

  /**
   * Reads and saves run one at a time. A save's change event can arrive before its reply, and
   * a read in between would take the save for someone else's.
   * @param {() => Promise<void>} action
   */
  #enqueue(action) {
    this.#queue = this.#queue.then(action, action);
    return this.#queue;
  }

  /**
   * Disables the form during an action that ends by loading every field, which would drop anything typed meanwhile.
   * @param {() => Promise<void>} action
   */
  async #whileLocked(action) {
    this.#locks++;
    this.#form.ariaBusy = "true";
    this.#disable();
    try {
      await this.#enqueue(action);
    } finally {
      if (--this.#locks === 0) this.#form.ariaBusy = null;
      this.#disable();
    }
  }

  #disable() {
    for (const fieldset of this.#fieldsets) fieldset.disabled = this.#locks > 0 || (!this.saved && !this.#options.startsEmpty);
  }

  #markUnsaved() {
    this.#form.querySelector("[data-unsaved]")?.toggleAttribute("hidden", !this.unsaved);
  }

  /** @param {HTMLElement | undefined} notice says why the form may be out of date */
  #tell(notice) {
    this.#notice?.remove();
    this.#notice = notice;
    // A save that has failed for the same reason says so already.
    if (!notice || this.#form.querySelector("[data-error]")?.textContent === notice.textContent) return;
    (this.#form.querySelector(":scope > fieldset") ?? this.#form.firstElementChild)?.before(notice);
  }

  async #refresh() {
    const read = async () => {
      try {
        await this.#read();
      } catch (error) {
        this.#tell(error instanceof Question ? error.element : errorNotice(error));
      }
    };
    await (this.saved || this.#options.startsEmpty ? this.#enqueue(read) : this.#whileLocked(read));
  }

  /** Brings the form up to date. It returns nothing if another record was opened meanwhile. */
  async #read() {
    const { read, identity, movesOn, startsEmpty, replaced = "this was deleted, and its name was given to another" } = this.#options;
    if (!this.saved && startsEmpty) return undefined;
    const opened = this.#opened;
    const record = await read(this.saved);
    if (opened !== this.#opened) return undefined;
    this.#tell(undefined);
    if (this.saved && identity?.(record) !== identity?.(this.saved) && (this.unsaved || !movesOn)) {
      throw new Question(el("div", { className: "notice bad stack tight", role: "alert", tabIndex: -1 },
        el("p", {}, sentence(replaced), " Nothing in this form can be saved there."),
        el("div", {}, button("Open the new one", async () => await mayDiscard([this]) && this.reload()))));
    }
    this.#merge(record);
    return record;
  }

  /**
   * @param {Saved} record
   * @param {Field} field
   * @returns {unknown}
   */
  #valueIn(record, field) {
    return Reflect.get(this.#options.values?.(record) ?? record, field.name);
  }

  /**
   * @param {Field} field
   * @param {Saved} a
   * @param {Saved} b
   */
  #differs(field, a, b) {
    const [first, second] = [a, b].map((record) => JSON.stringify([this.#valueIn(record, field), this.#options.secretRevisions?.(record)[field.name]]));
    return first !== second;
  }

  /** @param {Saved} record */
  #markKnown(record) {
    for (const field of this.fields) this.#known.set(field.name, record);
    this.#knownRevision = record.revision;
  }

  /**
   * Returns the unanswered save of this form that left the record as it is, if there is one.
   * @param {Saved} record
   */
  #ownSave(record) {
    const { lastSave } = this.#options;
    return this.#unanswered.find(({ id, revision, values }) => (lastSave
      ? lastSave(record) === id
      : record.revision !== revision && [...values].every(([field, sent]) => field.equal(sent, this.#valueIn(record, field)))));
  }

  /** @param {Saved} record */
  #merge(record) {
    this.#options.beforeShow?.(record);
    const own = this.#ownSave(record);
    for (const field of this.fields) {
      const value = this.#valueIn(record, field);
      const known = this.#known.get(field.name);
      // Without the save's id, it is not certain that a secret has arrived, so that stays to be saved again.
      const wasStored = own?.states.get(field) === field.state && Boolean(this.#options.lastSave);
      if (!known || wasStored || (field.edited && this.#differs(field, known, record) && field.holds(value))) {
        field.load(value);
        this.#known.set(field.name, record);
      } else if (!field.edited && JSON.stringify(value) !== JSON.stringify(field.saved)) {
        field.load(value);
      }
    }
    this.saved = record;
    if (own) this.#unanswered = [];
    if (own || !this.unsaved) this.#markKnown(record);
    this.#options.onShow?.(record);
    this.#markUnsaved();
  }

  /**
   * Throws the question that must be answered before the edits may be saved over a record, if there is one.
   * @param {Saved} record
   */
  #checkForConflict(record) {
    const { secretRevisions, sharedRevision, offAtOnce, conflictHeading: heading } = this.#options;
    const wasSaved = !sharedRevision && record.revision !== this.#knownRevision;
    const differences = this.fields.flatMap((field) => {
      const known = this.#known.get(field.name) ?? record;
      const certain = this.#differs(field, known, record);
      const possible = wasSaved && !secretRevisions && field.schema.writeOnly && field.edited;
      return certain || possible ? [{ field, certain, before: this.#valueIn(known, field), theirs: this.#valueIn(record, field) }] : [];
    });
    const contested = differences.map(({ field }) => field).filter((field) => field.edited);
    if (differences.length === 0 && !wasSaved) return;
    if (offAtOnce && contested.length === 0 && this.fields.every((field) => !field.edited || !field.value())) return;

    // A choice covers only the record that it shows. A later change is asked about again.
    const drop = (/** @type {Field[]} */ fields) => {
      for (const field of fields) field.load(this.#valueIn(record, field));
      this.#markKnown(record);
      clearErrors(this.#form);
      this.#merge(this.saved ?? record);
    };
    const dropAndFocus = (/** @type {Field[]} */ fields) => () => {
      drop(fields);
      fields[0]?.control.input.focus();
    };
    throw new Question(conflictNotice(differences, {
      heading,
      saveMine: () => {
        drop([]);
        this.#form.requestSubmit();
      },
      useTheirs: dropAndFocus(contested),
      discardMine: dropAndFocus(this.fields.filter((field) => field.edited)),
    }));
  }

  /**
   * Runs a write on the current record, and again if another save came between the read and the write.
   * @param {(current: Saved) => Promise<void>} write
   */
  #attempt(write) {
    return this.#enqueue(async () => {
      for (let attempt = 1; attempt <= saveAttempts; attempt++) {
        const current = await this.#read().catch((/** @type {unknown} */ error) => {
          this.#tell(undefined); // The caller shows the error.
          throw error;
        });
        if (!current) throw new Fault({ message: "not saved: the form was closed, or given another record" });
        try {
          return await write(current);
        } catch (error) {
          if (!isStale(error)) throw error;
        }
      }
      throw new Fault({ message: "not saved: others keep saving at the same moment. What you typed is still here; try again." });
    });
  }

  async #save() {
    if (!this.saved) return;
    this.saving = this.#attempt(async (current) => {
      this.#checkForConflict(current);
      const [id, opened] = [newSaveID(), this.#opened];
      const states = new Map(this.fields.map((field) => [field, field.state]));
      const edited = this.fields.filter((field) => field.edited);
      const values = new Map(this.fields.filter((field) => !field.schema.writeOnly && !field.element.hidden)
        .map((field) => [field, field.edited ? field.control.read() : field.saved]));
      const record = await this.#options.write(current, id).catch((/** @type {unknown} */ error) => {
        if (error instanceof Fault && error.code === "unreachable" && opened === this.#opened) {
          this.#unanswered.push({ id, revision: current.revision, values, states });
          for (const field of edited) field.touch();
        }
        throw error;
      });
      if (!record) return;
      if (opened === this.#opened) {
        for (const [field, state] of states) {
          // What was typed during the save is a new edit.
          if (field.state === state) field.load(this.#valueIn(record, field));
          else field.touch();
        }
        this.#unanswered = [];
        this.#markKnown(record);
        this.#merge(record);
      }
      if (this.#options.onSaved) this.#options.onSaved();
      else toast("Saved.");
    });
    await this.saving;
  }
}
