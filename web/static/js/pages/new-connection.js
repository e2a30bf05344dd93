import { api, Fault, url } from "../api.js";
import { el, fill, find, parameter, setTitle } from "../dom.js";
import { onSubmit } from "../forms.js";
import { isStale, newSaveID } from "../record.js";
import { leave, warnOnLeaving } from "../unsaved.js";
import { loadPage } from "../widgets.js";
import { describeCapabilities, readCatalog, readPlugins } from "../connection/catalog.js";
import { SettingsForm } from "../connection/form.js";

/** @param {API.Plugin} plugin */
function tile({ id, name, description, version }) {
  return el("a", { className: "card", href: url`/new-connection?connector=${id}` },
    el("h2", {}, name || id, el("small", {}, `${id} ${version}`)),
    el("p", { className: "muted" }, description));
}

/** @param {API.Plugin} plugin */
function showForm(plugin) {
  setTitle(`New ${plugin.name || plugin.id} connection`);
  fill(find("#about"), plugin.description);
  find("#capabilities").append(describeCapabilities(plugin.capabilities));
  const form = new SettingsForm(find("#fields"), plugin);
  find("#choices").hidden = true;
  find("#chosen").hidden = false;

  warnOnLeaving({
    what: "the new connection",
    get unsaved() {
      return /** @type {HTMLInputElement} */ (find("#name")).value !== "" || form.fields.some((field) => field.edited);
    },
  });

  const saveID = newSaveID();
  onSubmit(find("#settings"), async (values) => {
    const id = values.id.trim();
    const edit = form.read();
    // Check the name here: the PUT would overwrite an existing connection, and a name such as ".." would change the URL's path.
    const { revision, connections } = await readCatalog();
    // This page may have made the connection itself, with a save whose answer was lost.
    if (connections.some((connection) => connection.id === id) && (await api("GET /admin/api/connections/{id}", { id })).last_save !== saveID) {
      throw new Fault({ field: "id", message: "there is already a connection with this name; choose another" });
    }
    if (!/^[a-z]/i.test(id)) throw new Fault({ field: "id", message: "the name must start with a letter" });
    await api("PUT /admin/api/connections/{id}", { id, body: { ...edit, revision, save_id: saveID } }).catch((/** @type {unknown} */ error) => {
      throw isStale(error) ? new Fault({ message: "not saved: someone else saved at the same moment. What you typed is still here; try again." }) : error;
    });
    leave(url`/connections/${id}`);
  });
}

loadPage(async () => {
  const plugins = await readPlugins();
  const chosen = plugins.find((plugin) => plugin.id === parameter("connector"));
  if (chosen) showForm(chosen);
  else fill(find("#choices"), ...plugins.map(tile));
});
