import { api, url } from "../api.js";
import { find, permissions, setTitle, subject } from "../dom.js";
import { confirmThen } from "../forms.js";
import { onPress, start } from "../widgets.js";
import { control, leave, RecordEditor } from "../setup/form.js";
import { showToken, stepsAddress } from "../setup/records.js";

/** @import {Client} from "../setup/records.js" */

const id = subject();
const path = url`/admin/api/clients/${id}`;
/** @type {HTMLFormElement} */
const form = find("#settings");

/** @type {RecordEditor<Pick<Client, "name" | "enabled">, Client>} */
const editor = new RecordEditor(form, {
  what: "the client",
  read: () => ({ name: control(form, "name").value, enabled: control(form, "enabled").checked }),
  write({ name, enabled }) {
    control(form, "name").value = name;
    control(form, "enabled").checked = enabled;
  },
  save: (values, { revision }) => api("PUT", path, { ...values, expected_revision: revision }),
  reread: () => api("GET", path),
  shown: ({ name }) => setTitle(name),
});

async function rotate() {
  const text = ["The present token stops working at once, so nobody can log in until the application has the new one. Devices stay logged in."];
  const question = { title: "Rotate the client token?", text, verb: "Rotate", danger: true };
  if (await confirmThen(question, async () => showToken(await api("POST", `${path}/rotate-token`)))) find("#issued").focus();
}

function remove() {
  const question = { title: `Delete ${id}?`, text: ["Its token and all of its devices stop working at once. Its workspaces stay."], verb: "Delete", danger: true };
  return confirmThen(question, async () => {
    await api("DELETE", path + url`?revision=${editor.saved?.revision ?? ""}`);
    leave("/agent-clients");
  });
}

setTitle(id);
start(async () => {
  editor.show(await api("GET", path));
  Object.assign(find("#configure"), { href: stepsAddress({ client: id }), hidden: false });
  if (permissions.has("clients:write")) {
    onPress(find("#rotate"), rotate);
    onPress(find("#delete"), remove);
  }
  find("#record").hidden = false;
});
