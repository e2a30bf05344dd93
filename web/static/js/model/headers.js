// The input for extra headers. The API returns their names, and never their values.

import { Fault } from "../api.js";
import { el, fill, find } from "../dom.js";
import { button } from "../widgets.js";

/** @returns {import("../fields.js").Control} It reads as the headers that changed, with null for a line that is incomplete. */
function headerLines() {
  const rows = el("div", { className: "stack tight" });
  /** @type {string[]} */
  let saved = [];

  /** @param {string} savedName */
  function line(savedName) {
    /** @type {HTMLElement} */
    const element = el("div", { className: "header-line" },
      el("label", {}, "Header", el("input", { value: savedName, readOnly: savedName !== "", autocomplete: "off", autocapitalize: "none", spellcheck: false })),
      el("label", {}, "Value", el("input", { type: "password", autocomplete: "new-password", placeholder: savedName && "Saved" })),
      button("Remove", () => {
        element.remove();
        add.focus();
        input.dispatchEvent(new Event("input", { bubbles: true }));
      }));
    return element;
  }

  const add = button("Add a header", () => find("input", rows.appendChild(line(""))).focus());
  const input = el("fieldset", { ariaLabel: "Extra headers" }, rows, add);
  return {
    input,
    write(names) {
      saved = /** @type {string[]} */ (names ?? []);
      fill(rows, ...saved.map(line));
    },
    read() {
      /** @type {Map<string, string | null>} */
      const changes = new Map(saved.map((name) => [name, ""]));
      const seen = new Set();
      for (const row of rows.children) {
        const [nameInput, valueInput] = row.querySelectorAll("input");
        const [name, value] = [nameInput.value.trim(), valueInput.value.trim()];
        if (nameInput.readOnly && !value) changes.delete(name);
        else if (name || value) changes.set(name, name && value && !seen.has(name.toLowerCase()) ? value : null);
        seen.add(name.toLowerCase());
      }
      return changes.size > 0 ? Object.fromEntries(changes) : undefined;
    },
  };
}

/** @returns {import("../record-form.js").Property} */
export function headersProperty() {
  return {
    writeOnly: true, control: headerLines(), title: "Extra headers",
    description: "For a gateway or a workspace that needs one, such as anthropic-workspace-id. "
      + "The values are secrets: they are stored encrypted, never shown again, and masked in every chat, unless they are ordinary words such as eu-central-1.",
  };
}

/**
 * Returns an edit, or throws a Fault if one of its headers is incomplete.
 * @template {{headers?: Record<string, string | null> | null}} Edit
 * @param {Edit} edit
 */
export function withCheckedHeaders(edit) {
  if (Object.values(edit.headers ?? {}).includes(null)) throw new Fault({ field: "headers", message: "each header needs a value, and a name that no other has" });
  return edit;
}

/** @typedef {Partial<Pick<API.Reply<"GET /admin/api/model">, "key_configured" | "key_revision" | "header_names" | "headers_revision" | "last_save">>} Credentials */

/**
 * Returns the values of the fields "key" and "headers".
 * @param {Credentials} view
 */
export const credentialValues = (view) => ({ key: view.key_configured, headers: view.header_names?.length ? view.header_names : undefined });

/** The options that let an editor tell what has happened to the key and the headers. */
export const credentialOptions = {
  secretRevisions: (/** @type {Credentials} */ view) => ({ key: view.key_configured ? view.key_revision : undefined, headers: view.headers_revision }),
  lastSave: (/** @type {Credentials} */ view) => view.last_save ?? "",
};
