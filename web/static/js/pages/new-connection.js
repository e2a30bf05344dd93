import { api, Fault, url } from "../api.js";
import { el, fill, find, parameter, setTitle } from "../dom.js";
import { onSubmit } from "../forms.js";
import { start } from "../widgets.js";
import { describe, readCatalog, readPlugins } from "../connection/catalog.js";
import { rewordStale } from "../connection/editor.js";
import { SettingsForm } from "../connection/form.js";

/** @import {Plugin} from "../connection/types.js" */

/** @param {Plugin} plugin */
function tile({ id, name, description, version }) {
  return el("a", { className: "card", href: url`/new-connection?connector=${id}` },
    el("h2", {}, name || id, el("small", {}, `${id} ${version}`)),
    el("p", { className: "muted" }, description));
}

/** @param {Plugin} plugin */
function showForm(plugin) {
  setTitle(`New ${plugin.name || plugin.id} connection`);
  fill(find("#about"), plugin.description);
  find("#capabilities").append(describe(plugin.capabilities));
  const form = new SettingsForm(find("#fields"), plugin);
  find("#choices").hidden = true;
  find("#chosen").hidden = false;

  onSubmit(find("#settings"), async (values) => {
    const id = values.id.trim();
    const edit = form.read();
    // The same call edits a connection that exists, and a name of dots would change its path.
    const { revision, connections } = await readCatalog();
    if (connections.some((connection) => connection.id === id)) {
      throw new Fault({ field: "id", message: "there is already a connection with this name; choose another" });
    }
    if (!/^[a-z]/i.test(id)) throw new Fault({ field: "id", message: "the name must start with a letter" });
    await api("PUT", url`/admin/api/connections/${id}`, { ...edit, revision }).catch(rewordStale);
    location.assign(url`/connections/${id}`);
  });
}

start(async () => {
  const plugins = await readPlugins();
  const chosen = plugins.find((plugin) => plugin.id === parameter("connector"));
  if (chosen) showForm(chosen);
  else fill(find("#choices"), ...plugins.map(tile));
});
