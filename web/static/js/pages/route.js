import { api, url } from "../api.js";
import { el, fill, find, permissions, setTitle, subject } from "../dom.js";
import { confirmThen } from "../forms.js";
import { onPress, start } from "../widgets.js";
import { control, leave, Names, RecordEditor } from "../setup/form.js";
import { covers, readClients, stepsAddress } from "../setup/records.js";

/** @import {Client, Route} from "../setup/records.js" */

const key = subject();
const path = url`/admin/api/routes/${key}`;
/** @type {HTMLFormElement} */
const form = find("#settings");
const audience = new Names(control(form, "audience"));

/** @type {RecordEditor<{name: string, enabled: boolean, permission: string, audience: string[]}, Route & {audience: string[]}>} */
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
  save: (values, { revision }) => api("PUT", path, { ...values, expected_revision: revision }),
  reread: () => api("GET", path),
  shown: ({ name }) => setTitle(name),
});

function remove() {
  const question = { title: `Delete ${key}?`, text: ["Its description and tool settings are erased. Its providers stay."], verb: "Delete", danger: true };
  return confirmThen(question, async () => {
    await api("DELETE", path + url`?revision=${editor.saved?.revision ?? ""}`);
    leave("/routes");
  });
}

/** @param {Client} client */
function user({ app_id, name }) {
  return el("div", { className: "actions" },
    el("bdi", {}, name),
    el("a", { className: "button small apart", href: stepsAddress({ client: app_id, workspace: key }) }, "Configure Connection"));
}

setTitle(key);
start(async () => {
  const [route, clients] = await Promise.all([api("GET", path), readClients()]);
  editor.show(route);
  const users = clients.filter((client) => covers(client.allowed_routes, key));
  fill(find("#users"), ...users.map(user), users.length === 0 &&
    el("p", { className: "muted" }, "None yet. Allow it in step 1 of Configure Connection, under ", el("a", { href: "/agent-clients" }, "Agent Clients"), "."));
  Object.assign(find("#configure"), { href: stepsAddress({ workspace: key }), hidden: false });
  if (permissions.has("routes:write")) onPress(find("#delete"), remove);
  find("#record").hidden = false;
});
