// What a received message holds: its quotes, text and files, and what its connector left out.

import { url } from "../api.js";
import { el } from "../dom.js";
import { bubble, fileLinks } from "../messages.js";

/** @typedef {API.Reply<"GET /api/v1/connections/{id}/history">["history"][number]} HistoryItem */

/**
 * Sets someone else's words apart from the sender's.
 * @param {string} label
 * @param {string | undefined} author
 * @param {import("../dom.js").Child[]} content
 */
function enclosure(label, author, ...content) {
  return el("figure", { className: "quoted" }, el("figcaption", {}, label, author && " ", author && el("bdi", {}, author)), ...content);
}

/** @param {NonNullable<API.Message["quotes"]>[number]} quote */
function labelOf({ forwarded, sender_name: author }) {
  if (forwarded) return author ? "Forwarded from" : "Forwarded";
  return author ? "In reply to" : "In reply to a message";
}

/**
 * @param {API.Message} message
 * @param {Pick<HistoryItem, "formatted" | "formatted_quotes" | "missing_files">} [shown] without its spans, a text shows as it was typed
 */
export function receivedContent(message, { formatted, formatted_quotes: formattedQuotes, missing_files: missing } = {}) {
  const { text, quotes = [], attachments = [], omitted = [], forwarded_from: author } = message;
  const links = fileLinks(attachments, url`/api/v1/messages/${message.id}/attachments/`, missing);
  const quotedFiles = links.filter((_, i) => attachments[i].quoted);
  const quoted = quotes.map((quote, i) => enclosure(labelOf(quote), quote.sender_name, bubble({ text: quote.text ?? "", formatted: formattedQuotes?.[i] }, true)));
  // A file does not say which of several quotes it belongs to.
  if (quoted.length === 1) quoted[0].append(...quotedFiles);
  else if (quotedFiles.length > 0) quoted.push(enclosure("Files of the quoted messages", "", ...quotedFiles));
  const own = [bubble({ text, formatted }, true), ...links.filter((_, i) => !attachments[i].quoted)];
  return [
    ...quoted,
    ...(author ? [enclosure("Forwarded from", author, ...own)] : own),
    ...omitted.map((what) => el("p", { className: "hint omitted" }, "Left out: ", el("bdi", {}, what))),
  ];
}
