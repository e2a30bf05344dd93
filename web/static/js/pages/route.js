import { api } from "../api.js";
import { el, fill, find, lastPathSegment, permissions, setTitle } from "../dom.js";
import { confirmThen } from "../forms.js";
import { loadPage, onPress } from "../widgets.js";
import { control, leave, Names, RecordEditor } from "../setup/form.js";
import { covers, readClients, stepsURL } from "../setup/records.js";

const key = lastPathSegment();
/** @type {HTMLFormElement} */
const form = find("#settings");
const audience = new Names(control(form, "audience"));

/** @type {RecordEditor<Pick<API.Route, "name" | "enabled" | "permission" | "audience">, API.Route>} */
const editor = new RecordEditor(form, {
  what: "the route",
  read: () => ({
    name: control(form, "name").value,
    enabled: control(form, "enabled").checked,
    permission: control(form, "permission").value,
    audience: audience.get(),
  }),
  write(values) {
    control(form, "name").value = values.name;
    control(form, "enabled").checked = values.enabled;
    control(form, "permission").value = values.permission;
    audience.set(values.audience);
  },
  save: (values, { revision }) => api("PUT /admin/api/routes/{route_key}", { route_key: key, body: { ...values, expected_revision: revision } }),
  reread: () => api("GET /admin/api/routes/{route_key}", { route_key: key }),
  onShow: ({ name }) => setTitle(name),
});

function remove() {
  const question = { title: `Delete ${key}?`, text: ["Its description and tool settings are erased. Its providers are kept."], verb: "Delete", danger: true };
  return confirmThen(question, async () => {
    await api("DELETE /admin/api/routes/{route_key}", { route_key: key, revision: editor.saved?.revision });
    leave("/routes");
  });
}

/** @param {API.Client} client */
function clientRow({ app_id, name }) {
  return el("div", { className: "actions" },
    el("bdi", {}, name),
    el("a", { className: "button small apart", href: stepsURL({ client: app_id, workspace: key }) }, "Configure Connection"));
}

setTitle(key);
loadPage(async () => {
  const [route, clients] = await Promise.all([api("GET /admin/api/routes/{route_key}", { route_key: key }), readClients()]);
  editor.show(route);
  const users = clients.filter((client) => covers(client.allowed_routes, key));
  fill(find("#users"), ...users.map(clientRow), users.length === 0 &&
    el("p", { className: "muted" }, "None yet. Allow it in step 1 of Configure Connection, under ", el("a", { href: "/agent-clients" }, "Agent Clients"), "."));
  Object.assign(find("#configure"), { href: stepsURL({ workspace: key }), hidden: false });
  if (permissions.has("routes:write")) onPress(find("#delete"), remove);
  find("#record").hidden = false;
});
