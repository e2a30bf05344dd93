// Rendering what came with a message: quotes, the thread before it, and its files as the agent was shown them.

import { el } from "../dom.js";
import { sentence } from "../widgets.js";

/** @typedef {NonNullable<API.Entry["enclosures"]>[number]} Enclosure */

/** @type {Record<string, string>} */
const labels = { quote: "In reply to", forward: "Forwarded from", earlier: "Earlier in the thread:" };

/**
 * Returns a person's words, with what came before them above and their files below.
 * @param {string} text
 * @param {Enclosure[]} enclosures
 */
export function withEnclosures(text, enclosures) {
  return [...enclosures.filter(({ message }) => !message).map(quoted), text, ...enclosures.filter(({ message }) => message).map(file)];
}

/** @param {Enclosure} enclosure */
function quoted({ kind, from, text, note }) {
  return el("blockquote", { className: "enclosure" },
    from && el("small", {}, labels[kind], " ", el("bdi", {}, from === "you" && kind === "quote" ? "the agent" : from)),
    text && el("div", { dir: "auto" }, text),
    note && el("small", {}, sentence(note)));
}

/** @param {Enclosure} enclosure */
function file({ kind, name, media_type: type, text, note, picture_bytes: picture }) {
  const title = el("bdi", {}, name || type || "A file");
  if (text) return el("details", { className: "enclosure", open: kind === "speech" }, el("summary", {}, kind === "speech" ? "Transcript of " : "", title), el("div", { dir: "auto" }, text));
  return el("div", { className: "enclosure" }, el("small", {}, title, picture ? ": shown to the agent" : note && `: the agent was told “${note}”`));
}
