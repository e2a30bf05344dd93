import { api } from "../api.js";
import { el, fill, find, lastPathSegment, permissions, setTitle } from "../dom.js";
import { fieldIn } from "../fields.js";
import { reconciler } from "../list.js";
import { follow } from "../live.js";
import { Editor } from "../record.js";
import { errorNotice, loadPage, onPress } from "../widgets.js";
import { control, Names, setupOptions, withNextStep } from "../setup/form.js";
import { covers, readClients, stepsURL } from "../setup/records.js";
import { showTry } from "../setup/try.js";

const key = lastPathSegment();
/** @type {HTMLFormElement} */
const form = find("#settings");
const audience = new Names(control(form, "audience"));
const [nameField, permissionField, enabledField] = ["name", "permission", "enabled"].map((name) => fieldIn(form, name));

/** @type {Editor<API.Route>} */
const editor = new Editor(form, [nameField, permissionField, audience.field(form), enabledField], {
  ...setupOptions("route"),
  read: () => api("GET /admin/api/routes/{route_key}", { route_key: key }),
  write({ revision }) {
    const values = { name: String(nameField.value()), permission: String(permissionField.value()), audience: audience.get(), enabled: Boolean(enabledField.value()) };
    return api("PUT /admin/api/routes/{route_key}", { route_key: key, body: { ...values, expected_revision: revision } }).catch(withNextStep);
  },
  onShow: ({ name }) => setTitle(name),
});

function remove() {
  const question = { title: `Delete ${key}?`, text: ["Its description and tool settings are erased. Its providers are kept."] };
  return editor.remove(question, ({ revision }) => api("DELETE /admin/api/routes/{route_key}", { route_key: key, revision }), "/routes");
}

/** @param {API.Client} client */
function clientRow({ app_id, name }) {
  return el("div", { className: "actions" },
    el("bdi", {}, name),
    el("a", { className: "button small apart", href: stepsURL({ client: app_id, workspace: key }) }, "Configure Connection"));
}

function followUsers() {
  const showUsers = reconciler(find("#users"), clientRow);
  follow(["setup"], async () => {
    try {
      const users = (await readClients()).filter((client) => covers(client.allowed_routes, key));
      showUsers(users);
      fill(find("#no-users"), users.length === 0 &&
        el("p", { className: "muted" }, "None yet. Allow it in step 1 of Configure Connection, under ", el("a", { href: "/agent-clients" }, "Agent Clients"), "."));
    } catch (error) {
      fill(find("#no-users"), errorNotice(error));
    }
  });
}

setTitle(key);
loadPage(async () => {
  await editor.reload();
  followUsers();
  Object.assign(find("#configure"), { href: stepsURL({ workspace: key }), hidden: false });
  if (permissions.has("routes:write")) onPress(find("#delete"), remove);
  find("#record").hidden = false;
  if (permissions.has("clients:write")) showTry(key);
});
