// The list of the named models, and the dialog that edits one.

import { api, Fault } from "../api.js";
import { el, find, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { reconciler, row, showList } from "../list.js";
import { badge, button, onPress } from "../widgets.js";
import { failingOf, noticeWithAdvice } from "./failure.js";
import { modelForm, providers } from "./form.js";

/** @typedef {API.Reply<"GET /admin/api/models">["models"][number]} Listed */

/** @param {(names: string[]) => void} onNames receives the names of all models, the default one included */
export function showOtherModels(onNames) {
  const editor = modelForm(find("#other form"), {
    idPrefix: "other-",
    what: "the model",
    startsEmpty: true,
    read: async (shown = {}) => (shown.name ? api("GET /admin/api/models/{name}", { name: shown.name }) : shown),
    write(body, name) {
      // A name such as ".." would change the URL's path.
      if (!/^[a-z]/i.test(name)) throw new Fault({ field: "name", message: "the name must start with a letter" });
      if (name === "default") throw new Fault({ field: "name", message: "this is the name of the default model; choose another" });
      return api("PUT /admin/api/models/{name}", { name, body });
    },
  });

  /** @param {Partial<Listed>} model */
  async function edit(model) {
    find("#other-title").textContent = model.name ? `The model ${model.name}` : "Add a model";
    if (await editor.showIn(find("#other"), model)) await list.refresh();
  }

  /** @param {Listed} model */
  const remove = ({ name, revision }) => confirmThen({ title: `Remove ${name}?`, text: ["Its key and headers are erased."], verb: "Remove", danger: true }, async () => {
    await api("DELETE /admin/api/models/{name}", { name, revision });
    await list.refresh();
  });

  /** @param {Listed} model */
  const render = (model) => row(
    el("div", {}, el("strong", {}, model.name), " ", model.problem && badge("Key damaged", "bad"), " ", model.failure && badge("Failing", "bad")),
    el("div", {}, el("bdi", {}, model.model), el("small", {}, URL.parse(model.base_url ?? "")?.host ?? providers[model.provider].split(",")[0])),
    model.fallback ?? "None",
    String(model.connections),
    permissions.has("system:write") && el("div", { className: "actions" }, button("Edit", () => edit(model)), button("Remove", () => remove(model))));

  const showFailures = reconciler(find("#model-failures"), noticeWithAdvice);
  const list = showList(find("#others"), {
    async read() {
      const reply = await api("GET /admin/api/models");
      const names = reply.models.map(({ name }) => name);
      editor.setModels(names);
      onNames(names);
      const failing = failingOf(reply.models.filter(({ engine }) => engine === "model"));
      showFailures(failing);
      find("#model-failures").hidden = failing.length === 0;
      return reply;
    },
    entries: ({ models }) => models.filter(({ name }) => name !== "default"),
    topics: ["settings", "catalog"],
    render,
  });
  onPress(find("#add-model"), () => edit({ revision: "" }));
}
