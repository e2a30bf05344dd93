// Rendering a message in the outbox, and the parts that it shares with a received message.

import { url } from "./api.js";
import { el } from "./dom.js";
import { downloadName } from "./download.js";
import { badge, sentence, time } from "./widgets.js";

/** @type {Record<string, import("./widgets.js").Look>} */
const statuses = {
  queued: ["Queued", "warning"], sent: ["Sent", "good"], failed: ["Failed", "bad"], unknown: ["May not have arrived", "warning"], cancelled: ["Cancelled", ""],
};

/** @param {API.OutboxEntry} entry */
export function sendBadge({ status, stuck }) {
  return stuck ? badge("Stuck", "bad") : badge(...statuses[status]);
}

/** @type {Record<string, string>} */
const formerCauses = { deleted: "Deleted", connector: "Given another connector", account: "Given another account", system: "Given another system" };

/**
 * Marks what belongs to a connection that is gone.
 * @param {{former_connection: boolean, former_cause?: string}} item
 */
export function formerBadge({ former_connection: former, former_cause: cause = "" }) {
  return former && el("div", {}, badge("Former connection", "warning"), formerCauses[cause] && el("small", {}, formerCauses[cause]));
}

/** @param {{name?: string, size?: number}} file */
export function fileLabel({ name, size }) {
  return (name ? downloadName(name) : "File") + (size ? ` (${Math.ceil(size / 1024).toLocaleString()} KiB)` : "");
}

// These types hold no script. The content policy lets a picture load only from this host.
const pictureTypes = /^image\/(png|jpeg|gif|webp)$/;
const maxPicture = 10 * 1024 * 1024;

/** @typedef {{name?: string, media_type?: string, size?: number}} Attached */

/**
 * @param {Attached} file
 * @param {string} href
 */
function picture({ name = "", media_type: type = "", size = 0 }, href) {
  if (!pictureTypes.test(type) || size > maxPicture) return false;
  // A received file is fetched from its platform when it is first asked for, so only those in view are.
  const image = el("img", { className: "picture", loading: "lazy", alt: `Picture: ${downloadName(name)}`, src: href });
  image.addEventListener("error", () => image.remove());
  return image;
}

/**
 * Returns a link for each file, which a picture stands above.
 * @param {Attached[] | undefined} files
 * @param {string} path to which a file's index is added
 * @param {number[]} [missing] the indexes of those that cannot be downloaded
 */
export function fileLinks(files = [], path, missing = []) {
  return files.map((file, index) => (missing.includes(index)
    ? el("span", { className: "attachment muted" }, el("bdi", {}, fileLabel(file)), " · not on this host")
    : el("div", { className: "attached" },
      picture(file, path + index),
      el("a", { className: "attachment", href: path + index, download: downloadName(file.name ?? "") }, el("bdi", {}, fileLabel(file))))));
}

/** @param {API.Message} message */
export function senderName({ sender_name: name, sender_username: username, sender_id: id }) {
  return name || username || id;
}

/**
 * Returns the start of a text, on one line.
 * @param {string} text
 * @param {number} length in characters
 */
export function excerpt(text, length) {
  const characters = [...text.replace(/\s+/g, " ").trim()];
  return characters.slice(0, length).join("") + (characters.length > length ? "…" : "");
}

/** @typedef {Pick<API.OutboxEntry, "text" | "formatted">} Text */

/** @typedef {NonNullable<Text["formatted"]>[number]} Span */

/**
 * Returns the host that a link leads to, unless its label is its address. A sender may label a link with another address.
 * @param {Span} span
 */
function destination({ text, url: href = "" }) {
  return text !== href && URL.canParse(href) && el("small", { className: "destination" }, ` (${new URL(href).host})`);
}

/** @param {Span} span */
function styled({ text, url: href, code: mono, bold, italic, strike }) {
  const className = Object.entries({ mono, bold, italic, strike }).filter(([, on]) => on).map(([style]) => style).join(" ");
  return href ? el("a", { className, href, title: href, target: "_blank", rel: "noreferrer" }, text) : el("span", { className }, text);
}

/** @type {["quote" | "code_block", "blockquote" | "pre"][]} */
const blockTags = [["quote", "blockquote"], ["code_block", "pre"]];

/**
 * Puts each run of quoted spans into a block, and each run of code within or between those.
 * @param {Span[]} spans
 * @param {boolean} received
 * @returns {(HTMLElement | false)[]}
 */
function blocks(spans, received, level = 0) {
  if (level === blockTags.length) return spans.flatMap((span, i) => [styled(span), received && span.url !== spans[i + 1]?.url && destination(span)]);
  const [style, tag] = blockTags[level];
  /** @type {Span[][]} */
  const runs = [];
  for (const [i, span] of spans.entries()) {
    if (i === 0 || span[style] !== spans[i - 1][style]) runs.push([]);
    runs[runs.length - 1].push({ ...span });
  }
  return runs.flatMap((run, i) => {
    if (run[0][style]) return el(tag, {}, ...blocks(run, received, level + 1));
    // A block has its own margins, in place of the line feeds around it.
    const last = run[run.length - 1];
    if (i > 0) run[0].text = run[0].text.replace(/^\n{1,2}/, "");
    if (i < runs.length - 1) last.text = last.text.replace(/\n{1,2}$/, "");
    return blocks(run, received, level + 1);
  });
}

/**
 * Shows a text with its Markdown read, as a chat shows a sent one.
 * @param {Text} message
 * @param {boolean} [received] adds to each link where it leads
 */
export function bubble({ text, formatted }, received = false) {
  return text && el("div", { className: "bubble", dir: "auto" }, ...(formatted?.length ? blocks(formatted, received) : [text]));
}

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

/**
 * Says why an entry has not arrived, and what happens next.
 * @param {API.OutboxEntry} entry
 */
function explanation({ status, reason, stuck, cancelling, next_try_at: next, can_try_now: waits, needs_attention: open }) {
  if (status === "sent") return false;
  const why = reason ? `${sentence(reason)} ` : "";
  if (cancelling) return el("p", { className: "hint" }, "It is cancelled, unless the attempt under way arrives.");
  const nextTry = next && waits && el("span", {}, "Next try at ", el("time", { dateTime: next }, clock.format(new Date(next))), ".");
  return (why || nextTry) && el("p", { className: stuck || (open && status === "failed") ? "error" : "hint" }, why, nextTry);
}

/**
 * @param {API.OutboxEntry} entry
 * @param {number[]} [missingFiles]
 */
export function outgoingMessage(entry, missingFiles) {
  // Such an entry was discarded, or an earlier version retried it as a new one.
  const settled = entry.status === "failed" && !entry.needs_attention;
  return el("article", { className: "message outgoing" },
    el("header", {},
      el("strong", {}, entry.author),
      entry.action && badge(entry.action),
      time(entry.created_at),
      entry.thread_id && el("small", {}, `Thread ${entry.thread_id}`),
      settled ? badge("Not sent") : sendBadge(entry)),
    bubble(entry),
    ...fileLinks(entry.files, url`/api/v1/outbox/${entry.id}/files/`, missingFiles),
    explanation(entry));
}
