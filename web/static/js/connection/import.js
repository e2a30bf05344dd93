// Importing a catalog: the host says what the file would change, and then applies exactly that.

import { api, Fault } from "../api.js";
import { el, find } from "../dom.js";
import { confirmThen, showDialog } from "../forms.js";
import { addFields } from "../record-form.js";
import { onPress, toast } from "../widgets.js";
import { bullets } from "./catalog.js";

/** @param {number} count */
const connections = (count) => (count === 1 ? "1 connection" : `${count} connections`);

/** @typedef {API.Reply<"POST /admin/api/catalog/preview">} Preview */

/** @param {string} text */
const asFile = (text) => new Blob([text], { type: "application/json" });

/**
 * Shows the preview, and imports the file if the operator agrees.
 * @param {string} text
 * @param {Preview} preview
 * @returns {Promise<boolean>} false if it was cancelled
 */
async function confirmImport(text, { revision, code, changes, outdated, needs_confirmation: overwrites }) {
  if (changes.length === 0) {
    toast("Nothing changes: every connection in the file is saved already.");
    return true;
  }
  const summary = el("div", { className: "stack" },
    outdated && overwrites && el("p", { className: "notice warning" }, "The catalog has changed since this file was exported, so this may undo someone's edit."),
    ...changes.map(({ lines: [first, ...details] }) => el("div", {}, el("strong", {}, first), bullets(details))));
  return confirmThen({ title: `Import ${connections(changes.length)}?`, text: [summary], verb: "Import", danger: overwrites }, async () => {
    await api("POST /admin/api/catalog", { revision, confirm: code, body: asFile(text) });
    toast(`Imported ${connections(changes.length)}.`);
  });
}

/** @param {HTMLElement} opener */
export function setUpImport(opener) {
  const [field] = addFields(find("#catalog"), { catalog: { type: "string", contentMediaType: "application/json", title: "Catalog" } });

  /**
   * Asks for the file. Cancelling its preview comes back here, with the text.
   * @param {string} text
   * @returns {Promise<void>}
   */
  async function ask(text) {
    /** @type {Preview[]} */
    const previews = [];
    const dialog = showDialog(find("#catalog"), async () => {
      text = String(field.control.read() ?? "");
      if (!text) throw new Fault({ field: "catalog", message: "paste a catalog, or choose its file" });
      previews.push(await api("POST /admin/api/catalog/preview", { body: asFile(text) }));
    });
    field.load(text);
    const submitted = await dialog;
    // Clear the catalog from the page, since it may hold secrets.
    field.load(undefined);
    if (submitted && !await confirmImport(text, previews[0])) await ask(text);
  }

  onPress(opener, () => ask(""));
}
