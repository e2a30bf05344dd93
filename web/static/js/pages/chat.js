// The Chat page. Sessions are switched without loading a new page, which would lose a streaming answer and any unsent text.

import { api, url } from "../api.js";
import { el, fill, find, parameter, permissions } from "../dom.js";
import { confirmThen, onSubmit, submitOnEnter } from "../forms.js";
import { reconciler } from "../list.js";
import { follow, on, pause, waitForStream } from "../live.js";
import { errorNotice, onPress } from "../widgets.js";
import { cancelRun } from "../agent/entries.js";
import { conversationPath, ownerName, pausedNotice, showSessions } from "../agent/sessions.js";
import { Transcript } from "../agent/transcript.js";

/** @type {HTMLFormElement} */
const form = find("#say");
/** @type {HTMLTextAreaElement} */
const text = find("#text");
/** @type {HTMLInputElement} */
const toChat = find("#to-chat");
const showOwner = reconciler(find("#owner"), (/** @type {{name: string, href: string}} */ { name, href }) =>
  (href ? el("a", { href }, name) : el("bdi", {}, name)));
const showPaused = reconciler(find("#paused"), pausedNotice);
/** What was typed in each session, and not sent. */
const unsent = new Map();
/** @type {Map<string, {body: string, key: string}>} Each session's message that may have arrived. Sent again, it has the same key, and so counts once. */
const attempts = new Map();
let current = "";
/** @type {API.Run | undefined} */
let running;

const transcript = new Transcript((run) => {
  running = run;
  find("#stop").hidden = !run;
});

/** @param {API.Session} [session] */
function showHeading(session) {
  fill(find("#title"), el("bdi", {}, session?.title || "New chat"));
  showOwner(session ? [{ name: ownerName(session), href: session.connection && conversationPath(session) }] : []);
  Object.assign(find("#controls"), { hidden: !session, href: url`/controls?chat=${session?.chat_id ?? ""}` });
  showPaused(session?.paused ? [{ chat_id: session.chat_id, flag: session.flag }] : []);
  find("#delete").hidden = !session || session.operator !== document.body.dataset.operator || !permissions.has("sessions:write");
  find("#shared").hidden = !session?.connection;
}

let stale = false;
const refresh = follow(["sessions", "chats"], async () => {
  const id = current;
  try {
    const session = id ? await api("GET /api/v1/sessions/{id}", { id }) : undefined;
    if (id !== current) return;
    showHeading(session);
    fill(find("#failure"));
    if (!id || !stale) return;
    stale = false;
    await transcript.read();
  } catch (error) {
    stale = true;
    if (id === current) fill(find("#failure"), errorNotice(error));
  }
});

function reloadTranscript() {
  stale = true;
  refresh();
}

function markCurrent() {
  for (const link of find("#sessions").querySelectorAll("a")) {
    link.ariaCurrent = new URL(link.href).searchParams.get("session") === current ? "page" : null;
  }
}

function openChosen() {
  unsent.set(current, text.value);
  current = parameter("session");
  text.value = unsent.get(current) ?? "";
  toChat.checked = false;
  find("main").classList.toggle("chosen", current !== "");
  transcript.open(current);
  showHeading();
  markCurrent();
  reloadTranscript();
}

/** @param {string} path */
function navigate(path) {
  history.pushState(null, "", path);
  dispatchEvent(new PopStateEvent("popstate"));
}

addEventListener("popstate", () => parameter("session") !== current && openChosen());
find("main").addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a");
  if (!link || link.target || link.pathname !== "/chat" || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(link.href);
  if (link.id === "new-chat") text.focus();
});

onSubmit(form, async () => {
  if (!text.value.trim()) return;
  const typed = text.value;
  if (!current) {
    const { id } = await api("POST /api/v1/sessions", { body: {} });
    unsent.set(id, text.value);
    text.value = "";
    navigate(url`/chat?session=${id}`);
  }
  const id = current;
  const body = { text: typed, to_chat: toChat.checked };
  let attempt = attempts.get(id);
  if (attempt?.body !== JSON.stringify(body)) attempt = { body: JSON.stringify(body), key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  attempts.set(id, attempt);
  await waitForStream();
  transcript.toEnd();
  await api("POST /api/v1/sessions/{id}/messages", { id, body, headers: { "Idempotency-Key": attempt.key } });
  attempts.delete(id);
  toChat.checked = false;
  // The operator may have started the next message meanwhile, even in another session.
  if (id !== current) unsent.delete(id);
  else if (text.value.startsWith(typed)) text.value = text.value.slice(typed.length);
});
submitOnEnter(text);
onPress(find("#stop"), () => running && cancelRun(running));
onPress(find("#delete"), () => {
  const id = current;
  const warning = "Its transcript, its controls and its default workspace, with the files in it, are permanently erased. Connections that it created are kept.";
  return confirmThen({ title: "Delete this chat?", text: [warning], verb: "Delete", danger: true }, async () => {
    const resume = pause();
    await api("DELETE /api/v1/sessions/{id}", { id }).then(() => navigate("/chat")).finally(resume);
  });
});

follow(["settings"], async () => {
  // live.js already reports an unreachable host.
  const { engine } = await api("GET /admin/api/model").catch(() => ({ engine: "" }));
  find("#no-engine").hidden = engine !== "none";
  form.hidden = engine === "none" || !permissions.has("sessions:write");
});

// After a failure, the next change reads them again.
follow(["outbox"], () => transcript.readDeliveries().catch(() => {}));
follow(["approvals", "calls"], () => transcript.readCalls().catch(() => {}));
on("open", reloadTranscript);
showSessions(find("#sessions"), markCurrent);
openChosen();
