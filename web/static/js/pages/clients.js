// The Agent Clients page: the list of clients, their devices (agent sessions), and the journal of tool calls.

import { api, url } from "../api.js";
import { callRow } from "../calls.js";
import { el, fill, find, permissions } from "../dom.js";
import { confirmThen, showDialog } from "../forms.js";
import { row, showList } from "../list.js";
import { badge, button, loadPage, onPress, time, toast } from "../widgets.js";
import { readClients, showToken, stepsURL } from "../setup/records.js";

/** @typedef {API.Reply<"GET /admin/api/agent-sessions">["agent_sessions"][number]} Device */

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/**
 * @param {Device} device
 * @param {() => Promise<void>} refresh
 */
function deviceRow({ id, client_app_id, device_label, principal, routes, scopes, active, created_at, usage }, refresh) {
  const label = device_label || "Unnamed device";
  const question = { title: `Revoke ${label}?`, text: [`It can no longer act for ${principal.id}, until they log in again.`], verb: "Revoke", danger: true };
  const revoke = () => confirmThen(question, async () => {
    await api("DELETE /admin/api/agent-sessions/{id}", { id });
    await refresh();
    toast("Revoked.");
  });
  return row(
    el("div", {}, el("bdi", {}, label), el("small", {}, "Since ", time(created_at))),
    el("div", {}, el("bdi", {}, principal.id), el("small", {}, [principal.tenant, client_app_id].filter(Boolean).join(" · "))),
    el("div", {}, routes.join(", "), el("small", { className: "clamped", title: scopes.join(", ") }, scopes.join(", ") || "No scopes")),
    el("div", {}, `${counted(usage.calls, "call")}, ${counted(usage.writes, "write")}`, usage.last_call_at && el("small", {}, "Last ", time(usage.last_call_at))),
    el("div", { className: "actions" },
      active ? badge("Active", "good") : badge("Ended"),
      active && permissions.has("clients:write") && button("Revoke", revoke, "small danger")));
}

/** Fills both lists, and returns a function that reloads them and the client filter. */
function showActivity() {
  /** @type {HTMLSelectElement} */
  const client = find("#client");
  /** @type {ReturnType<typeof showList>} */
  const devices = showList(find("#devices"), {
    read: (query) => api("GET /admin/api/agent-sessions", { ...query, client: client.value }),
    entries: (reply) => reply.agent_sessions,
    topics: ["setup"],
    search: "Search by device or user",
    limit: 10,
    render: (device) => deviceRow(device, () => devices.refresh()),
  });
  /** @type {ReturnType<typeof showList>} */
  const calls = showList(find("#calls"), {
    read: (query) => api("GET /admin/api/invocations", { ...query, client: client.value }),
    entries: (reply) => reply.calls,
    topics: ["calls"],
    search: "Search by operation, user, device, outcome or ID",
    limit: 25,
    render: (call) => callRow(call, find("#calls"), () => calls.refresh()),
    onShow: (entries) => { if (entries.length > 0) find("#uncertain").hidden = false; },
  });

  const refresh = async () => {
    const [clients] = await Promise.all([readClients(), devices.refresh(), calls.refresh()]);
    const { value } = client;
    fill(client, client.options[0], ...clients.map(({ app_id, name }) => new Option(name, app_id)));
    client.value = clients.some(({ app_id }) => app_id === value) ? value : "";
  };
  client.onchange = () => Promise.all([devices.rewind(), calls.rewind()]);
  onPress(find("#refresh"), refresh);
  onPress(find("#uncertain"), () => {
    Object.assign(find("#calls [type=search]"), { value: "reconciliation_required" });
    return calls.rewind();
  });
  return refresh;
}

/** @param {API.Client} client */
function state({ enabled, agent_authorize_url, allowed_routes }) {
  if (!enabled) return badge("Disabled", "bad");
  if (!agent_authorize_url) return badge("No authorization page", "warning");
  return allowed_routes.length > 0 ? badge("Enabled", "good") : badge("No route", "warning");
}

/** @param {API.Client} client */
function render(client) {
  const { app_id, name, allowed_routes } = client;
  return row(
    el("div", {}, el("bdi", {}, name), el("small", {}, app_id)),
    state(client),
    el("span", { className: "clamped" }, allowed_routes.includes("*") ? "Every route" : allowed_routes.join(", ") || "None"),
    el("div", { className: "actions" },
      el("a", { className: "button small primary", href: stepsURL({ client: app_id }) }, "Configure Connection"),
      el("a", { className: "button small", href: url`/agent-clients/${app_id}` }, "Advanced")));
}

const list = showList(find("#clients"), {
  read: (query) => api("GET /admin/api/clients", query),
  entries: ({ clients }) => clients,
  topics: ["setup"],
  search: "Search by name or ID",
  pagerLabels: ["Previous", "Next"],
  render,
});

/** @type {(() => Promise<void>) | undefined} */
let refreshActivity;

function showView() {
  const view = location.hash === "#activity" ? "#activity" : "#setup";
  for (const link of find(".views").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === view ? "page" : null;
    find(`[data-view="${link.hash}"]`).hidden = link.hash !== view;
  }
  if (view === "#activity") loadPage(refreshActivity ??= showActivity());
}

addEventListener("hashchange", showView);
showView();

if (permissions.has("clients:write")) {
  onPress(find("#new-client"), async () => {
    const created = await showDialog(find("#create"), async ({ name, app_id }) => {
      showToken(await api("POST /admin/api/clients", { body: { name, app_id: app_id.trim() } }));
      await list.refresh();
    });
    if (!created) return;
    location.hash = "#setup";
    find("#issued").focus();
  });
}
