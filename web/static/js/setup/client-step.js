// Step 1: where a client's users authorize, and which workspaces it may use.

import { api, url } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { onPress } from "../widgets.js";
import { control, RecordEditor, tick, ticked } from "./form.js";
import { createRoute, readRoutes } from "./records.js";

/** @import {Client, Route} from "./records.js" */

/** @param {string} id */
export function readClientSetup(id) {
  return api("GET", url`/admin/api/clients/${id}/agent-setup`);
}

/**
 * @param {Route[]} routes every route; it is kept current
 * @param {(client: Client) => void} shown
 */
export function editClient(routes, shown) {
  /** @type {HTMLFormElement} */
  const form = find("#client-form");
  const page = control(form, "agent_authorize_url");
  const changed = () => form.dispatchEvent(new Event("input"));

  /** @param {string[]} allowed */
  const showAllowed = (allowed) => {
    fill(find("#allowed"), ...routes.map(({ route_key, name }) =>
      tick({ name: "allowed_routes", value: route_key, checked: allowed.includes(route_key) }, name, el("small", {}, route_key)).label));
    Object.assign(find('[value="*"]', form), { checked: allowed.includes("*") });
  };

  onPress(find("#own-page"), async () => {
    // The panel may be open at an address that users cannot reach, so this takes the host's public one.
    const { servers } = await api("GET", "/openapi.json");
    page.value = `${servers[0].url}/agent-auth/authorize`;
    changed();
  });
  if (permissions.has("routes:write")) {
    onPress(find("#new-workspace"), async () => {
      const made = await createRoute();
      if (!made) return;
      routes.push(made);
      showAllowed([...ticked(form, "allowed_routes"), made.route_key]);
      changed();
    });
  }

  /** @type {RecordEditor<Pick<Client, "enabled" | "agent_authorize_url" | "allowed_routes">, Client>} */
  const editor = new RecordEditor(form, {
    what: "the client",
    read: () => ({
      enabled: control(form, "enabled").checked,
      agent_authorize_url: page.value.trim() || null,
      allowed_routes: ticked(form, "allowed_routes"),
    }),
    write({ enabled, agent_authorize_url, allowed_routes }) {
      control(form, "enabled").checked = enabled;
      page.value = agent_authorize_url ?? "";
      showAllowed(allowed_routes);
    },
    save: (values, { app_id, revision }) => api("PUT", url`/admin/api/clients/${app_id}/agent-setup`, { ...values, expected_revision: revision }),
    async reread({ app_id }) {
      const client = await readClientSetup(app_id);
      // Read second, the routes include any that the client has just been allowed.
      routes.splice(0, routes.length, ...await readRoutes());
      return client;
    },
    shown,
  });
  return editor;
}
