// The box in which an operator writes to a conversation.

import { api, Fault, url } from "../api.js";
import { el, fill, find, parameter, permissions, setTitle, subject } from "../dom.js";
import { confirmThen, onSubmit, submitOnEnter } from "../forms.js";
import { reconciler, showList } from "../list.js";
import { follow } from "../live.js";
import { bubble, fileLabel, outgoing } from "../outgoing.js";
import { badge, button, onPress, start, time } from "../widgets.js";
import { pausedNotice } from "../agent/sessions.js";
import { readCatalog } from "../connection/catalog.js";

/** @typedef {{message_id: string, thread_id?: string}} Original */

/**
 * Sets up the form #reply.
 * @param {string} connection
 * @param {string} conversation
 * @param {() => Promise<void>} queued is called once a message is in the outbox
 * @returns {{answer: (original: Original, sender: string) => void}} to aim the next message at one that was received
 */
function composer(connection, conversation, queued) {
  /** @type {HTMLFormElement} */
  const form = find("#reply");
  /** @type {HTMLTextAreaElement} */
  const text = find("#text");
  /** @type {HTMLInputElement} */
  const picker = find("#files");
  const answering = find("#answering");
  /** @type {Original | undefined} */
  let original;
  // Sending the same message again after a lost answer reuses its key and its files, so it arrives once.
  let attempt = { body: "", key: "" };
  /** @type {WeakMap<File, string>} */
  const stored = new WeakMap();

  /** @param {Original} [message] */
  function aim(message) {
    original = message;
    answering.hidden = !message;
    text.focus();
  }

  /** @param {File} file */
  async function store(file) {
    try {
      if (!stored.has(file)) stored.set(file, (await api("POST", url`/api/v1/files?name=${file.name}`, file)).id);
      return stored.get(file);
    } catch (error) {
      throw error instanceof Fault ? new Fault({ field: "files", message: `could not attach ${file.name}: ${error.message}` }) : error;
    }
  }

  onSubmit(form, async () => {
    const typed = text.value;
    const message = { conversation_id: conversation, text: typed, reply_to: original?.message_id, thread_id: original?.thread_id };
    const files = await Promise.all([...picker.files ?? []].map(store));
    const body = JSON.stringify([message, files]);
    if (body !== attempt.body) attempt = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    await api("POST", url`/api/v1/connections/${connection}/messages`, { ...message, files }, { "Idempotency-Key": attempt.key });
    attempt = { body: "", key: "" };
    // The next message may have been begun meanwhile.
    if (text.value.startsWith(typed)) text.value = text.value.slice(typed.length);
    picker.value = "";
    aim();
    queued();
  });

  submitOnEnter(text);
  find("button", answering).addEventListener("click", () => aim());

  start(async () => {
    const { plugins, connections } = await readCatalog();
    const plugin = connections.find(({ id }) => id === connection)?.plugin;
    find("#attach").hidden = !plugins.find(({ id }) => id === plugin)?.channel?.files;
  });

  return {
    answer(message, sender) {
      fill(find("span", answering), "Replying to ", el("bdi", {}, sender), message.thread_id && ` in thread ${message.thread_id}`);
      aim(message);
    },
  };
}

/** @import {Attachment, Outgoing} from "../outgoing.js" */

/**
 * @typedef {{
 *   id: string, message_id: string, thread_id?: string, conversation_name?: string, text: string, received_at: string,
 *   sender_id: string, sender_name?: string, sender_username?: string, sender_verified: boolean, attachments?: Attachment[],
 * }} Incoming
 * @typedef {{in: Incoming, out?: undefined} | {in?: undefined, out: Outgoing}} Turn
 */

const connection = subject();
const conversation = parameter("id");
const path = url`/api/v1/connections/${connection}/history?conversation_id=${conversation}`;
const transcript = find(".transcript");
const box = permissions.has("messages:write") && composer(connection, conversation, async () => {
  await list.rewind();
  transcript.scrollTop = transcript.scrollHeight;
});

/** @param {Incoming} message */
function incoming(message) {
  const sender = message.sender_name || message.sender_username || message.sender_id;
  return el("article", { className: "message" },
    el("header", {},
      el("strong", { title: `ID ${message.sender_id}` }, el("bdi", {}, sender)),
      !message.sender_verified && badge("Unverified"),
      time(message.received_at),
      message.thread_id && el("small", {}, `Thread ${message.thread_id}`),
      box && button("Reply", () => box.answer(message, sender)),
      el("a", { href: url`/trace/${message.id}` }, "Trace")),
    bubble(message),
    ...(message.attachments ?? []).map((file, index) =>
      el("a", { className: "attachment", href: url`/api/v1/messages/${message.id}/attachments/${String(index)}`, target: "_blank" }, fileLabel(file))));
}

setTitle(conversation || "Conversation");
fill(Object.assign(find("#connection"), { href: url`/connections/${connection}` }), connection);

// New messages keep the end in view, unless the operator has scrolled up to read.
let atEnd = true;
const list = showList(find("#history"), {
  path,
  key: "history",
  topics: ["inbox", "outbox"],
  search: "Search this conversation",
  render: (/** @type {Turn} */ turn) => (turn.in ? incoming(turn.in) : outgoing(turn.out)),
  arrange(turns) {
    atEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
    return turns.toReversed();
  },
  shown(turns) {
    const name = turns.findLast((turn) => turn.in?.conversation_name)?.in?.conversation_name;
    if (name) setTitle(name);
    if (atEnd) transcript.scrollTop = transcript.scrollHeight;
  },
});

const showPaused = reconciler(find("#paused"), pausedNotice);
follow(["sessions", "chats"], async () => {
  // The list of messages says when the host cannot be reached.
  const reply = await api("GET", url`/api/v1/sessions?q=${`${connection} ${conversation}`}`).catch(() => undefined);
  /** @type {import("../agent/types.js").Session | undefined} */
  const session = reply?.sessions.find((/** @type {any} */ found) => found.connection === connection && found.conversation_id === conversation);
  const chat = session ? url`chat=${session.chat_id}` : url`connection=${connection}&conversation=${conversation}`;
  Object.assign(find("#controls"), { href: `/controls?${chat}`, hidden: !session && !permissions.has("sessions:write") });
  Object.assign(find("#agent"), { href: url`/chat?session=${session?.id ?? ""}`, hidden: !session });
  showPaused(session?.paused ? [{ chat_id: session.chat_id, flag: session.flag }] : []);
});

function erase() {
  const gone = ["every message, received, sent or still queued, and their files", "the agent's transcripts and this conversation's controls", "its default workspace, with the files in it"];
  const text = ["This erases for good:", el("ul", {}, ...gone.map((item) => el("li", {}, item))), "Copies on the platform and in backups stay, and so does the audit log."];
  return confirmThen({ title: "Erase this conversation?", text, verb: "Erase", danger: true }, async () => {
    await api("DELETE", path);
    location.assign("/conversations");
  });
}

if (permissions.has("messages:write") && permissions.has("sessions:write")) onPress(find("#erase"), erase);
