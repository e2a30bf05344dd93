import { api } from "../api.js";
import { find, lastPathSegment, permissions, setTitle } from "../dom.js";
import { fieldIn } from "../fields.js";
import { confirmThen } from "../forms.js";
import { Editor } from "../record.js";
import { loadPage, onPress } from "../widgets.js";
import { setupOptions, withNextStep } from "../setup/form.js";
import { showToken, stepsURL } from "../setup/records.js";

const id = lastPathSegment();
/** @type {HTMLFormElement} */
const form = find("#settings");
const [nameField, enabledField] = [fieldIn(form, "name"), fieldIn(form, "enabled")];

/** @type {Editor<API.Client>} */
const editor = new Editor(form, [nameField, enabledField], {
  ...setupOptions("client"),
  read: () => api("GET /admin/api/clients/{app_id}", { app_id: id }),
  write({ revision }) {
    const body = { expected_revision: revision, name: String(nameField.value()), enabled: Boolean(enabledField.value()) };
    return api("PUT /admin/api/clients/{app_id}", { app_id: id, body }).catch(withNextStep);
  },
  onShow: ({ name }) => setTitle(name),
});

async function rotate() {
  const text = ["The current token stops working at once, so nobody can log in until the application has the new one. Devices stay logged in."];
  const question = { title: "Rotate the client token?", text, verb: "Rotate", danger: true };
  const revision = editor.saved?.revision;
  const replace = async () => showToken(await api("POST /admin/api/clients/{app_id}/rotate-token", { app_id: id, revision }));
  if (await confirmThen(question, replace)) find("#issued").focus();
}

function remove() {
  const question = { title: `Delete ${id}?`, text: ["Its token and all of its devices stop working at once. Its routes are kept."] };
  return editor.remove(question, ({ revision }) => api("DELETE /admin/api/clients/{app_id}", { app_id: id, revision }), "/agent-clients");
}

setTitle(id);
loadPage(async () => {
  await editor.reload();
  Object.assign(find("#configure"), { href: stepsURL({ client: id }), hidden: false });
  if (permissions.has("clients:write")) {
    onPress(find("#rotate"), rotate);
    onPress(find("#delete"), remove);
  }
  find("#record").hidden = false;
});
