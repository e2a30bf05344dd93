// What waits for a person: the counts that every page follows, and how each kind is named.

import { api, Fault } from "./api.js";
import { follow } from "./live.js";

/** @typedef {API.Reply<"GET /api/v1/waiting">} Totals */
/** @typedef {Omit<Totals, "held_session">} Counts */
/**
 * @typedef {object} Kind
 * @property {keyof Counts} key
 * @property {string} title
 * @property {string} one the name of a single one, in a conversation
 * @property {string} note what a person has to do
 * @property {string} href where that is done
 * @property {string} menu the path of the menu's entry that counts it
 * @property {string} needs the permission to see it
 * @property {import("./widgets.js").Tone} tone
 */

/** @type {Kind[]} */
export const kinds = [
  {
    key: "handoffs", title: "Handoffs", one: "Needs a person", note: "The agent asked for a person",
    href: "/conversations?waiting=handoffs", menu: "/conversations", needs: "sessions:read", tone: "bad",
  },
  {
    key: "unanswered", title: "Unanswered in a pause", one: "Unanswered", note: "The agent is paused, so a person must reply",
    href: "/conversations?waiting=unanswered", menu: "/conversations", needs: "sessions:read", tone: "bad",
  },
  {
    key: "drafts", title: "Drafts", one: "Draft", note: "Answers to send or discard",
    href: "/conversations?waiting=drafts", menu: "/conversations", needs: "sessions:read", tone: "warning",
  },
  {
    key: "approvals", title: "Pending approvals", one: "Approval", note: "Calls to approve or deny",
    href: "/approvals", menu: "/approvals", needs: "sessions:read", tone: "warning",
  },
  {
    key: "approved_calls", title: "Approved calls not run", one: "Approved call", note: "Their agent has not resumed them",
    href: "/approvals#decided", menu: "/approvals", needs: "sessions:read", tone: "warning",
  },
  {
    key: "held_turns", title: "Held turns", one: "Held turn", note: "Their instructions cannot be read",
    href: "/conversations?waiting=held_turns", menu: "/chat", needs: "sessions:read", tone: "bad",
  },
  {
    key: "stuck_sends", title: "Stuck sends", one: "Stuck send", note: "Queued, and not getting through",
    href: "/outbox#queued", menu: "/outbox", needs: "messages:read", tone: "bad",
  },
  {
    key: "failed_sends", title: "Failed or unknown sends", one: "Failed send", note: "Messages to retry or discard",
    href: "/outbox#undelivered", menu: "/outbox", needs: "messages:read", tone: "bad",
  },
  {
    key: "uncertain_writes", title: "Uncertain writes", one: "Uncertain write", note: "Check them in the business system",
    href: "/approvals#uncertain", menu: "/approvals", needs: "clients:read", tone: "bad",
  },
];

const topics = ["chats", "sessions", "runs", "approvals", "outbox", "calls", "catalog", "status"];
// Nothing announces that an approval has expired, or that a send has waited long enough to be stuck.
const recheckMilliseconds = 15000;
// A busy host changes these topics many times a second.
const pauseMilliseconds = 500;

/** @type {((totals: Totals) => unknown)[]} */
const listeners = [];
/** @type {((error: Fault) => unknown)[]} */
const failureListeners = [];
/** @type {Totals | undefined} */
let latest;
let rested = Promise.resolve();

const refresh = follow(topics, async () => {
  await rested;
  rested = new Promise((resolve) => { setTimeout(resolve, pauseMilliseconds); });
  try {
    const totals = await api("GET /api/v1/waiting");
    const changed = JSON.stringify(totals) !== JSON.stringify(latest);
    latest = totals;
    if (changed) listeners.forEach((listener) => listener(totals));
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    latest = undefined;
    failureListeners.forEach((listener) => listener(error));
  }
});
setInterval(() => document.hidden || refresh(), recheckMilliseconds);

/**
 * Calls a function with the totals, and again whenever they have changed or can be read again.
 * @param {(totals: Totals) => unknown} listener
 * @param {(error: Fault) => unknown} [onFailure]
 */
export function onWaiting(listener, onFailure) {
  listeners.push(listener);
  if (onFailure) failureListeners.push(onFailure);
  if (latest) listener(latest);
}
