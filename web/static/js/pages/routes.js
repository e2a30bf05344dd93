import { api, url } from "../api.js";
import { el, find, permissions } from "../dom.js";
import { row, showList } from "../list.js";
import { onPress } from "../widgets.js";
import { createRoute, routeState } from "../setup/records.js";

/** @param {API.Route} route */
function render(route) {
  return row(
    el("div", {}, el("a", { href: url`/routes/${route.route_key}` }, route.name), el("small", {}, route.route_key)),
    routeState(route),
    route.permission === "read" ? "Read-only" : "Read and write",
    route.tool_sources.map((source) => source.provider).join(", ") || "None",
    el("span", { className: "clamped" }, route.audience.join(", ") || "Every role"));
}

showList(find("#routes"), {
  read: (query) => api("GET /admin/api/routes", query),
  entries: ({ routes }) => routes,
  topics: ["setup"],
  search: "Search by name or key",
  pagerLabels: ["Previous", "Next"],
  render,
});

if (permissions.has("routes:write")) {
  onPress(find("#new-route"), async () => {
    const created = await createRoute();
    if (created) location.assign(url`/routes/${created.route_key}`);
  });
}
