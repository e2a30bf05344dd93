// The page of one conversation: its history, and the form in which an operator replies.

import { api, Fault, url } from "../api.js";
import { el, fill, find, lastPathSegment, parameter, permissions, setTitle } from "../dom.js";
import { confirmThen, onSubmit, submitOnEnter } from "../forms.js";
import { reconciler, showList } from "../list.js";
import { follow } from "../live.js";
import { bubble, fileLabel, outgoingMessage } from "../messages.js";
import { badge, button, loadPage, onPress, time } from "../widgets.js";
import { pausedNotice } from "../agent/sessions.js";
import { readCatalog } from "../connection/catalog.js";

const connection = lastPathSegment();
const conversation = parameter("id");

// The connection's id can be given to another while this page is open. Its pinned name, from the first read, cannot.
let pinned = "";

function pinnedName() {
  if (!pinned) throw new Fault({ message: "this conversation has not loaded, or its connection does not exist; reload the page" });
  return pinned;
}

/** @param {{limit?: string, after?: string, q?: string}} query */
async function readHistory(query) {
  const reply = await api("GET /api/v1/connections/{id}/history", { ...query, id: pinned || connection, conversation_id: conversation });
  pinned = reply.connection_ref;
  showConnection(reply.former_connection, reply.former_cause);
  return reply;
}

/** @type {Record<string, string>} */
const causes = {
  deleted: "It was deleted.",
  connector: "It was given another connector.",
  account: "It was given another platform account, such as another bot's token.",
  system: "It was given the secret or address of another system.",
};

/**
 * @param {boolean} former
 * @param {string} [cause]
 */
function showConnection(former, cause = "") {
  const [id] = connection.split("~");
  fill(find("#connection"), former ? pinned : el("a", { href: url`/connections/${id}` }, id));
  find("#former").hidden = !former;
  fill(find("#cause"), causes[cause]);
  // A reload must not show the conversation of the connection that has the id by then.
  if (former) history.replaceState(null, "", url`/conversations/${pinned}?id=${conversation}`);
  // What the operator has typed stays, so that they can copy it.
  const text = document.querySelector("#text");
  if (!(text instanceof HTMLTextAreaElement)) return;
  find("#reply").hidden = former && text.value === "";
  text.readOnly = former;
  find("#files").toggleAttribute("disabled", former);
  find("#reply .actions").hidden = former;
}

/**
 * Sets up the reply form.
 * @param {() => Promise<void>} onQueued is called once a message is in the outbox
 * @returns {{replyTo: (message: API.Message, sender: string) => void}} replyTo makes the next message a reply to a received one
 */
function composer(onQueued) {
  /** @type {HTMLFormElement} */
  const form = find("#reply");
  /** @type {HTMLTextAreaElement} */
  const text = find("#text");
  /** @type {HTMLInputElement} */
  const picker = find("#files");
  const answering = find("#answering");
  /** @type {API.Message | undefined} */
  let original;
  // If the reply is lost, a retry of the same message reuses its idempotency key and its files, so it is sent only once.
  let attempt = { body: "", key: "" };
  /** @type {WeakMap<File, string>} */
  const uploaded = new WeakMap();

  /** @param {API.Message} [message] */
  function setOriginal(message) {
    original = message;
    answering.hidden = !message;
    text.focus();
  }

  /** @param {File} file */
  async function upload(file) {
    try {
      const id = uploaded.get(file) ?? (await api("POST /api/v1/files", { name: file.name, body: file })).id;
      uploaded.set(file, id);
      return id;
    } catch (error) {
      throw error instanceof Fault ? new Fault({ field: "files", message: `could not attach ${file.name}: ${error.message}` }) : error;
    }
  }

  onSubmit(form, async () => {
    // Enter submits the form even while its button is hidden.
    if (text.readOnly) return;
    const typed = text.value;
    const message = { conversation_id: conversation, text: typed, reply_to: original?.message_id, thread_id: original?.thread_id };
    const files = await Promise.all([...picker.files ?? []].map(upload));
    const body = JSON.stringify([message, files]);
    if (body !== attempt.body) attempt = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    await api("POST /api/v1/connections/{id}/messages", { id: pinnedName(), body: { ...message, files }, headers: { "Idempotency-Key": attempt.key } });
    attempt = { body: "", key: "" };
    // The operator may have started the next message meanwhile.
    if (text.value.startsWith(typed)) text.value = text.value.slice(typed.length);
    picker.value = "";
    setOriginal();
    onQueued();
  });

  submitOnEnter(text);
  find("button", answering).addEventListener("click", () => setOriginal());

  loadPage(async () => {
    const { plugins, connections } = await readCatalog();
    const plugin = connections.find(({ id }) => id === connection.split("~")[0])?.plugin;
    find("#attach").hidden = !plugins.find(({ id }) => id === plugin)?.channel?.files;
  });

  return {
    replyTo(message, sender) {
      fill(find("span", answering), "Replying to ", el("bdi", {}, sender), message.thread_id && ` in thread ${message.thread_id}`);
      setOriginal(message);
    },
  };
}

