import { api, url } from "../api.js";
import { el, find } from "../dom.js";
import { row, showList } from "../list.js";
import { badge, time } from "../widgets.js";
import { approvalCard, callDetails, onPending } from "../agent/approvals.js";

/** @type {Record<string, import("../widgets.js").Look>} */
const outcomes = { pending: ["Waiting", "warning"], approved: ["Approved", "good"], denied: ["Denied", "bad"], expired: ["Expired", ""] };

/** @param {API.Approval} approval */
function chatLink({ session_id: session, run_id: run }) {
  return run && el("a", { className: "apart", href: url`/chat?session=${session}` }, "Open the chat");
}

/** @param {API.Approval} approval */
function decided(approval) {
  return row(
    el("details", {}, el("summary", {}, approval.tool), ...callDetails(approval)),
    el("bdi", {}, approval.asked_by),
    el("div", {}, badge(...outcomes[approval.status]), approval.decided_by && el("small", {}, "Decided by ", el("bdi", {}, approval.decided_by))),
    time(approval.created_at));
}

const list = showList(find("#decided"), {
  read: (query) => api("GET /api/v1/approvals", { ...query, status: "decided" }),
  entries: ({ approvals }) => approvals,
  search: "Search by tool or by who asked",
  render: decided,
});

const waiting = showList(find("#pending"), {
  read: (query) => api("GET /api/v1/approvals", { ...query, status: "pending" }),
  // A new card goes last, so that it does not move a button from under the pointer.
  entries: ({ approvals }) => approvals.toReversed(),
  search: "Search by tool or by who asked",
  limit: 100,
  render: (approval) => approvalCard(approval, chatLink(approval)),
});

onPending(() => Promise.all([waiting.refresh(), list.refresh()]));
