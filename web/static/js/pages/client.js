import { api } from "../api.js";
import { find, lastPathSegment, permissions, setTitle } from "../dom.js";
import { confirmThen } from "../forms.js";
import { loadPage, onPress } from "../widgets.js";
import { control, leave, RecordEditor } from "../setup/form.js";
import { showToken, stepsURL } from "../setup/records.js";

const id = lastPathSegment();
/** @type {HTMLFormElement} */
const form = find("#settings");

/** @type {RecordEditor<Pick<API.Client, "name" | "enabled">, API.Client>} */
const editor = new RecordEditor(form, {
  what: "the client",
  read: () => ({ name: control(form, "name").value, enabled: control(form, "enabled").checked }),
  write({ name, enabled }) {
    control(form, "name").value = name;
    control(form, "enabled").checked = enabled;
  },
  save: (values, { revision }) => api("PUT /admin/api/clients/{app_id}", { app_id: id, body: { ...values, expected_revision: revision } }),
  reread: () => api("GET /admin/api/clients/{app_id}", { app_id: id }),
  onShow: ({ name }) => setTitle(name),
});

async function rotate() {
  const text = ["The current token stops working at once, so nobody can log in until the application has the new one. Devices stay logged in."];
  const question = { title: "Rotate the client token?", text, verb: "Rotate", danger: true };
  const replace = async () => showToken(await api("POST /admin/api/clients/{app_id}/rotate-token", { app_id: id, revision: editor.saved?.revision }));
  if (await confirmThen(question, replace)) find("#issued").focus();
}

function remove() {
  const question = { title: `Delete ${id}?`, text: ["Its token and all of its devices stop working at once. Its routes are kept."], verb: "Delete", danger: true };
  return confirmThen(question, async () => {
    await api("DELETE /admin/api/clients/{app_id}", { app_id: id, revision: editor.saved?.revision });
    leave("/agent-clients");
  });
}

setTitle(id);
loadPage(async () => {
  editor.show(await api("GET /admin/api/clients/{app_id}", { app_id: id }));
  Object.assign(find("#configure"), { href: stepsURL({ client: id }), hidden: false });
  if (permissions.has("clients:write")) {
    onPress(find("#rotate"), rotate);
    onPress(find("#delete"), remove);
  }
  find("#record").hidden = false;
});
