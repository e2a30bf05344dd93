// Step 1: where a client's users authorize, and which routes it may use.

import { api } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { onPress } from "../widgets.js";
import { checkedValues, control, labeledCheckbox, RecordEditor } from "./form.js";
import { createRoute, readRoutes } from "./records.js";

/** @param {string} id */
export function readClientSetup(id) {
  return api("GET /admin/api/clients/{app_id}/agent-setup", { app_id: id });
}

/**
 * @param {API.Route[]} routes every route; this function updates the array in place
 * @param {(client: API.Client) => void} onShow
 */
export function editClient(routes, onShow) {
  /** @type {HTMLFormElement} */
  const form = find("#client-form");
  const page = control(form, "agent_authorize_url");
  const changed = () => form.dispatchEvent(new Event("input"));

  /** @param {string[]} allowed */
  const showAllowed = (allowed) => {
    fill(find("#allowed"), ...routes.map(({ route_key, name }) =>
      labeledCheckbox({ name: "allowed_routes", value: route_key, checked: allowed.includes(route_key) }, name, el("small", {}, route_key)).label));
    Object.assign(find('[value="*"]', form), { checked: allowed.includes("*") });
  };

  onPress(find("#own-page"), async () => {
    // The panel may be open at an address that users cannot reach, so use the host's public URL.
    const { servers } = await api("GET /openapi.json");
    page.value = `${servers[0].url}/agent-auth/authorize`;
    changed();
  });
  if (permissions.has("routes:write")) {
    onPress(find("#new-route"), async () => {
      const created = await createRoute();
      if (!created) return;
      routes.push(created);
      showAllowed([...checkedValues(form, "allowed_routes"), created.route_key]);
      changed();
    });
  }

  /** @type {RecordEditor<Pick<API.Client, "enabled" | "agent_authorize_url" | "allowed_routes">, API.Client>} */
  const editor = new RecordEditor(form, {
    what: "the client",
    read: () => ({
      enabled: control(form, "enabled").checked,
      agent_authorize_url: page.value.trim() || null,
      allowed_routes: checkedValues(form, "allowed_routes"),
    }),
    write({ enabled, agent_authorize_url, allowed_routes }) {
      control(form, "enabled").checked = enabled;
      page.value = agent_authorize_url ?? "";
      showAllowed(allowed_routes);
    },
    save: (values, { app_id, revision }) => api("PUT /admin/api/clients/{app_id}/agent-setup", { app_id, body: { ...values, expected_revision: revision } }),
    async reread({ app_id }) {
      const client = await readClientSetup(app_id);
      // The routes are read after the client, so that they include every route that it allows.
      routes.splice(0, routes.length, ...await readRoutes());
      return client;
    },
    onShow,
  });
  return editor;
}
