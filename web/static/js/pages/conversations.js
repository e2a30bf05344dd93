import { api } from "../api.js";
import { el, find, parameter, permissions } from "../dom.js";
import { row, showList } from "../list.js";
import { formerBadge } from "../messages.js";
import { kinds, onWaiting } from "../waiting.js";
import { badge, loadPage, time } from "../widgets.js";
import { conversationPath } from "../agent/sessions.js";
import { readCatalog } from "../connection/catalog.js";

/** @param {API.Reply<"GET /api/v1/conversations">["conversations"][number]} chat */
function render(chat) {
  const link = el("a", { href: conversationPath(chat) }, el("bdi", {}, chat.conversation_name));
  const badges = kinds.filter(({ key }) => chat.waiting[key] > 0)
    .map(({ key, one, title, tone }) => badge(chat.waiting[key] === 1 ? one : `${title}: ${chat.waiting[key].toLocaleString()}`, tone));
  if (chat.paused) badges.push(badge("Paused", "warning"));
  const undelivered = !["", "sent", "queued"].includes(chat.last_status ?? "");
  return row(
    el("div", {}, link, chat.private && el("small", {}, "Private chat"), badges.length > 0 && el("div", {}, ...badges.flatMap((mark) => [mark, " "]))),
    el("div", {}, chat.connection, " ", formerBadge(chat)),
    el("div", {},
      chat.last_text && el("span", { className: "clamped", dir: "auto" }, chat.last_text),
      undelivered && badge(chat.last_status === "unknown" ? "May not have arrived" : "Not sent")),
    chat.last_id !== "0" && time(chat.last_at));
}

/** @type {HTMLSelectElement} */
const filter = find("#connection");
const chosen = parameter("connection");
if (chosen) filter.append(el("option", { value: chosen, selected: true }, chosen));

/** @type {HTMLSelectElement} */
const waiting = find("#show");
waiting.append(...kinds.filter(({ needs }) => permissions.has(needs)).map(({ key, title }) => el("option", { value: key }, title)));
for (const option of waiting.options) option.selected = option.value === parameter("waiting");

const list = showList(find("#conversations"), {
  read: (query) => api("GET /api/v1/conversations", { ...query, connection: filter.value, waiting: waiting.value }),
  entries: ({ conversations }) => conversations,
  topics: ["inbox", "outbox", "catalog", "chats", "runs", "approvals"],
  search: "Search conversations",
  render,
  onShow() {
    find("#none-yet").hidden = waiting.value !== "";
    find("#none-waits").hidden = waiting.value === "";
  },
});
onWaiting(list.refresh);

for (const select of [filter, waiting]) {
  select.addEventListener("change", () => {
    const query = new URLSearchParams(Object.entries({ connection: filter.value, waiting: waiting.value }).filter(([, value]) => value));
    history.replaceState(null, "", query.size > 0 ? `?${query}` : location.pathname);
    list.rewind();
  });
}

loadPage(async () => {
  const { connections } = await readCatalog();
  filter.append(...connections.filter(({ id }) => id !== chosen).map(({ id }) => el("option", { value: id }, id)));
});
