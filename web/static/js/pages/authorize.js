import { api, Fault } from "../api.js";
import { el, fill, find, parameter } from "../dom.js";
import { onSubmit } from "../forms.js";
import { errorText, loadPage, onPress } from "../widgets.js";
import { checkedValues, labeledCheckbox } from "../setup/form.js";
import { covers, readRoutes } from "../setup/records.js";

const id = parameter("authorization_id");
/** @type {HTMLFormElement} */
const form = find("#consent");

/**
 * Returns the scopes that a route allows from its providers.
 * @param {API.Route} route
 */
async function scopesOf({ route_key }) {
  const { providers } = await api("GET /admin/api/routes/{route_key}/tool-catalog", { route_key });
  return providers.flatMap((provider) => provider.allowed_scopes);
}

/** @param {API.Route[]} routes */
async function showScopes(routes) {
  const note = find("#scopes-note");
  fill(note, "Reading the scopes…");
  try {
    const scopes = [...new Set((await Promise.all(routes.map(scopesOf))).flat())].sort();
    fill(find("#scopes"), ...scopes.map((scope) => labeledCheckbox({ name: "scopes", value: scope }, scope).label));
    fill(note, "Writes must also be allowed by the route, and approvals still apply.");
  } catch (error) {
    fill(note, `The scopes cannot be listed. ${errorText(error)}`);
  }
}

onSubmit(form, async () => {
  const body = { allowed_routes: checkedValues(form, "allowed_routes"), scopes: checkedValues(form, "scopes") };
  if (body.allowed_routes.length === 0) throw new Fault({ field: "allowed_routes", message: "tick a route, or deny the request" });
  if (body.scopes.length === 0) throw new Fault({ field: "scopes", message: "tick a scope, or the agent could call nothing" });
  location.replace((await api("POST /admin/api/authorizations/{id}/approve", { id, body })).redirect_uri);
});
onPress(find("#deny"), async () => location.replace((await api("POST /admin/api/authorizations/{id}/deny", { id })).redirect_uri));

loadPage(async () => {
  if (!id) throw new Fault({ message: "this address has no authorization_id; run bulkhead agent login, and open the address that it prints" });
  const authorization = await api("GET /admin/api/authorizations/{id}", { id });
  if (authorization.status !== "pending") throw new Fault({ message: "this request has been decided already; you can close this tab" });
  const [client, all] = await Promise.all([api("GET /admin/api/clients/{app_id}", { app_id: authorization.client_app_id }), readRoutes()]);
  const routes = all.filter(({ route_key }) => covers(authorization.requested_routes, route_key) && covers(client.allowed_routes, route_key));
  fill(find("#client"), el("bdi", {}, client.name), el("small", {}, client.app_id));
  fill(find("#device"), el("bdi", {}, authorization.device_label || "Unnamed device"));
  fill(find("#routes"), ...routes.map(({ route_key, name }) =>
    labeledCheckbox({ name: "allowed_routes", value: route_key, checked: authorization.requested_routes.includes(route_key) }, name, el("small", {}, route_key)).label));
  form.hidden = false;
  await showScopes(routes);
});
