import { api, url } from "../api.js";
import { el, find, parameter } from "../dom.js";
import { row, showList } from "../list.js";
import { formerBadge } from "../messages.js";
import { loadPage, time } from "../widgets.js";
import { conversationPath } from "../agent/sessions.js";
import { readCatalog } from "../connection/catalog.js";

/** @param {API.Reply<"GET /api/v1/conversations">["conversations"][number]} chat */
function render(chat) {
  const link = el("a", { href: conversationPath(chat) }, chat.name || chat.conversation_id);
  return row(
    el("div", {}, link, chat.private && el("small", {}, "Private chat")),
    el("div", {}, chat.connection, " ", formerBadge(chat)),
    chat.last_text && el("span", { className: "clamped", dir: "auto" }, chat.last_text),
    time(chat.last_at));
}

/** @type {HTMLSelectElement} */
const filter = find("#connection");
const chosen = parameter("connection");
if (chosen) filter.append(el("option", { value: chosen, selected: true }, chosen));

const list = showList(find("#conversations"), {
  read: (query) => api("GET /api/v1/conversations", { ...query, connection: filter.value }),
  entries: ({ conversations }) => conversations,
  topics: ["inbox", "outbox", "catalog"],
  search: "Search conversations",
  render,
});

filter.addEventListener("change", () => {
  history.replaceState(null, "", filter.value ? url`?connection=${filter.value}` : location.pathname);
  list.rewind();
});

loadPage(async () => {
  const { connections } = await readCatalog();
  filter.append(...connections.filter(({ id }) => id !== chosen).map(({ id }) => el("option", { value: id }, id)));
});
