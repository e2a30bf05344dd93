import { api, url } from "../api.js";
import { el, find } from "../dom.js";
import { confirmThen } from "../forms.js";
import { row, showList } from "../list.js";
import { button, onPress, time } from "../widgets.js";
import { callDetails, mayTakeBack, onPending, outcome, takeBack } from "../agent/approvals.js";
import { Cards } from "../agent/cards.js";

/** @param {API.Approval} approval */
function chatLink({ session_id: session, run_id: run }) {
  return run && el("a", { className: "apart", href: url`/chat?session=${session}` }, "Open the chat");
}

const maxGist = 120;

/**
 * Lists a call's values with their names, such as "id: 1002".
 * @param {unknown} value
 * @returns {string[]}
 */
function namedValues(value, name = "") {
  if (value === null || typeof value !== "object") return [`${name}: ${value}`];
  return Object.entries(value).flatMap(([key, item]) => namedValues(item, Array.isArray(value) ? name : key));
}

/**
 * Tells a call from others of the same tool, without opening its row.
 * @param {API.Approval} approval
 */
function gist({ arguments: values, notes }) {
  return [namedValues(values ?? {}).join(", "), notes[0]].filter(Boolean).map((text) => {
    const characters = [...text.replace(/\p{Cf}/gu, "")];
    return el("small", {}, el("bdi", {}, characters.slice(0, maxGist).join("") + (characters.length > maxGist ? "…" : "")));
  });
}

/** @param {API.Approval} approval */
function decided(approval) {
  // Rows move as decisions are made, so the dialog shows which call was picked.
  const question = { title: `Take back the approval of ${approval.tool}?`, text: callDetails(approval), verb: "Take back", danger: true };
  return row(
    el("div", {}, el("details", {}, el("summary", {}, approval.tool), ...callDetails(approval)), ...gist(approval)),
    el("bdi", {}, approval.asked_by),
    el("div", {}, ...outcome(approval), mayTakeBack(approval) && button("Take back", () => confirmThen(question, () => takeBack(approval)))),
    time(approval.created_at));
}

const list = showList(find("#decided"), {
  read: (query) => api("GET /api/v1/approvals", { ...query, status: "decided" }),
  entries: ({ approvals }) => approvals,
  search: "Search by tool or by who asked",
  render: decided,
});

const cards = new Cards(chatLink);
let shownQuery = "";

/** @param {{limit?: string, after?: string, q?: string}} query */
async function readWaiting(query) {
  const { approvals, next } = await api("GET /api/v1/approvals", { ...query, status: "pending" });
  // Only the operator's own search, paging or clearing takes cards away.
  if (JSON.stringify(query) !== shownQuery) cards.remove(() => true);
  shownQuery = JSON.stringify(query);
  cards.add(approvals.toReversed());
  await cards.reload(approvals);
  find("#clear").classList.toggle("idle", cards.all.every((card) => card.pending));
  // A card's own state stays out of the list's entry, so the list leaves its element in place.
  return { next, entries: cards.all.map(({ approval, element }) => ({ id: approval.id, shownQuery, element })) };
}

const waiting = showList(find("#pending"), {
  read: readWaiting,
  entries: ({ entries }) => entries,
  search: "Search by tool or by who asked",
  limit: 100,
  render: ({ element }) => element,
});

onPress(find("#clear"), () => {
  cards.remove((card) => !card.pending);
  find("#pending").focus();
  return waiting.refresh();
});

onPending(() => Promise.all([waiting.refresh(), list.refresh()]));
