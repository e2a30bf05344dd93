import { api, url } from "../api.js";
import { callRow } from "../calls.js";
import { el, fill, find, lastPathSegment } from "../dom.js";
import { reconciler } from "../list.js";
import { follow } from "../live.js";
import { formerBadge, outgoingMessage } from "../messages.js";
import { badge, errorNotice, facts, sentence, time } from "../widgets.js";
import { partsOf, renderPart, runLooks } from "../agent/entries.js";
import { conversationPath } from "../agent/sessions.js";
import { draftForm } from "../conversation/draft.js";
import { receivedContent } from "../conversation/received.js";

/**
 * @param {string} from
 * @param {string} to
 */
function elapsed(from, to) {
  const milliseconds = Math.max(Date.parse(to) - Date.parse(from), 0);
  return milliseconds < 1000 ? `${milliseconds} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

/** @param {API.Message} message */
function describeMessage(message) {
  return el("div", { className: "stack tight" },
    el("div", { className: "received" }, ...receivedContent(message)),
    facts({
      Received: [time(message.received_at)],
      From: [el("bdi", {}, message.sender_name || message.sender_id), " ", !message.sender_verified && badge("Unverified"), el("small", {}, "ID ", message.sender_id)],
      In: [el("bdi", {}, message.conversation_name || message.conversation_id), ` on ${message.connection} `, formerBadge(message)],
      Thread: [message.thread_id],
    }));
}

/** @param {{message: API.Message, run?: API.Run | null, reason?: string}} trace */
function describeRun({ message, run, reason }) {
  if (!run) return el("p", { className: "muted" }, reason);
  const note = run.error || run.held || run.progress;
  return facts({
    Status: [badge(...runLooks[run.status]), " ", note && sentence(note)],
    Notice: [run.notice],
    Started: [run.started_at && `${elapsed(message.received_at, run.started_at)} after the message was received`],
    Took: [run.started_at && run.ended_at && elapsed(run.started_at, run.ended_at)],
    Authority: [run.terms.rank],
    Tokens: [`${run.input_tokens.toLocaleString()} in${run.cached_tokens ? ` (${run.cached_tokens.toLocaleString()} cached)` : ""}, ${run.output_tokens.toLocaleString()} out`],
    Session: [el("a", { href: url`/chat?session=${run.session_id}` }, "Open the chat")],
  });
}

const showMessage = reconciler(find("#message > div"), describeMessage);
const showRun = reconciler(find("#run > div"), describeRun);
const showSteps = reconciler(find("#steps > div"), renderPart);
const showCalls = reconciler(find("#calls tbody"), (/** @type {import("../calls.js").Call} */ call) => callRow(call, find("#calls"), refresh, true));
const showReplies = reconciler(find("#replies > div"), (/** @type {API.OutboxEntry | API.Run} */ reply) => ("draft" in reply ? draftForm(reply) : outgoingMessage(reply)));

/** @type {() => Promise<void>} */
const refresh = follow(["inbox", "runs", "sessions", "outbox", "approvals", "calls"], async () => {
  try {
    const { message, run, reason, entries, calls, replies } = await api("GET /api/v1/messages/{id}/trace", { id: lastPathSegment() });
    const steps = partsOf(entries, () => run ?? undefined).flat().filter((part) => !("said" in part && part.said.role === "user"));
    const answers = run?.draft ? [...replies, run] : replies;
    Object.assign(find(".back"), { href: conversationPath(message), textContent: "Conversation" });
    showMessage([message]);
    showRun([{ message, run, reason }]);
    showSteps(steps);
    showCalls(calls.toReversed());
    find("#calls").hidden = calls.length === 0;
    showReplies(answers);
    find("#steps").hidden = steps.length === 0;
    find("#replies > p").hidden = answers.length > 0;
    find("#trace").hidden = false;
    fill(find("#failure"));
  } catch (error) {
    fill(find("#failure"), errorNotice(error));
  }
});
