import { api, url } from "../api.js";
import { callRow, gist, namedValues } from "../calls.js";
import { el, fill, find, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { row, showList } from "../list.js";
import { follow } from "../live.js";
import { button, onPress, time } from "../widgets.js";
import { asker, callDetails, mayTakeBack, onPending, outcome, takeBack } from "../agent/approvals.js";
import { Cards } from "../agent/cards.js";
import { awaitsOutbox } from "../agent/outcomes.js";

/** @param {API.Approval} approval */
function chatLink({ session_id: session, run_id: run }) {
  return run && el("a", { className: "apart", href: url`/chat?session=${session}` }, "Open the chat");
}

/** @param {API.Approval} approval */
function decided(approval) {
  // Rows move as decisions are made, so the dialog shows which call was picked.
  const question = { title: `Take back the approval of ${approval.tool}?`, text: callDetails(approval), verb: "Take back", danger: true };
  const gists = [namedValues(approval.arguments ?? {}, !approval.queued).join(", "), approval.notes[0]];
  return row(
    el("div", {}, el("details", {}, el("summary", {}, approval.tool), ...callDetails(approval)), ...gists.filter(Boolean).map(gist)),
    el("div", {}, ...asker(approval)),
    el("div", {}, ...outcome(approval), mayTakeBack(approval) && button("Take back", () => confirmThen(question, () => takeBack(approval)))),
    time(approval.created_at));
}

let sendsShown = false;

const list = showList(find("#decided"), {
  read: async (query) => {
    const reply = await api("GET /api/v1/approvals", { ...query, status: "decided" });
    sendsShown = reply.approvals.some((approval) => awaitsOutbox(approval.outcome));
    return reply;
  },
  entries: ({ approvals }) => approvals,
  search: "Search by call, person or conversation",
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
  search: "Search by call, person or conversation",
  limit: 100,
  render: ({ element }) => element,
});

onPress(find("#clear"), () => {
  cards.remove((card) => !card.pending);
  find("#pending").focus();
  return waiting.refresh();
});

if (permissions.has("clients:read")) {
  const section = find("#uncertain");
  /** @type {ReturnType<typeof showList>} */
  const writes = showList(section, {
    read: async (query) => {
      const reply = await api("GET /admin/api/invocations", { ...query, outcome: "uncertain" });
      fill(find("h2", section), `Uncertain writes (${reply.uncertain.toLocaleString()})`);
      // Once it is shown it stays, so that the page does not jump when the last one is settled.
      if (reply.uncertain > 0 || location.hash === "#uncertain") section.hidden = false;
      return reply;
    },
    entries: ({ calls }) => calls,
    topics: ["calls"],
    search: "Search uncertain writes",
    limit: 10,
    render: (call) => callRow(call, section, () => writes.refresh()),
  });
}

const refresh = () => Promise.all([waiting.refresh(), list.refresh()]);
onPending(refresh);
// The outcome of a call that sent a message changes with no event of its approval's.
follow(["outbox"], async () => {
  if (sendsShown || cards.all.some(({ approval }) => awaitsOutbox(approval.outcome))) await refresh();
});
