// Reading the catalog of connections, and showing a connection's status and a connector's capabilities.

import { api, pagesOf } from "../api.js";
import { el } from "../dom.js";
import { badge } from "../widgets.js";

export async function readPlugins() {
  return (await api("GET /admin/api/connections", { limit: "1" })).plugins;
}

/** Reads every connection. The revision is the first page's, so a save that names it fails if any page was outdated. */
export async function readCatalog() {
  const pages = await Array.fromAsync(pagesOf((query) => api("GET /admin/api/connections", query)));
  return { ...pages[0], connections: pages.flatMap((page) => page.connections) };
}

/** @type {Record<string, import("../widgets.js").Look>} */
const looks = {
  starting: ["Starting", "warning"],
  running: ["Running", "good"],
  error: ["Error", "bad"],
  disabled: ["Disabled", ""],
};

/** @param {string} status */
export function statusBadge(status) {
  return badge(...looks[status]);
}

/** @param {string[]} sentences */
export function bullets(sentences) {
  return el("ul", {}, ...sentences.map((sentence) => el("li", {}, sentence)));
}

/** @param {API.Plugin["capabilities"]} capabilities */
export function describeCapabilities({ network, secrets, inbound, features }) {
  const parts = Object.entries({ "Where it connects": network, "Where secrets go": secrets, "What it accepts": inbound, "What it does": features });
  return el("dl", { className: "facts" }, ...parts
    .filter(([, sentences]) => sentences.length > 0)
    .flatMap(([title, sentences]) => [el("dt", {}, title), el("dd", {}, bullets(sentences))]));
}
