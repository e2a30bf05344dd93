// The Connections page: the list, importing a catalog, and the changes that were requested in chat.

import { api, url } from "../api.js";
import { el, find, permissions } from "../dom.js";
import { row, showList } from "../list.js";
import { follow } from "../live.js";
import { badge } from "../widgets.js";
import { statusBadge } from "../connection/catalog.js";
import { setUpImport } from "../connection/import.js";

/** @type {Record<string, import("../widgets.js").Look>} */
const looks = { QUEUED: ["Queued", "warning"], APPLIED: ["Applied", "good"], FAILED: ["Failed", "bad"], CANCELLED: ["Cancelled", ""] };

/** @type {Record<string, string>} */
const reasons = {
  AWAITING_SUCCESSFUL_RUN: "It will be applied when the agent's turn succeeds.",
  SAVED: "The settings were saved.",
  STALE_REVISION: "Someone else saved a connection first. Ask the agent again.",
  ORIGIN_NOT_SUCCESSFUL: "The agent's turn failed or was stopped.",
  ORIGIN_NOT_ELIGIBLE: "The person who asked is no longer allowed to configure connections.",
  APPLY_FAILED: "The host could not apply it. Its log has the cause.",
  HOST_STOPPING: "The host was stopping.",
};

/** @param {API.Reply<"GET /admin/api/configuration-requests">["requests"][number]} request */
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
    read: () => api("GET /admin/api/configuration-requests"),
    entries: ({ requests }) => requests.toReversed(),
    topics: ["configure"],
    search: "Search requests",
    words: ({ connection_id: id, status, reason }) => [id, status, reasons[reason] ?? reason],
    render: requestRow,
    onShow: (requests, search) => { section.hidden = requests.length === 0 && !search; },
  });
}

/** @param {API.Connection} connection */
function render({ id, plugin, status, error, detail, replica }) {
  const cause = error || detail;
  const state = el("div", {}, statusBadge(status), replica && el("small", { className: "replica" }, `On ${replica}`));
  return row(el("a", { href: url`/connections/${id}` }, id), plugin, state, cause && el("span", { className: "muted clamped" }, cause));
}

showList(find("#connections"), {
  read: (query) => api("GET /admin/api/connections", query),
  entries: ({ connections }) => connections,
  topics: ["catalog", "status"],
  search: "Search connections",
  pagerLabels: ["Previous", "Next"],
  render,
});
follow(["status"], async () => {
  // The list already reports an unreachable host.
  const reply = await api("GET /admin/api/replicas").catch(() => undefined);
  if (reply) find("#connections").classList.toggle("shared", reply.replicas.length > 1);
});
showRequests(find("#requests"));
if (permissions.has("connections:write")) setUpImport(find("#import"));
