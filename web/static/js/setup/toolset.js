// The age of a provider's operations, and the changes to them that wait for an operator.

import { api } from "../api.js";
import { el, permissions } from "../dom.js";
import { button } from "../widgets.js";

/** @typedef {API.Reply<"GET /admin/api/connections/{id}/toolset">} Toolset */

/** @param {Toolset} toolset */
export function ageText({ version, checked_at, age_seconds, max_age_seconds }) {
  const at = new Date(checked_at).toLocaleTimeString();
  return `Catalog version ${version}, read at ${at} (${age_seconds} s before this check). No write runs on a catalog older than ${max_age_seconds} s.`;
}

/**
 * @param {string} provider
 * @param {Toolset} toolset
 */
export function heldTitle(provider, { held }) {
  return `${held.length} ${held.length === 1 ? "change" : "changes"} of ${provider} ${held.length === 1 ? "waits" : "wait"} for an operator`;
}

/**
 * Lists the held changes. A button accepts exactly what is listed, since it names this revision.
 * @param {string} provider
 * @param {Toolset} toolset
 * @param {() => Promise<void>} reread
 */
export function heldChanges(provider, toolset, reread) {
  const mayAccept = permissions.has("connections:write");
  /** @type {(label: string, operations?: string[]) => HTMLElement} */
  const accept = (label, operations) => button(label, async () => {
    // After a conflict, the list shows what is held now.
    await api("POST /admin/api/connections/{id}/toolset/accept", { id: provider, body: { revision: toolset.revision, operations } }).finally(reread);
  });
  const byOperation = [...Map.groupBy(toolset.held, (change) => change.operation)];
  return el("div", { className: "notice warning held" },
    el("p", {}, el("strong", {}, `${heldTitle(provider, toolset)}.`),
      " Each lets agents do more, on every route that uses this provider. Until it is accepted, the stricter rule holds or the operation is skipped."),
    el("ul", { className: "skipped", tabIndex: 0 }, ...byOperation.map(([name, changes]) => el("li", {},
      el("code", {}, name), ": ", changes.map((change) => change.detail).join(" "), " ",
      mayAccept && byOperation.length > 1 && Object.assign(accept("Accept", [name]), { ariaLabel: `Accept: ${name}` })))),
    mayAccept ? accept("Accept all these changes") : el("p", {}, "Accepting them needs the permission connections:write."));
}