const transcript = find(".transcript");
const box = permissions.has("messages:write") && composer(async () => {
  await list.rewind();
  transcript.scrollTop = transcript.scrollHeight;
});

/** @param {API.Message} message */
function incoming(message) {
  const sender = message.sender_name || message.sender_username || message.sender_id;
  return el("article", { className: "message" },
    el("header", {},
      el("strong", { title: `ID ${message.sender_id}` }, el("bdi", {}, sender)),
      !message.sender_verified && badge("Unverified"),
      time(message.received_at),
      message.thread_id && el("small", {}, `Thread ${message.thread_id}`),
      box && !message.former_connection && button("Reply", () => box.replyTo(message, sender)),
      el("a", { href: url`/trace/${message.id}` }, "Trace")),
    bubble(message),
    ...(message.attachments ?? []).map((file, index) =>
      el("a", { className: "attachment", href: url`/api/v1/messages/${message.id}/attachments/${String(index)}`, target: "_blank" }, fileLabel(file))));
}

setTitle(conversation || "Conversation");

// Scroll to the end as messages are added, unless the operator has scrolled up to read.
let atEnd = true;
const list = showList(find("#history"), {
  read: readHistory,
  entries({ history }) {
    atEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
    return history.toReversed();
  },
  topics: ["inbox", "outbox", "catalog"],
  search: "Search this conversation",
  // Each entry has either "in" or "out".
  render: (entry) => (entry.in ? incoming(entry.in) : outgoingMessage(/** @type {API.OutboxEntry} */ (entry.out))),
  onShow(entries) {
    const name = entries.findLast((entry) => entry.in?.conversation_name)?.in?.conversation_name;
    if (name) setTitle(name);
    if (linked !== shownName()) showLinks();
    if (atEnd) transcript.scrollTop = transcript.scrollHeight;
  },
});

const showPaused = reconciler(find("#paused"), pausedNotice);

/** The connection's name as sessions give it. */
function shownName() {
  return find("#former").hidden ? pinned.split("~")[0] : pinned;
}

let linked = "";
const showLinks = follow(["sessions", "chats"], async () => {
  const name = linked = shownName();
  if (!name) return;
  // The list of messages already reports an unreachable host.
  const reply = await api("GET /api/v1/sessions", { q: `${name} ${conversation}` }).catch(() => undefined);
  const session = reply?.sessions.find((found) => found.connection === name && found.conversation_id === conversation);
  const chat = session ? url`chat=${session.chat_id}` : url`connection=${pinned}&conversation=${conversation}`;
  Object.assign(find("#controls"), { href: `/controls?${chat}`, hidden: !session && (name === pinned || !permissions.has("sessions:write")) });
  Object.assign(find("#agent"), { href: url`/chat?session=${session?.id ?? ""}`, hidden: !session });
  showPaused(session?.paused ? [{ chat_id: session.chat_id, flag: session.flag }] : []);
});

function erase() {
  const gone = ["every message, received, sent or still queued, and their files", "the agent's transcripts and this conversation's controls", "its default workspace, with the files in it"];
  const text = ["This permanently erases:", el("ul", {}, ...gone.map((item) => el("li", {}, item))), "The audit log, and copies on the platform and in backups, are kept."];
  return confirmThen({ title: "Erase this conversation?", text, verb: "Erase", danger: true }, async () => {
    await api("DELETE /api/v1/connections/{id}/history", { id: pinnedName(), conversation_id: conversation });
    location.assign("/conversations");
  });
}

if (permissions.has("messages:write") && permissions.has("sessions:write")) onPress(find("#erase"), erase);
