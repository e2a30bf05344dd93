// The form of an answer that waits for a person to send it. It follows its conversation, on whichever page it is.

import { api, Fault } from "../api.js";
import { el, fill, permissions } from "../dom.js";
import { onSubmit } from "../forms.js";
import { follow } from "../live.js";
import { excerpt } from "../messages.js";
import { warnOnLeaving } from "../unsaved.js";
import { badge, button, sentence, time, toast } from "../widgets.js";

/** @typedef {API.Reply<"GET /api/v1/connections/{id}/history">["history"]} Latest a conversation's latest messages, newest first */

const questionLength = 120;

/** @type {Map<string, Draft>} by run. A page may show a draft again, and gets the same form with its edit. */
const drafts = new Map();

class Draft {
  run;
  form;
  #text;
  #send = el("button", { className: "primary" }, "Send draft");
  #actions;
  #notes = el("div", { className: "stack tight", role: "status", hidden: true });
  /** @type {Element | null} The list that held the form when it was last edited. */
  #list = null;
  /** Set from when this page asks to send or discard the draft, unless that fails. */
  #settled = false;

  /** @param {API.Run} run */
  constructor(run) {
    const { id, output, conversation_name: conversation, ended_at: written } = run;
    const maySend = permissions.has("messages:write");
    const text = el("textarea", { id: `draft-${id}`, name: "text", value: output, rows: 3, dir: "auto", required: true, disabled: !maySend });
    this.run = run;
    this.#text = text;
    // The buttons wait for show, which knows whether anything can be sent.
    this.#actions = el("div", { className: "actions", hidden: true },
      this.#send, button("Discard", () => this.#settle(() => api("DELETE /api/v1/runs/{id}/draft", { id })), ""));
    this.form = el("form", { className: "draft" },
      el("div", { className: "field" },
        el("label", { htmlFor: text.id }, "Draft", el("small", {}, "Not yet sent to ", el("bdi", {}, conversation))),
        el("p", { className: "hint" }, written && time(written), " · ", ...question(run)),
        text),
      this.#notes,
      this.#actions);
    text.oninput = () => {
      // Given an empty text, the API would send the original draft.
      text.setCustomValidity(text.value.trim() ? "" : "Write something, or discard the draft.");
      this.#list = this.form.parentElement;
    };
    onSubmit(this.form, async () => {
      await this.#settle(() => api("POST /api/v1/runs/{id}/draft", { id, body: { text: text.value } }));
      toast("The draft is queued to be sent.");
    });
  }

  get edited() {
    return !this.#settled && this.#list !== null && this.#text.value.trim() !== "" && this.#text.value !== this.run.output;
  }

  /** Whether the draft is worth following: it is on the page, or has an edit that may yet be sent. */
  get needed() {
    return this.form.isConnected || this.edited;
  }

  /** @param {() => Promise<unknown>} request */
  async #settle(request) {
    this.#settled = true;
    try {
      await request();
    } catch (error) {
      this.#settled = false;
      // Someone else may have been first. The page may have dropped this form meanwhile.
      drafts.set(this.run.id, this);
      refresh();
      throw error;
    }
  }

