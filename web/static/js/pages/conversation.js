// The page of one conversation: its history, what the agent is doing there, and the reply box.

import { api, Fault, url } from "../api.js";
import { el, fill, find, lastPathSegment, parameter, permissions, setTitle } from "../dom.js";
import { confirmThen } from "../forms.js";
import { showList } from "../list.js";
import { follow } from "../live.js";
import { outgoingMessage, senderName } from "../messages.js";
import { leave } from "../unsaved.js";
import { onWaiting } from "../waiting.js";
import { badge, button, errorNotice, onPress, sentence, time } from "../widgets.js";
import { activity } from "../conversation/activity.js";
import { composer } from "../conversation/composer.js";
import { receivedContent } from "../conversation/received.js";

/** @typedef {API.Reply<"GET /api/v1/connections/{id}/history">} History */

const connection = lastPathSegment();
const conversation = parameter("id");
const transcript = find(".transcript");

/** @type {History | undefined} */
let page;
/** @type {API.Reply<"GET /api/v1/connections/{id}/conversation"> | undefined} */
let state;

// The connection's id can be given to another while this page is open. Its pinned name, from the first read, cannot.
function pinnedName() {
  if (!page?.connection_ref) throw new Fault({ message: "this conversation has not loaded, or its connection does not exist; reload the page" });
  return page.connection_ref;
}

/** @param {{limit?: string, after?: string, q?: string}} query */
async function readHistory(query) {
  page = await api("GET /api/v1/connections/{id}/history", { ...query, id: page?.connection_ref || connection, conversation_id: conversation });
  if (!state) await refreshState();
  showPlace();
  return page;
}

/** @type {Record<string, string>} */
const causes = {
  deleted: "It was deleted.",
  connector: "It was given another connector.",
  account: "It was given another platform account, such as another bot's token.",
  system: "It was given the secret or address of another system.",
};

function showPlace() {
  if (!page) return;
  const { connection_ref: pinned, former_connection: former, former_cause: cause = "" } = page;
  const [id] = connection.split("~");
  setTitle(page.conversation_name || "Conversation");
  fill(find("#connection"), former || !pinned ? pinned || id : el("a", { href: url`/connections/${id}` }, id));
  find("#former").hidden = !former;
  find("#unknown").hidden = pinned !== "";
  fill(find("#cause"), causes[cause]);
  find("#erase").hidden = !pinned || !permissions.has("messages:write") || !permissions.has("sessions:write");
  // A reload must not show the conversation of the connection that has the id by then.
  if (former) history.replaceState(null, "", url`/conversations/${pinned}?id=${conversation}`);
  if (!state) return;
  find("#disabled").hidden = former || state.enabled;
  // The history and the state are read apart, so either may be the first to know that the connection has gone.
  const open = !former && !state.send_refusal;
  Object.assign(find("#refusal"), { hidden: open || former || !state.enabled, textContent: sentence(state.send_refusal) });
  transcript.classList.toggle("closed", !open);
  showActivity(state, former);
  if (box) box.update(page, state, open);
}

const refreshState = follow(["chats", "sessions", "runs", "approvals", "outbox", "calls", "catalog", "connectors"], async () => {
  if (!page?.connection_ref) return;
  try {
    state = await api("GET /api/v1/connections/{id}/conversation", { id: pinnedName(), conversation_id: conversation });
    fill(find("#failure"));
    showPlace();
  } catch (error) {
    fill(find("#failure"), errorNotice(error));
  }
});

const showActivity = activity({ connection: pinnedName, conversation, refresh: refreshState });
const box = permissions.has("messages:write") && composer({
  connection: pinnedName,
  conversation,
  async onQueued() {
    await list.rewind();
    transcript.scrollTop = transcript.scrollHeight;
  },
});

/** @type {Record<string, import("../widgets.js").Look>} */
const endings = { cancelled: ["Turn stopped", "warning"], failed: ["Turn failed", "bad"], interrupted: ["Turn interrupted", "warning"] };

/**
 * @param {API.Message} message
 * @param {History["history"][number]} item
 * @param {History["ended_turns"][number]} [ended] its turn, if that gave no answer
 */
function incoming(message, item, ended) {
  const content = el("div", { className: "received" }, ...receivedContent(message, item));
  // The sender may not have meant any Markdown, as in 2*3*4.
  const asTyped = button("As typed", () => {
    const typed = asTyped.ariaPressed !== "true";
    asTyped.ariaPressed = String(typed);
    fill(content, ...receivedContent(message, typed ? { missing_files: item.missing_files } : item));
  }, "small");
  asTyped.ariaPressed = "false";
  const hasMarkdown = [item.formatted, ...item.formatted_quotes ?? []].some((spans) => spans?.length);
  return el("article", { className: "message" },
    el("header", {},
      el("strong", { title: `ID ${message.sender_id}` }, el("bdi", {}, senderName(message))),
      !message.sender_verified && badge("Unverified"),
      time(message.received_at),
      message.thread_id && el("small", {}, `Thread ${message.thread_id}`),
      message.album && el("small", {}, "Part of an album"),
      hasMarkdown && asTyped,
      box && button("Reply", () => box.replyTo(message), "small reply"),
      el("a", { href: url`/trace/${message.id}` }, "Trace")),
    content,
    ended && el("p", { className: "hint" }, badge(...endings[ended.status]), " ", ended.error && sentence(ended.error)));
}

// Scroll to the end as messages are added, unless the operator has scrolled up to read.
let atEnd = true;
const list = showList(find("#history"), {
  read: readHistory,
  entries({ history, ended_turns: turns }) {
    atEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
    return history.toReversed().map((item) => ({ ...item, ended: turns.find(({ message }) => message === item.id) }));
  },
  topics: ["inbox", "outbox", "runs", "catalog", "status"],
  search: "Search this conversation",
  // Each entry has either "in" or "out".
  render: (entry) => (entry.in ? incoming(entry.in, entry, entry.ended) : outgoingMessage(/** @type {API.OutboxEntry} */ (entry.out), entry.missing_files)),
  onShow() {
    if (atEnd) transcript.scrollTop = transcript.scrollHeight;
  },
});

// Some things start or stop waiting with time alone.
onWaiting(() => state && Promise.all([refreshState(), list.refresh()]));

function erase() {
  const gone = ["every message, received, sent or still queued, and their files", "the agent's transcripts and this conversation's controls", "its default workspace, with the files in it"];
  const text = ["This permanently erases:", el("ul", {}, ...gone.map((item) => el("li", {}, item))), "The audit log, and copies on the platform and in backups, are kept."];
  return confirmThen({ title: "Erase this conversation?", text, verb: "Erase", danger: true }, async () => {
    await api("DELETE /api/v1/connections/{id}/history", { id: pinnedName(), conversation_id: conversation });
    leave("/conversations");
  });
}

onPress(find("#erase"), erase);
