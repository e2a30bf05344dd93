// The part of a connection's page that shows what its connector has stored, and resets that.

import { api } from "../api.js";
import { el, find, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { showList } from "../list.js";
import { onPress, toast } from "../widgets.js";

/** @param {API.Reply<"GET /admin/api/connections/{id}/state">["entries"][number]} entry */
function entryItem({ key, size, value }) {
  return el("li", {}, el("div", { className: "actions" }, el("strong", {}, el("bdi", {}, key)), el("small", {}, `${size} ${size === 1 ? "byte" : "bytes"}`)), el("code", {}, value));
}

/**
 * Fills the section #state once it is opened, and again on Refresh: a busy connector changes its state all the time.
 * @param {string} id
 */
export function showState(id) {
  /** @type {HTMLDetailsElement} */
  const section = find("#state");
  if (!permissions.has("messages:read")) return;
  section.hidden = false;
  section.addEventListener("toggle", () => {
    let revision = "";
    const list = showList(section, {
      async read({ after, limit }) {
        const page = await api("GET /admin/api/connections/{id}/state", { id, after, limit });
        ({ revision } = page);
        return page;
      },
      entries: ({ entries }) => entries,
      topics: ["catalog"],
      limit: 10,
      pagerLabels: ["Previous", "Next"],
      render: entryItem,
    });
    onPress(find("#refresh-state"), () => list.refresh());
    if (!permissions.has("connections:write")) return;
    const text = ["The connector starts again without what it has stored, such as its place in the platform's history. It may then miss messages, or receive old ones. Those that are still stored are dropped as repeats."];
    onPress(find("#reset-state"), () => {
      // The list follows the catalog, so it could name another connection by the time that the operator confirms.
      const shown = revision;
      return confirmThen({ title: `Reset the state of ${id}?`, text, verb: "Reset", danger: true }, async () => {
        await api("DELETE /admin/api/connections/{id}/state", { id, revision: shown });
        toast("The state is reset, and the connection restarts.");
      });
    });
  }, { once: true });
}
