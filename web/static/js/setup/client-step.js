// Step 1: where a client's users authorize, and which routes it may use.

import { api } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { Field, fieldIn } from "../fields.js";
import { Editor } from "../record.js";
import { onPress } from "../widgets.js";
import { checkedValues, control, labeledCheckbox, setupOptions, withNextStep } from "./form.js";
import { createRoute, readRoutes } from "./records.js";

/** @param {string} id */
export function readClientSetup(id) {
  return api("GET /admin/api/clients/{app_id}/agent-setup", { app_id: id });
}

/** @typedef {API.Client & {routes: API.Route[]}} ClientWithRoutes a client's agent setup, with every route that it could be allowed */

/**
 * @param {string} id
 * @returns {Promise<ClientWithRoutes>}
 */
async function readWithRoutes(id) {
  const client = await readClientSetup(id);
  // These are read after the client, so that they include every route that it allows, and show any successor.
  const [routes, { identity }] = await Promise.all([readRoutes(), api("GET /admin/api/clients/{app_id}", { app_id: id })]);
  return { ...client, identity, routes };
}

/**
 * @param {string} id
 * @param {{onShow: () => void, onCreated: (key: string) => void}} listeners onCreated gets a route that was made in this step
 */
export function editClient(id, { onShow, onCreated }) {
  /** @type {HTMLFormElement} */
  const form = find("#client-form");
  const page = control(form, "agent_authorize_url");
  const changed = () => form.dispatchEvent(new Event("input"));
  const ticked = () => checkedValues(form, "allowed_routes");
  /** @type {Map<string, string>} The routes' names by key. */
  let names = new Map();

  /** @param {string[]} allowed */
  const showAllowed = (allowed) => {
    fill(find("#allowed"), ...[...new Set([...names.keys(), ...allowed])].filter((key) => key !== "*").sort().map((key) =>
      labeledCheckbox({ name: "allowed_routes", value: key, checked: allowed.includes(key) }, names.get(key) ?? key, el("small", {}, key)).label));
    Object.assign(find('[value="*"]', form), { checked: allowed.includes("*") });
  };
  const enabled = fieldIn(form, "enabled");
  const workspaces = new Field({
    place: "host", key: "allowed_routes", schema: { title: "Allowed workspaces" }, required: false, element: find("#workspaces"),
    control: { input: find("#workspaces"), read: ticked, state: () => String(ticked()), write: (keys) => showAllowed(/** @type {string[]} */ (keys ?? [])) },
  });

  /** @type {Editor<ClientWithRoutes>} */
  const editor = new Editor(form, [enabled, fieldIn(form, "agent_authorize_url"), workspaces], {
    ...setupOptions("client"),
    read: () => readWithRoutes(id),
    async write(current) {
      const body = { expected_revision: current.revision, enabled: Boolean(enabled.value()), agent_authorize_url: page.value.trim() || null, allowed_routes: ticked() };
      return { ...current, ...await api("PUT /admin/api/clients/{app_id}/agent-setup", { app_id: id, body }).catch(withNextStep) };
    },
    beforeShow({ routes }) {
      const before = JSON.stringify([...names]);
      names = new Map(routes.map(({ route_key, name }) => [route_key, name]));
      if (JSON.stringify([...names]) !== before) showAllowed(ticked());
    },
    onShow,
  });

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
      names.set(created.route_key, created.name);
      showAllowed([...ticked(), created.route_key]);
      changed();
      onCreated(created.route_key);
    });
  }
  return Object.assign(editor, { ticked });
}
