// Reading and creating clients and routes, and the parts that their pages share.

import { api, pagesOf } from "../api.js";
import { el, fill, find } from "../dom.js";
import { showDialog } from "../forms.js";
import { badge, copyable } from "../widgets.js";

export async function readClients() {
  const pages = await Array.fromAsync(pagesOf((query) => api("GET /admin/api/clients", query)));
  return pages.flatMap((page) => page.clients);
}

export async function readRoutes() {
  const pages = await Array.fromAsync(pagesOf((query) => api("GET /admin/api/routes", query)));
  return pages.flatMap((page) => page.routes);
}

/**
 * Reports whether a list of routes includes one, by its key or by "*".
 * @param {string[]} list
 * @param {string} name
 */
export function covers(list, name) {
  return list.includes(name) || list.includes("*");
}

/**
 * Returns the URL of the four steps. Without a client, only steps 2 and 3, which edit the route, are shown.
 * @param {{client?: string, workspace?: string}} query workspace is a route's key
 */
export function stepsURL(query) {
  return `/configure-connection?${new URLSearchParams(query)}`;
}

/** @param {API.RouteSetup} route */
export function routeState({ enabled, agent_client, agent_direct }) {
  if (!enabled) return badge("Disabled", "bad");
  if (!agent_client?.enabled) return badge("Local agent off");
  return agent_direct?.enabled ? badge("Tool calls on", "good") : badge("Tool calls off", "warning");
}

/**
 * Asks for a new route, and creates it.
 * @returns {Promise<API.Route | undefined>} nothing, if the dialog was cancelled
 */
export async function createRoute() {
  let created;
  await showDialog(find("#create-route"), async ({ name, route_key, permission }) => {
    created = await api("POST /admin/api/routes", { body: { name, route_key: route_key.trim(), permission } });
  });
  return created;
}

/**
 * Shows a new client token. The host returns it only once.
 * @param {API.Reply<"POST /admin/api/clients">} client
 */
export function showToken({ name, client_token }) {
  const issued = find("#issued");
  fill(issued,
    el("p", {}, el("strong", {}, `Copy the client token of ${name} now.`), " It will not be shown again."),
    copyable(client_token),
    el("p", {}, "Give it to the backend that serves the application's authorization page. No browser or local agent needs it."));
  issued.hidden = false;
}
