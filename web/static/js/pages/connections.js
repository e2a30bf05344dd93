// Importing a catalog file, through the dialog #catalog.

import { api, Fault, url } from "../api.js";
import { el, find, permissions } from "../dom.js";
import { ask } from "../forms.js";
import { row, showList } from "../list.js";
import { follow } from "../live.js";
import { addFields } from "../record.js";
import { badge, onPress, toast } from "../widgets.js";
import { statusBadge } from "../connection/catalog.js";

const readRevision = async () => (await api("GET", "/admin/api/connections?limit=1")).revision;

/** @param {HTMLElement} opener */
function offerImport(opener) {
  const [field] = addFields(find("#catalog"), { catalog: { type: "string", contentMediaType: "application/json", title: "Catalog" } });
  onPress(opener, async () => {
    let revision = await readRevision();
    await ask(find("#catalog"), async () => {
      const text = field.value();
      if (!text) throw new Fault({ field: "catalog", message: "paste a catalog, or choose its file" });
      try {
        const { connections } = await api("POST", url`/admin/api/catalog?revision=${revision}`, new Blob([String(text)], { type: "application/json" }));
        toast(connections === 1 ? "Imported 1 connection." : `Imported ${connections} connections.`);
      } catch (error) {
        if (!(error instanceof Fault && error.code === "stale_revision")) throw error;
        revision = await readRevision();
        throw new Fault({ message: "not imported: someone else saved a connection meanwhile. The catalog is still here; import it again to go ahead." });
      }
    });
    // It may hold secrets.
    field.load(undefined);
  });
}

// What the agent was asked in chat to configure, and how each request went.

/**
 * @typedef {{
 *   request_id: string, connection_id: string, status: string, reason: string, saved: boolean, connector_status?: import("./types.js").Status,
 * }} Request
 */

/** @type {Record<string, [string, import("../widgets.js").Tone]>} */
const looks = { QUEUED: ["Queued", "warning"], APPLIED: ["Applied", "good"], FAILED: ["Failed", "bad"], CANCELLED: ["Cancelled", ""] };

/** @type {Record<string, string>} */
const reasons = {
  AWAITING_SUCCESSFUL_RUN: "It is applied once the agent's turn has ended well.",
  SAVED: "The settings were saved.",
  STALE_REVISION: "Someone else saved a connection first. Ask the agent again.",
  ORIGIN_NOT_SUCCESSFUL: "The agent's turn failed or was stopped.",
  ORIGIN_NOT_ELIGIBLE: "Whoever asked may no longer configure connections.",
  APPLY_FAILED: "The host could not apply it. Its log has the cause.",
  HOST_STOPPING: "The host was stopping.",
};

/** @param {Request} request */
function requestRow({ connection_id: id, status, reason, saved, connector_status: connector }) {
  return row(
    saved ? el("a", { href: url`/connections/${id}` }, id) : id,
    badge(...looks[status]),
    el("div", {}, reasons[reason] ?? reason, !saved && status !== "QUEUED" && " Nothing was saved."),
    connector && statusBadge(connector));
}

/** @param {HTMLElement} section */
function showRequests(section) {
  showList(section, {
    path: "/admin/api/configuration-requests",
    key: "requests",
    topics: ["configure"],
    search: "Search requests",
    words: ({ connection_id: id, status, reason }) => [id, status, reasons[reason] ?? reason],
    render: requestRow,
    arrange: (requests) => requests.toReversed(),
    shown: (requests, sought) => { section.hidden = requests.length === 0 && !sought; },
  });
}

/** @param {import("../connection/types.js").Connection} connection */
function render({ id, plugin, status, error, detail, replica }) {
  const cause = error || detail;
  const state = el("div", {}, statusBadge(status), replica && el("small", { className: "replica" }, `On ${replica}`));
  return row(el("a", { href: url`/connections/${id}` }, id), plugin, state, cause && el("span", { className: "muted clamped" }, cause));
}

showList(find("#connections"), {
  path: "/admin/api/connections",
  key: "connections",
  topics: ["catalog", "status"],
  search: "Search connections",
  turns: ["Previous", "Next"],
  render,
});
follow(["status"], async () => {
  // The list says when the host cannot be reached.
  const reply = await api("GET", "/admin/api/replicas").catch(() => undefined);
  if (reply) find("#connections").classList.toggle("shared", reply.replicas.length > 1);
});
showRequests(find("#requests"));
if (permissions.has("connections:write")) offerImport(find("#import"));
