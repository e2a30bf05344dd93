import { api } from "../api.js";
import { el, fill, find } from "../dom.js";
import { confirmThen, showDialog } from "../forms.js";
import { row, showList } from "../list.js";
import { badge, button, copyable, onPress, time } from "../widgets.js";

/** @typedef {API.Reply<"GET /admin/api/tokens">["tokens"][number]} Token */

const issued = find("#issued");

/** @param {Token} token */
function revoke({ id, name }) {
  const question = { title: `Revoke ${name}?`, text: ["Whatever uses this token loses its access at once."], verb: "Revoke", danger: true };
  return confirmThen(question, async () => {
    await api("DELETE /admin/api/tokens/{id}", { id });
    if (issued.dataset.token === id) issued.hidden = true;
    await list.refresh();
  });
}

/** @param {Token} token */
function expiry({ expires_at: at }) {
  if (!at) return "Never";
  return new Date(at) < new Date() ? badge("Expired", "bad") : time(at);
}

/** @param {Token} token */
function render(token) {
  return row(
    token.name,
    el("div", {}, token.operator, el("small", {}, "Created ", time(token.created_at))),
    el("small", {}, token.permissions.join(", ")),
    expiry(token),
    el("div", { className: "actions" }, button("Revoke", () => revoke(token), "small danger")));
}

const list = showList(find("#tokens"), { read: (query) => api("GET /admin/api/tokens", query), entries: ({ tokens }) => tokens, search: "Search tokens", render });

onPress(find("#new-token"), async () => {
  const created = await showDialog(find("#create"), async ({ name, expires_in_days: days }, form) => {
    const permissions = new FormData(form).getAll("permissions").map(String);
    const token = await api("POST /admin/api/tokens", { body: { name, permissions, expires_in_days: Number(days) } });
    fill(issued,
      el("p", {}, el("strong", {}, `Copy the token for ${token.name} now.`), " It will not be shown again."),
      copyable(token.token),
      el("p", {}, "Send it in the header ", el("code", {}, "Authorization: Bearer <token>"), "."));
    issued.dataset.token = token.id;
    issued.hidden = false;
    await list.rewind();
  });
  if (created) issued.focus();
});
