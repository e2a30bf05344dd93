// The reply box of a conversation: where a reply goes, how it will look, and sending it once.

import { api, Fault } from "../api.js";
import { el, fill, find } from "../dom.js";
import { onSubmit, submitOnEnter } from "../forms.js";
import { follow } from "../live.js";
import { bubble, excerpt, senderName } from "../messages.js";
import { warnOnLeaving } from "../unsaved.js";
import { errorText } from "../widgets.js";

/** @typedef {API.Reply<"GET /api/v1/connections/{id}/history">} History */
/** @typedef {API.Reply<"GET /api/v1/connections/{id}/conversation">} State */

const previewDelayMilliseconds = 150;
const excerptLength = 40;

/**
 * Returns the thread in which a message is answered. On some platforms a message in a group starts a thread of its own.
 * @param {API.Message} message
 * @param {State} state
 */
function threadOf({ thread_id: thread, private: direct, message_id: id }, { threads }) {
  return thread || (threads && !direct ? id : "");
}

/**
 * Names the threads of a page, each by the first of its messages that the page has.
 * @param {History} page
 * @param {State} state
 */
function threadsIn(page, state) {
  /** @type {Map<string, string>} */
  const threads = new Map();
  for (const { in: received, out: sent } of page.history) {
    const thread = received ? threadOf(received, state) : sent?.thread_id;
    const message = received ?? sent;
    if (!thread || message?.conversation_id !== page.conversation_id) continue;
    threads.set(thread, message.text ? `Thread: ${excerpt(message.text, excerptLength)} (${thread})` : `Thread ${thread}`);
  }
  return threads;
}

/**
 * Shows a text as the chat will, while it is typed.
 * @param {HTMLTextAreaElement} text
 * @param {() => string} connection
 * @returns {() => unknown} a function to call when a script has changed the text
 */
function preview(text, connection) {
  const box = find("#preview");
  const refresh = follow([], async () => {
    const typed = text.value;
    if (typed.trim() === "" || text.readOnly) {
      fill(box);
      return;
    }
    let content;
    try {
      const { formatted } = await api("POST /api/v1/connections/{id}/preview", { id: connection(), body: { text: typed.toWellFormed() } });
      content = bubble({ text: typed, formatted });
    } catch (error) {
      content = el("span", { className: "hint" }, errorText(error));
    }
    fill(box, el("small", {}, "Preview"), content);
  });
  let delay = 0;
  text.addEventListener("input", () => {
    clearTimeout(delay);
    delay = setTimeout(refresh, previewDelayMilliseconds);
  });
  return refresh;
}

/**
 * Returns a function that sends a message. Until one succeeds, a message that was tried before keeps its idempotency key
 * and its uploads, so that it is sent only once although the host's answer was lost.
 * @param {() => string} connection
 */
function sender(connection) {
  /** @type {Map<string, string>} */
  const keys = new Map();
  /** @type {Map<string, string>} */
  const uploads = new Map();

  /** @param {File} file */
  async function upload(file) {
    // Choosing a file again gives another object.
    const identity = JSON.stringify([file.name, file.size, file.lastModified]);
    try {
      const id = uploads.get(identity) ?? (await api("POST /api/v1/files", { name: file.name, body: file })).id;
      uploads.set(identity, id);
      return id;
    } catch (error) {
      throw error instanceof Fault ? new Fault({ field: "files", message: `could not attach ${file.name}: ${error.message}` }) : error;
    }
  }

  return async (/** @type {API.Body<"POST /api/v1/connections/{id}/messages">} */ message, /** @type {File[]} */ files) => {
    const body = { ...message, files: await Promise.all(files.map(upload)) };
    const key = keys.get(JSON.stringify(body)) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
    keys.set(JSON.stringify(body), key);
    await api("POST /api/v1/connections/{id}/messages", { id: connection(), body, headers: { "Idempotency-Key": key } });
    keys.clear();
    uploads.clear();
  };
}

/**
 * Sets up the reply form, which stays hidden until its first update.
 * @param {{connection: () => string, conversation: string, onQueued: () => unknown}} place connection returns the pinned name
 */
export function composer({ connection, conversation, onQueued }) {
  /** @type {HTMLFormElement} */
  const form = find("#reply");
  /** @type {HTMLTextAreaElement} */
  const text = find("#text");
  /** @type {HTMLInputElement} */
  const picker = find("#files");
  /** @type {HTMLSelectElement} */
  const destination = find("#destination");
  const answering = find("#answering");
  const refreshPreview = preview(text, connection);
  const send = sender(connection);
  /** @type {API.Message | undefined} */
  let original;
  /** @type {{page: History, state: State} | undefined} */
  let shown;

  /** @param {API.Message} [message] */
  function setOriginal(message) {
    original = message;
    answering.hidden = !message;
  }

  onSubmit(form, async () => {
    // Enter submits the form even while its button is hidden.
    if (text.readOnly) return;
    const [typed, files, quoted] = [text.value, [...picker.files ?? []], original];
    // A message's id holds only under the id that the conversation had then.
    const message = { conversation_id: quoted?.conversation_id ?? conversation, text: typed, reply_to: quoted?.message_id, thread_id: destination.value || undefined };
    await send(message, files);
    // The operator may have started the next message meanwhile.
    if (text.value.startsWith(typed)) text.value = text.value.slice(typed.length);
    if (picker.files?.[0] === files[0]) picker.value = "";
    if (original === quoted) setOriginal();
    text.focus();
    refreshPreview();
    onQueued();
  });

  submitOnEnter(text);
  warnOnLeaving({ what: "the reply", get unsaved() { return !text.readOnly && text.value.trim() !== ""; } });
  find("button", answering).addEventListener("click", () => {
    setOriginal();
    text.focus();
  });
  // A quote would take the reply to its own message's thread.
  destination.addEventListener("change", () => setOriginal());

  return {
    /**
     * @param {History} page
     * @param {State} state
     * @param {boolean} open whether a message can be sent
     */
    update(page, state, open) {
      const threads = threadsIn(page, state);
      // A reply goes where the last person wrote. After that only the operator moves it, since they may be typing.
      const latest = page.history.find((item) => item.in?.conversation_id === page.conversation_id)?.in;
      const chosen = shown || !latest ? destination.value : threadOf(latest, state);
      if (chosen && !threads.has(chosen)) threads.set(chosen, destination.selectedOptions[0].text);
      const options = [["", "The main conversation"], ...threads];
      if (JSON.stringify(options) !== JSON.stringify([...destination.options].map(({ value, textContent }) => [value, textContent]))) {
        fill(destination, ...options.map(([value, label]) => el("option", { value, selected: value === chosen }, label)));
      }
      destination.hidden = find("[for=destination]").hidden = threads.size === 0;
      fill(find("#recipient"), page.conversation_name);
      // What the operator has typed stays, so that they can copy it.
      form.hidden = !open && text.value === "";
      text.readOnly = picker.disabled = destination.disabled = !open;
      find("#attach").hidden = !state.files;
      find(":scope > .actions", form).hidden = !open;
      shown = { page, state };
    },

    /**
     * Makes the next message a reply to a received one.
     * @param {API.Message} message
     */
    replyTo(message) {
      if (!shown) return;
      const moved = message.conversation_id !== shown.page.conversation_id;
      destination.value = moved ? "" : threadOf(message, shown.state);
      fill(find("span", answering), "Replying to ", el("bdi", {}, senderName(message)), moved && ", without a quote: the conversation has moved since that message");
      setOriginal(message);
      text.focus();
    },
  };
}
