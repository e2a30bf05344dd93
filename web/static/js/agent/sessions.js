// The list of sessions, and the name, link and paused notice of a chat.

import { api, url } from "../api.js";
import { el, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { showList } from "../list.js";
import { badge, button, time } from "../widgets.js";

/** @param {Pick<API.Chat, "connection" | "conversation_id" | "operator"> & {conversation_name?: string}} owner */
export function ownerName({ connection, conversation_id: id, conversation_name: name, operator }) {
  return connection ? `${name || id} on ${connection}` : `Web chat of ${operator}`;
}

/** @param {Pick<API.Chat, "connection" | "conversation_id">} place */
export function conversationPath({ connection, conversation_id: conversation }) {
  return url`/conversations/${connection}?id=${conversation}`;
}

/**
 * @param {string} id a chat's
 * @param {boolean} paused
 */
export async function setPaused(id, paused) {
  const { revision } = await api("GET /api/v1/chats/{id}", { id });
  await api("PUT /api/v1/chats/{id}", { id, body: { revision, paused } });
}

/**
 * Asks first if that would leave a message unanswered.
 * @param {string} id a chat's
 */
async function resume(id) {
  const { connection, conversation_id: conversation } = await api("GET /api/v1/chats/{id}", { id });
  const state = connection && await api("GET /api/v1/connections/{id}/conversation", { id: connection, conversation_id: conversation });
  if (!state || state.waiting.unanswered === 0) return setPaused(id, false);
  const text = ["The latest message here has no reply. The agent answers only messages that come after you resume, and this conversation stops showing as waiting. ",
    "To answer it, reply first."];
  await confirmThen({ title: "Resume, and leave it unanswered?", text, verb: "Resume" }, () => setPaused(id, false));
}

/** @param {Pick<API.Chat, "chat_id" | "flag">} chat one that is paused */
export function pausedNotice({ chat_id: chat, flag }) {
  return el("div", { className: "notice warning actions" },
    el("span", {}, flag ? "The agent asked for a person, and is paused here: " : "The agent is paused here, so only people answer.", el("bdi", {}, flag)),
    permissions.has("sessions:write") && button("Resume", () => resume(chat), "small apart"));
}

/** @param {API.Session} session */
function link(session) {
  return el("a", { href: url`/chat?session=${session.id}` },
    el("bdi", { className: "title" }, session.title || "New chat"),
    el("small", {}, el("bdi", {}, ownerName(session)), session.thread_id && " · thread"),
    el("small", { className: "actions" },
      time(session.active_at),
      session.running && badge("Working", "good"),
      session.held && badge("Held", "bad"),
      session.paused && (session.flag ? badge("Needs a person", "bad") : badge("Paused", "warning"))));
}

/**
 * Puts each connection's sessions under its main session. The most recently active group comes first.
 * @param {API.Session[]} sessions
 */
function grouped(sessions) {
  return [...Map.groupBy(sessions, (session) => session.main_session_id || session.id)].flatMap(([main, group]) => {
    const root = group.find(({ id }) => id === main);
    const members = group.filter((session) => session !== root);
    // The main session may be another operator's, or on another page of the list.
    const heading = root ? "" : [...new Set(members.map(({ connection }) => connection))].join(", ");
    return [...(root ? [root] : []), ...members].map((session, index) => ({ session, nested: session !== root, heading: index === 0 ? heading : "" }));
  });
}

/**
 * @param {HTMLElement} section
 * @param {() => void} onShow
 */
export function showSessions(section, onShow) {
  showList(section, {
    read: (query) => api("GET /api/v1/sessions", query),
    entries: ({ sessions }) => grouped(sessions),
    topics: ["sessions", "runs", "chats", "catalog"],
    search: "Search by conversation",
    render: ({ session, nested, heading }) => el("li", { className: nested ? "nested" : "" }, heading && el("h3", {}, heading), link(session)),
    onShow,
  });
}
