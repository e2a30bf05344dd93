// The transcript of one session at a time: read from the API, and then kept current by events.

import { api } from "../api.js";
import { el, fill, find } from "../dom.js";
import { reconciler } from "../list.js";
import { on } from "../live.js";
import { onPress, sentence } from "../widgets.js";
import { draftForm } from "../conversation/draft.js";
import { onPending } from "./approvals.js";
import { ChatCards } from "./cards.js";
import { partsOf, queuedRun, renderPart, runNotice, runOutcome } from "./entries.js";
import { showMarkdown } from "./markdown.js";
import { awaitsJournal, awaitsOutbox } from "./outcomes.js";

/** @typedef {import("./entries.js").TextPart | import("./entries.js").CallPart | {ended: API.Run} | {noted: API.Run} | {draft: API.Run}} Row */

/**
 * Replies and events can arrive out of order. A run only moves forward, so the copy at a later stage is the newer.
 * @param {API.Run} run
 */
function stage({ status, draft: unsent }) {
  return ["queued", "running"].includes(status) ? Number(status === "running") : 3 - Number(unsent);
}

/** @param {Row} row */
function renderRow(row) {
  if ("ended" in row) return runOutcome(row.ended);
  if ("noted" in row) return runNotice(row.noted);
  return "draft" in row ? draftForm(row.draft) : renderPart(row);
}

export class Transcript {
  #session = "";
  /** @type {Map<string, API.Entry>} */
  #entries = new Map();
  /** @type {Map<string, API.Run>} */
  #runs = new Map();
  /** @type {API.Approval[]} */
  #pending = [];
  /** The cursor of the entries before those that are loaded. */
  #earlier = "";
  /** The streaming answer so far. It starts with an ellipsis if the page may have missed its beginning. */
  #writing = "… ";
  /** Entries and runs that an event has brought since the last read began. The read's copy may be older. */
  #told = new WeakSet();
  #atEnd = true;
  #changed;

  #showRows = reconciler(find("#rows"), renderRow);
  #cards = new ChatCards(find("#asked"), find(".transcript"), () => this.#atEnd);
  #showQueued = reconciler(find("#queued"), queuedRun);

