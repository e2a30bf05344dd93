// Changing a saved connection without overwriting what someone else has saved.
//
// The whole catalog has one revision, so saving any other connection makes this page's stale.
// That is not a real conflict, so the editor compares this connection with the copy that the
// form was loaded from, and reports a conflict only if they differ.

import { api, Fault } from "../api.js";

/** @typedef {API.Reply<"GET /admin/api/connections/{id}">} Connection */

export class Editor {
  #form;
  #base;

  /**
   * @param {import("./form.js").SettingsForm} form
   * @param {Connection} connection
   */
  constructor(form, connection) {
    this.#form = form;
    this.#base = connection;
    form.load(connection);
  }

  read() {
    return api("GET /admin/api/connections/{id}", { id: this.#base.id });
  }

  /** @param {Connection} current */
  #changedFields(current) {
    return this.#form.fields.filter((field) => JSON.stringify(field.valueIn(current)) !== JSON.stringify(field.valueIn(this.#base)));
  }

  /** Saves the form, or throws a Fault that says what another edit has changed. */
  async save() {
    const edit = this.#form.read();
    const current = await this.read();
    this.#checkUnchanged(current);
    const saved = await api("PUT /admin/api/connections/{id}", { id: current.id, body: { ...edit, revision: current.revision } }).catch(rewordStale);
    this.#base = await this.read();
    this.#form.load(this.#base);
    return saved;
  }

  /** @param {Connection} current */
  #checkUnchanged(current) {
    if (current.plugin !== this.#base.plugin) {
      throw new Fault({ message: `not saved: someone else has switched this connection to the connector ${current.plugin}; reload the page to edit it` });
    }
    const changed = this.#changedFields(current);
    // A secret or the hidden part of an address cannot be compared, so any save since may have replaced it.
    const secretMayDiffer = current.revision !== this.#base.revision && this.#form.fields.some((field) => (field.holdsSecret || field.isMasked) && field.edited);
    if (changed.length === 0 && !secretMayDiffer) return;

    const titles = changed.map((field) => field.schema.title + (field.edited ? ` (to ${brief(field.valueIn(current))})` : ""));
    const what = changed.length > 0 ? `changed ${new Intl.ListFormat("en").format(titles)}` : "saved a connection, perhaps with a new secret or address for this one,";
    this.#base = current;
    this.#form.load(current, { keepEdits: true });
    throw new Fault({
      error: "stale_revision",
      message: `not saved: someone else ${what} while you were editing. What you typed is still here, and the other fields are up to date. Check them, and save again.`,
    });
  }

  /**
   * Adds an entry to a saved list at once. Whatever else has been typed stays unsaved.
   * @param {string} name the list's field
   * @param {string} entry
   */
  async append(name, entry) {
    const current = await this.read();
    const field = this.#form.field(name);
    if (!field) throw new Fault({ message: "this connector has no such setting" });
    const withEntry = (/** @type {unknown} */ list) => [...new Set([.../** @type {string[]} */ (list ?? []), entry])];
    const change = { [field.key]: withEntry(field.valueIn(current)) };
    const changes = field.place === "config" ? { config: { ...current.config, ...change } } : change;
    const { id, plugin, enabled, config, revision } = current;
    const saved = await api("PUT /admin/api/connections/{id}", { id, body: { plugin, enabled, config, revision, ...changes } }).catch(rewordStale);

    const typed = field.edited && withEntry(field.control.read());
    // If someone else has saved meanwhile, keep the old revision, so that the next save still reports their edit.
    if (revision === this.#base.revision) this.#base = { ...this.#base, revision: saved.revision };
    const list = { [field.key]: withEntry(field.valueIn(this.#base)) };
    this.#base = { ...this.#base, ...(field.place === "config" ? { config: { ...this.#base.config, ...list } } : list) };
    field.load(field.valueIn(this.#base));
    if (typed) field.control.write(typed);
  }

  /** Deletes the connection as the form shows it. */
  async remove() {
    const { id, revision } = this.#base;
    await api("DELETE /admin/api/connections/{id}", { id, revision }).catch((error) => {
      if (!(error instanceof Fault && error.code === "stale_revision")) throw error;
      throw new Fault({ error: error.code, message: "not deleted: someone has changed this or another connection since the page was loaded; reload it, and check what it shows" });
    });
  }
}

/** @param {unknown} value */
function brief(value) {
  const text = JSON.stringify(value) ?? "nothing";
  return text.length > 80 ? `${text.slice(0, 80)}…` : text;
}

/**
 * @param {unknown} error
 * @returns {never}
 */
export function rewordStale(error) {
  if (error instanceof Fault && error.code === "stale_revision") {
    throw new Fault({ error: error.code, message: "not saved: someone else saved at the same moment. What you typed is still here; try again." });
  }
  throw error;
}
