// The cards on which an operator decides approvals. A click must reach the card that it was aimed at, so a card keeps
// its place and its size: a new one goes last, and one that is settled stays, with its outcome over its buttons.

import { api, Fault } from "../api.js";
import { el, fill, find } from "../dom.js";
import { badge, button, time } from "../widgets.js";
import { asker, callDetails, decide, mayTakeBack, outcome, takeBack } from "./approvals.js";
import { awaitsOutbox } from "./outcomes.js";

/** How long a chat stays still after a card is settled. It outlasts a double click. */
const quietMilliseconds = 1000;

class Card {
  approval;
  element;
  settledAt = 0;
  #buttons;
  #outcome = el("div", { className: "outcome", role: "status", tabIndex: -1 });

  /**
   * @param {API.Approval} approval is pending
   * @param {import("../dom.js").Child} [extra] is shown beside the buttons
   */
  constructor(approval, extra) {
    this.approval = approval;
    const mayDecide = approval.may_decide;
    this.#buttons = el("div", { className: "actions" },
      mayDecide && !approval.unreadable && button("Approve", async () => this.#show(await decide(approval, true)), "primary"),
      mayDecide && button("Deny", async () => this.#show(await decide(approval, false)), "danger"),
      !mayDecide && el("p", { className: "hint" }, approval.kind === "control" ? "An admin can decide this." : "An editor or an admin can decide this."),
      extra);
    this.element = el("article", { className: "approval" },
      el("header", { className: "actions" },
        el("h3", {}, "Allow ", el("code", {}, approval.tool), "?"),
        approval.kind === "control" && badge("Lasting change", "warning")),
      el("p", { className: "hint" }, "Asked by ", ...asker(approval), " · Expires ", time(approval.expires_at)),
      ...callDetails(approval),
      this.#buttons,
      this.#outcome);
  }

  get pending() {
    return this.approval.status === "pending";
  }

  /** Whether the call may still run. */
  get open() {
    return this.pending || (this.approval.status === "approved" && !this.approval.used);
  }

  /** Whether more may come: a call's outcome follows its approval. */
  get #unfinished() {
    const { status, outcome: result } = this.approval;
    return this.open || (status === "approved" && (["", "uncertain", "started"].includes(result) || awaitsOutbox(result)));
  }

  async reload() {
    if (!this.#unfinished) return;
    try {
      this.#show(await api("GET /api/v1/approvals/{id}", { id: this.approval.id }));
    } catch (error) {
      // An approval is deleted with its chat. After any other failure, the next change reloads the card.
      if (error instanceof Fault && error.code === "not_found" && this.open) this.#show({ ...this.approval, status: "withdrawn", reason: "its chat was erased" });
    }
  }

  /** @param {API.Approval} approval */
  #show(approval) {
    // Replies can arrive out of order, and an approval only moves forward.
    const unchanged = approval.status === this.approval.status && approval.used === this.approval.used && approval.outcome === this.approval.outcome;
    if (unchanged || !this.#unfinished || approval.status === "pending" || (this.approval.used && !approval.used)) return;
    const hadFocus = this.element.contains(document.activeElement);
    if (this.pending) this.settledAt = performance.now();
    this.approval = approval;
    fill(this.#outcome, ...outcome(approval), mayTakeBack(approval) && button("Take back", async () => this.#show(await takeBack(approval))));
    this.#buttons.style.height = `${this.#buttons.getBoundingClientRect().height}px`;
    fill(this.#buttons);
    this.element.classList.add("settled");
    if (hadFocus) this.#outcome.focus({ preventScroll: true });
  }
}

/** The cards that one list has shown, in the order in which they came. */
export class Cards {
  /** @type {Map<string, Card>} */
  #cards = new Map();
  #extra;

  /** @param {(approval: API.Approval) => import("../dom.js").Child} [extra] */
  constructor(extra) {
    this.#extra = extra;
  }

  get all() {
    return [...this.#cards.values()];
  }

  /** @param {API.Approval[]} pending oldest first */
  add(pending) {
    for (const approval of pending) {
      if (!this.#cards.has(approval.id)) this.#cards.set(approval.id, new Card(approval, this.#extra?.(approval)));
    }
  }

  /**
   * Reloads the cards that are not among those known to be pending.
   * @param {API.Approval[]} pending
   */
  async reload(pending) {
    const ids = new Set(pending.map(({ id }) => id));
    await Promise.all(this.all.filter(({ approval }) => !ids.has(approval.id)).map((card) => card.reload()));
  }

  /** @param {(card: Card) => boolean} matches */
  remove(matches) {
    for (const card of this.all.filter(matches)) {
      card.element.remove();
      this.#cards.delete(card.approval.id);
    }
  }
}

/** The cards at the end of a transcript, which also scroll it. While one waits, the transcript grows upwards and the cards stay put. */
export class ChatCards {
  #cards = new Cards();
  /** @type {API.Approval[]} */
  #pending = [];
  #session = "";
  #timer = 0;
  /** @type {number | undefined} Where the cards are held, measured so that scrolling does not change it. */
  #heldAt;
  #roomAbove = 0;
  #place;
  #box;

  /**
   * @param {HTMLElement} place holds the cards
   * @param {HTMLElement} box scrolls the transcript
   * @param {() => boolean} atEnd is true unless the operator has scrolled up to read
   */
  constructor(place, box, atEnd) {
    this.#place = place;
    this.#box = box;
    const resized = new ResizeObserver(() => this.#scroll(atEnd()));
    for (const element of [find("main"), box, ...box.querySelectorAll(".entries, .entries > *")]) resized.observe(element);
  }

  /**
   * @param {string} session
   * @param {API.Approval[]} pending of every session, oldest first
   */
  async show(session, pending) {
    if (session !== this.#session) this.#cards.remove(() => true);
    this.#session = session;
    this.#pending = pending.filter(({ session_id: id }) => id && id === session);
    this.#arrange();
    await this.#cards.reload(this.#pending);
    this.#arrange();
  }

  /** How much longer the page must stay still because a card was just settled, in milliseconds. */
  #quietFor() {
    return Math.max(0, ...this.#cards.all.map(({ settledAt }) => settledAt && settledAt + quietMilliseconds - performance.now()));
  }

  /** Cards leave, and the page scrolls to a new one, only when no card waits for a click. */
  #arrange() {
    clearTimeout(this.#timer);
    if (!this.#cards.all.some((card) => card.pending)) {
      const quiet = this.#quietFor();
      if (quiet > 0) {
        this.#timer = setTimeout(() => this.#arrange(), quiet);
        return;
      }
      this.#cards.remove((card) => !card.open);
      this.#heldAt = undefined;
      this.#makeRoom(0, 0);
    }
    this.#cards.add(this.#pending);
    this.#place.append(...this.#cards.all.map(({ element }) => element).filter((element) => !element.isConnected));
  }

  #position() {
    return this.#place.getBoundingClientRect().top + this.#box.scrollTop + scrollY;
  }

  /** @param {boolean} atEnd */
  #scroll(atEnd) {
    const box = this.#box;
    const waiting = this.#cards.all.find((card) => card.pending);
    if (this.#heldAt === undefined) {
      // A tall card is read from its top, where it says what it would do.
      if (atEnd) box.scrollTo(0, waiting ? box.scrollTop + waiting.element.getBoundingClientRect().top - box.getBoundingClientRect().top - 8 : box.scrollHeight);
      if (!waiting) return;
    } else if (this.#heldAt - box.scrollTop - scrollY < box.getBoundingClientRect().bottom) {
      // The cards were in view, so scroll by as much as they moved. The box scrolls by whole pixels, and not above
      // its start, so room above the content makes up the rest.
      const wanted = box.scrollTop + this.#position() - this.#roomAbove - this.#heldAt;
      const top = Math.max(0, Math.ceil(wanted));
      this.#makeRoom(top - wanted, top + box.clientHeight);
      box.scrollTo(0, top);
    }
    // A transcript that got shorter would scroll by itself.
    this.#makeRoom(this.#roomAbove, box.scrollHeight);
    this.#heldAt = this.#position();
  }

  /**
   * @param {number} above the content, in pixels
   * @param {number} height that the box can scroll through at least
   */
  #makeRoom(above, height) {
    this.#roomAbove = above;
    this.#box.style.setProperty("--room-above", `${above}px`);
    this.#box.style.setProperty("--least-height", `${height}px`);
  }
}
