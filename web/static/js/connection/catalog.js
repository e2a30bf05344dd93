// Reading the catalog of connections.

import { api, pagesOf } from "../api.js";
import { el } from "../dom.js";
import { badge } from "../widgets.js";

/** @import {Connection, Plugin} from "./types.js" */

/** @returns {Promise<Plugin[]>} */
export async function readPlugins() {
  return (await api("GET", "/admin/api/connections?limit=1")).plugins;
}

/**
 * Reads every connection. The revision is the first page's, so a save that names it fails if any page was outdated.
 * @returns {Promise<{revision: string, plugins: Plugin[], connections: Connection[]}>}
 */
export async function readCatalog() {
  const pages = await Array.fromAsync(pagesOf("/admin/api/connections"));
  return { ...pages[0], connections: pages.flatMap((page) => page.connections) };
}

// How a connection's status is shown.

/** @type {Record<import("./types.js").Status, [string, import("../widgets.js").Tone]>} */
const looks = {
  starting: ["Starting", "warning"],
  running: ["Running", "good"],
  error: ["Error", "bad"],
  disabled: ["Disabled", ""],
};

/** @param {import("./types.js").Status} status */
export function statusBadge(status) {
  return badge(...looks[status]);
}

// What a connector may do, in the host's plain words.

/** @param {string[]} sentences */
export function bullets(sentences) {
  return el("ul", {}, ...sentences.map((sentence) => el("li", {}, sentence)));
}

/** @param {import("./types.js").Capabilities} capabilities */
export function describe({ network, secrets, inbound, features }) {
  const parts = Object.entries({ "Where it connects": network, "Where secrets go": secrets, "What it accepts": inbound, "What it does": features });
  return el("dl", { className: "facts" }, ...parts
    .filter(([, sentences]) => sentences.length > 0)
    .flatMap(([title, sentences]) => [el("dt", {}, title), el("dd", {}, bullets(sentences))]));
}
