import { api, Fault, url } from "../api.js";
import { el, fill, find, parameter, setTitle } from "../dom.js";
import { onSubmit } from "../forms.js";
import { loadPage } from "../widgets.js";
import { describeCapabilities, readCatalog, readPlugins } from "../connection/catalog.js";
import { rewordStale } from "../connection/editor.js";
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

  onSubmit(find("#settings"), async (values) => {
    const id = values.id.trim();
    const edit = form.read();
    // Check the name here: the PUT would overwrite an existing connection, and a name such as ".." would change the URL's path.
    const { revision, connections } = await readCatalog();
    if (connections.some((connection) => connection.id === id)) {
      throw new Fault({ field: "id", message: "there is already a connection with this name; choose another" });
    }
    if (!/^[a-z]/i.test(id)) throw new Fault({ field: "id", message: "the name must start with a letter" });
    await api("PUT /admin/api/connections/{id}", { id, body: { ...edit, revision } }).catch(rewordStale);
    location.assign(url`/connections/${id}`);
  });
}

loadPage(async () => {
  const plugins = await readPlugins();
  const chosen = plugins.find((plugin) => plugin.id === parameter("connector"));
  if (chosen) showForm(chosen);
  else fill(find("#choices"), ...plugins.map(tile));
});
