import { api, Fault, url } from "../api.js";
import { el, fill, find, parameter } from "../dom.js";
import { onSubmit } from "../forms.js";
import { explain, onPress, start } from "../widgets.js";
import { tick, ticked } from "../setup/form.js";
import { covers, readRoutes } from "../setup/records.js";

/** @import {Client, Provider, Route} from "../setup/records.js" */

const id = parameter("authorization_id");
const path = url`/admin/api/authorizations/${id}`;
/** @type {HTMLFormElement} */
const form = find("#consent");

/**
 * Returns the scopes that a route takes from its providers.
 * @param {Route} route
 */
async function scopesOf({ route_key, tool_sources }) {
  /** @type {{providers: Provider[]}} */
  const { providers } = await api("GET", url`/admin/api/routes/${route_key}/tool-catalog`);
  return providers.flatMap(({ provider, operations, error }) => {
    const allow = tool_sources.find((source) => source.provider === provider)?.allow ?? [];
    // A provider that is down must not keep anyone from logging in with less than everything.
    if (error) return allow.filter((scope) => scope !== "*");
    return operations.map((operation) => operation.scope).filter((scope) => covers(allow, scope));
  });
}

/** @param {Route[]} routes */
async function offerScopes(routes) {
  const note = find("#scopes-note");
  fill(note, "Reading the scopes…");
  try {
    const scopes = [...new Set((await Promise.all(routes.map(scopesOf))).flat())].sort();
    fill(find("#scopes"), ...scopes.map((scope) => tick({ name: "scopes", value: scope }, scope).label));
    fill(note, "Writes must also be allowed by the workspace, and approvals still apply.");
  } catch (error) {
    fill(note, `The scopes cannot be listed. ${explain(error)}`);
  }
}

/**
 * @param {"approve" | "deny"} decision
 * @param {object} [allowance]
 */
async function decide(decision, allowance) {
  const { redirect_uri } = await api("POST", `${path}/${decision}`, allowance);
  location.replace(redirect_uri);
}

onSubmit(form, async () => {
  const allowance = { allowed_routes: ticked(form, "allowed_routes"), scopes: ticked(form, "scopes") };
  if (allowance.allowed_routes.length === 0) throw new Fault({ field: "allowed_routes", message: "tick a workspace, or deny the request" });
  if (allowance.scopes.length === 0) throw new Fault({ field: "scopes", message: "tick a scope, or the agent could call nothing" });
  await decide("approve", allowance);
});
onPress(find("#deny"), () => decide("deny"));

start(async () => {
  if (!id) throw new Fault({ message: "this address names no request; run bulkhead agent login, and open the address that it prints" });
  const asked = await api("GET", path);
  if (asked.status !== "pending") throw new Fault({ message: "this request has been decided already; you can close this tab" });
  /** @type {[Client, Route[]]} */
  const [client, all] = await Promise.all([api("GET", url`/admin/api/clients/${asked.client_app_id}`), readRoutes()]);
  const routes = all.filter(({ route_key }) => covers(asked.requested_routes, route_key) && covers(client.allowed_routes, route_key));
  fill(find("#client"), el("bdi", {}, client.name), el("small", {}, client.app_id));
  fill(find("#device"), el("bdi", {}, asked.device_label || "Unnamed device"));
  fill(find("#routes"), ...routes.map(({ route_key, name }) =>
    tick({ name: "allowed_routes", value: route_key, checked: asked.requested_routes.includes(route_key) }, name, el("small", {}, route_key)).label));
  form.hidden = false;
  await offerScopes(routes);
});