  /**
   * @param {string} refusal why nothing can be sent, or ""
   * @param {Latest} latest
   */
  show(refusal, latest) {
    const notes = [movedOn(this.run, latest), refusal && sentence(`it cannot be sent: ${refusal}`)].filter(Boolean);
    if (notes.join("") !== this.#notes.textContent) fill(this.#notes, ...notes.map((note) => el("p", { className: "notice warning" }, note)));
    this.#notes.hidden = notes.length === 0;
    this.#send.hidden = refusal !== "";
    this.#actions.hidden = this.#text.disabled;
  }

  /** If someone else has dealt with an edited draft, its form goes. This puts the edit beside the list, with what happened. */
  async rescue() {
    const fate = this.edited && await fateOf(this.run);
    if (!fate || !this.edited) return;
    this.#settled = true;
    const typing = [this.#text, document.body].includes(/** @type {HTMLElement} */ (document.activeElement));
    const text = el("textarea", { id: `edit-${this.run.id}`, value: this.#text.value, rows: 3, dir: "auto" });
    /** @type {HTMLElement} */
    const kept = el("div", { className: "draft kept stack tight" },
      el("p", { className: "notice warning", role: "alert" }, "While you edited the draft for ", el("bdi", {}, this.run.conversation_name), `, ${fate}. Copy your text if you still need it.`),
      el("div", { className: "field" }, el("label", { htmlFor: text.id }, "Your edit"), text),
      el("div", { className: "actions" }, button("Dismiss", () => kept.remove(), "")));
    this.#list?.after(kept);
    warnOnLeaving({ what: "a draft", get unsaved() { return kept.isConnected; } });
    if (typing) text.focus();
  }
}

/**
 * Says what a draft answers.
 * @param {API.Run} run
 */
function question({ origin, author, input }) {
  if (origin === "background") return ["Written at a wake-up"];
  return ["Answers ", el("bdi", {}, author.name || author.operator || author.sender_id), input && ": ", input && el("q", { dir: "auto" }, excerpt(input, questionLength))];
}

/**
 * Says what has been written in a draft's thread that its turn did not see, or returns "".
 * @param {API.Run} run
 * @param {Latest} latest
 */
function movedOn({ message, thread_id: thread, started_at: started, sent }, latest) {
  const since = (/** @type {string} */ at) => new Date(at) > new Date(started ?? 0);
  const here = latest.filter((item) => !thread || (item.in ?? item.out)?.thread_id === thread);
  const received = here.some(({ id, in: got }) => got && (message === "0" ? since(got.received_at) : BigInt(id) > BigInt(message)));
  const replied = here.some(({ id, out }) => out && !out.action && !["cancelled", "failed"].includes(out.status) && !sent?.includes(id) && since(out.created_at));
  const news = [received && "a newer message has come", replied && "a reply has been sent"].filter(Boolean).join(", and ");
  return news && `The conversation has moved on: ${news}.`;
}

/**
 * Says what became of a draft, or returns "" if it still waits.
 * @param {API.Run} drafted its run, as it was with the draft
 */
async function fateOf(drafted) {
  try {
    const run = await api("GET /api/v1/runs/{id}", { id: drafted.id });
    if (!run || run.draft) return "";
    const entry = run.sent?.find((id) => !drafted.sent?.includes(id));
    if (!entry) return "it was discarded";
    const { author, text } = await api("GET /api/v1/outbox/{id}", { id: entry });
    return `${author} sent ${text === drafted.output ? "it as the agent wrote it" : "an edited version"}`;
  } catch (error) {
    if (error instanceof Fault && error.code === "not_found") return "its conversation was erased";
    throw error;
  }
}

/** @param {Draft[]} group the drafts of one conversation */
async function update(group) {
  const place = { id: group[0].run.connection, conversation_id: group[0].run.conversation_id };
  try {
    const [state, { history }] = await Promise.all([
      api("GET /api/v1/connections/{id}/conversation", place), api("GET /api/v1/connections/{id}/history", { ...place, limit: "50" }),
      ...group.map((draft) => draft.rescue()),
    ]);
    for (const draft of group) draft.show(state.send_refusal, history);
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    // The buttons stay usable, and report the host's own refusal. The next change reads again.
    for (const draft of group) draft.show("", []);
  }
}

const refresh = follow(["runs", "inbox", "outbox", "catalog", "connectors"], async () => {
  for (const [id, draft] of drafts) {
    if (!draft.needed) drafts.delete(id);
  }
  await Promise.all([...Map.groupBy(drafts.values(), ({ run }) => run.chat_id).values()].map(update));
});

warnOnLeaving({ what: "a draft", get unsaved() { return [...drafts.values()].some((draft) => draft.edited); } });

/** @param {API.Run} run one whose answer has not been sent */
export function draftForm(run) {
  if (!run.output) return el("div", { className: "ending" }, el("p", {}, badge("Draft", "warning"), " An answer waits for someone who may read and send it."));
  const draft = drafts.get(run.id) ?? new Draft(run);
  drafts.set(run.id, draft);
  refresh();
  return draft.form;
}
