import { api } from "../api.js";
import { el, fill, find } from "../dom.js";
import { confirmThen, onSubmit } from "../forms.js";
import { row, showList } from "../list.js";
import { warnOnLeaving } from "../unsaved.js";
import { button, copyable, onPress, time, toast } from "../widgets.js";

/** @typedef {API.Reply<"GET /admin/api/links">["links"][number]} Link */

const pollMilliseconds = 1000;

/** @type {HTMLFormElement} */
const form = find("#change-password");

// A browser may fill in the current password by itself, so only a new one counts.
warnOnLeaving({
  what: "your password",
  get unsaved() {
    return Boolean(new FormData(form).get("password"));
  },
});

onSubmit(form, async ({ current, password }) => {
  await api("POST /admin/api/me/password", { body: { current, password } });
  form.reset();
  toast("Your password has been changed.");
});

/** @param {Link} link */
function unlink({ connection, sender_id: sender, operator }) {
  const question = { title: `Unlink ${sender}?`, text: [`On ${connection}, this sender will no longer act as ${operator}.`], verb: "Unlink", danger: true };
  return confirmThen(question, async () => {
    await api("DELETE /admin/api/links", { connection, sender_id: sender });
    await list.refresh();
  });
}

const isOwn = (/** @type {Link} */ { operator }) => operator === document.body.dataset.operator;
const codeNotice = find("#code");
/** The operator's own links, as they were last read. */
let own = new Set();

/** @param {Link[]} links */
function reportNewLink(links) {
  const before = own;
  own = new Set(links.filter(isOwn).map((link) => JSON.stringify(link)));
  if (codeNotice.hidden || [...own].every((link) => before.has(link))) return;
  codeNotice.hidden = true;
  toast("Your chat account is linked.");
}

const list = showList(find("#links"), {
  read: () => api("GET /admin/api/links"),
  entries({ links }) {
    reportNewLink(links);
    return links;
  },
  search: "Search linked accounts",
  words: ({ sender_id: sender, connection, operator }) => [sender, connection, operator],
  pagerLabels: ["Previous", "Next"],
  render: (/** @type {Link} */ link) => row(
    el("bdi", {}, link.sender_id), link.connection, link.operator, time(link.linked_at),
    el("div", { className: "actions" }, button("Unlink", () => unlink(link), "small danger"))),
});

let expiry = 0;
onPress(find("#link"), async () => {
  await list.refresh();
  const { code, expires_in: seconds } = await api("POST /admin/api/me/link-code");
  fill(codeNotice,
    el("p", {}, el("strong", {}, "Send this to the bot in a private chat."), ` It works once, within ${Math.round(seconds / 60)} minutes.`),
    copyable(`/link ${code}`),
    el("p", { className: "hint" }, "If your chat app treats this as one of its own commands, mention the bot and leave out the slash."));
  codeNotice.hidden = false;
  codeNotice.focus();
  clearTimeout(expiry);
  expiry = setTimeout(() => { codeNotice.hidden = true; }, seconds * 1000);
});
// No event is sent for a new link, so poll while a code is shown.
setInterval(() => codeNotice.hidden || list.refresh(), pollMilliseconds);