  /** @param {(running: API.Run | undefined) => void} changed */
  constructor(changed) {
    this.#changed = changed;
    /** @type {<Name extends "entry" | "run" | "text">(name: Name, listener: (data: API.Events[Name]) => void) => void} */
    const onSessionEvent = (name, listener) => on(name, (data) => data.session_id === this.#session && listener(data));
    onSessionEvent("entry", (entry) => {
      this.#entries.set(entry.id, entry);
      this.#told.add(entry);
      if (entry.run_id && entry.run_id === this.#running()?.id) this.#write("");
      this.#show();
    });
    onSessionEvent("run", (run) => {
      this.#updateRun(run);
      this.#told.add(run);
      this.#show();
    });
    onSessionEvent("text", ({ text, restart }) => this.#write(restart ? text : this.#writing + text));
    onPending((pending) => {
      this.#pending = pending;
      this.#cards.show(this.#session, pending);
      this.#show();
    });
    onPress(find("#earlier"), () => this.#readEarlier());

    // Scroll to the end as text is added, unless the operator has scrolled up to read.
    const box = find(".transcript");
    let top = 0;
    box.addEventListener("scroll", () => {
      if (box.scrollHeight - box.scrollTop - box.clientHeight < 40) this.#atEnd = true;
      else if (box.scrollTop < top) this.#atEnd = false;
      top = box.scrollTop;
    });
    box.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("summary, #earlier")) this.#atEnd = false;
    });
  }

  /** @param {string} session is empty for a chat that has not begun */
  open(session) {
    this.#session = session;
    this.#cards.show(session, this.#pending);
    this.#entries.clear();
    this.#runs.clear();
    this.#earlier = "";
    this.#atEnd = true;
    this.#write("");
    this.#writing = "… ";
    this.#show();
  }

  /** Reads the end of the transcript, to catch up after the stream was closed. */
  async read() {
    const session = this.#session;
    const loaded = [...this.#entries.keys()];
    this.#told = new WeakSet();
    const [{ entries, next }, { runs }] = await Promise.all([
      api("GET /api/v1/sessions/{id}/entries", { id: session }),
      api("GET /api/v1/sessions/{id}/runs", { id: session, limit: "1000" }),
    ]);
    if (session !== this.#session) return;
    // If the new page does not overlap the loaded entries, some may be missing between them, so the old ones are dropped.
    if (!loaded.includes(entries.at(-1)?.id ?? "")) {
      for (const id of loaded) this.#entries.delete(id);
      this.#earlier = next;
    }
    for (const entry of entries) {
      if (!this.#told.has(this.#entries.get(entry.id) ?? entry)) this.#entries.set(entry.id, entry);
    }
    for (const run of runs) {
      if (!this.#told.has(this.#runs.get(run.id) ?? run)) this.#updateRun(run);
    }
    this.#show();
  }

  /** Reads again what became of the replies in the outbox. That changes with no event of the session's. */
  readDeliveries() {
    return this.#readAgain(({ outcome = "", call_outcome: call }) => ["sent", "undelivered", "uncertain"].includes(outcome) || awaitsOutbox(call));
  }

  /** Likewise, what became of the business calls that waited or were uncertain. */
  readCalls() {
    return this.#readAgain(awaitsJournal);
  }

  /** @param {(entry: API.Entry) => boolean} mayChange */
  async #readAgain(mayChange) {
    const session = this.#session;
    if (![...this.#entries.values()].some(mayChange)) return;
    const { entries } = await api("GET /api/v1/sessions/{id}/entries", { id: session });
    if (session !== this.#session) return;
    for (const entry of entries) {
      if (mayChange(this.#entries.get(entry.id) ?? entry)) this.#entries.set(entry.id, entry);
    }
    this.#show();
  }

  toEnd() {
    this.#atEnd = true;
  }

  async #readEarlier() {
    const session = this.#session;
    const { entries, next } = await api("GET /api/v1/sessions/{id}/entries", { id: session, after: this.#earlier });
    if (session !== this.#session) return;
    for (const entry of entries) this.#entries.set(entry.id, entry);
    this.#earlier = next;
    this.#show();
  }

  /** @param {API.Run} run */
  #updateRun(run) {
    const known = this.#runs.get(run.id);
    if (known && stage(known) > stage(run)) return;
    this.#runs.set(run.id, run);
    if (known?.status === "running" && run.status !== "running") this.#write("");
  }

  /** @param {string} text */
  #write(text) {
    const place = find("#writing");
    this.#writing = text;
    if (!text) return fill(place);
    if (!place.hasChildNodes()) {
      fill(place, el("article", { className: "message" }, el("header", {}, el("strong", {}, "Agent")), el("div", { className: "bubble", dir: "auto" })));
    }
    showMarkdown(find(".bubble", place), text);
  }

  /** @returns {Row[]} the entries, with each run's ending and draft after its last one */
  #rows() {
    const entries = [...this.#entries.values()].sort((a, b) => Number(a.id) - Number(b.id));
    const asking = this.#pending.filter(({ queued }) => !queued).map(({ run_id: run }) => run);
    /** @type {Row[][]} */
    const rows = [[], ...partsOf(entries, (id) => this.#runs.get(id), asking)];
    for (const run of this.#runs.values()) {
      const { id, ended_at: ended, status } = run;
      if (!ended || (status === "succeeded" && !run.draft && !run.notice)) continue;
      const place = entries.findLastIndex((entry) => entry.run_id === id) + 1 || entries.findLastIndex(({ at }) => new Date(at) <= new Date(ended)) + 1;
      if (status !== "succeeded" && (place > 0 || !this.#earlier)) rows[place].push({ ended: run });
      if (run.notice && (place > 0 || !this.#earlier)) rows[place].push({ noted: run });
      if (run.draft) rows[place].push({ draft: run });
    }
    return rows.flat();
  }

  #running() {
    return [...this.#runs.values()].find(({ status }) => status === "running");
  }

  #show() {
    const runs = [...this.#runs.values()];
    const asked = this.#pending.filter(({ session_id: session }) => session && session === this.#session);
    const running = this.#running();
    this.#showRows(this.#rows());
    this.#showQueued(runs.filter(({ status }) => status === "queued").sort((a, b) => Date.parse(a.due_at) - Date.parse(b.due_at)));
    find("#earlier").hidden = !this.#earlier;
    find("#working").hidden = !running || asked.length > 0;
    fill(find("#working"), running?.progress ? sentence(running.progress) : "The agent is working…");
    find("#opening").hidden = this.#session !== "";
    this.#changed(running);
  }
}
