import { api, url } from "../api.js";
import { el, fill, find, subject } from "../dom.js";
import { reconciler } from "../list.js";
import { follow } from "../live.js";
import { outgoing } from "../outgoing.js";
import { badge, facts, problem, sentence, time } from "../widgets.js";
import { draft, partsOf, renderPart, runLooks } from "../agent/entries.js";
import { conversationPath } from "../agent/sessions.js";

/** @import {Run} from "../agent/types.js" */

/**
 * @param {string} from
 * @param {string} to
 */
function lapse(from, to) {
  const milliseconds = Math.max(Date.parse(to) - Date.parse(from), 0);
  return milliseconds < 1000 ? `${milliseconds} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

/** @param {any} message */
function arrival(message) {
  return el("div", { className: "stack tight" },
    message.text && el("p", { className: "bubble", dir: "auto" }, message.text),
    facts({
      Received: [time(message.received_at)],
      From: [el("bdi", {}, message.sender_name || message.sender_id), " ", !message.sender_verified && badge("Unverified"), el("small", {}, "ID ", message.sender_id)],
      In: [el("bdi", {}, message.conversation_name || message.conversation_id), ` on ${message.connection}`],
      Thread: [message.thread_id],
      Files: [message.attachments?.length && String(message.attachments.length)],
    }));
}

/** @param {any} message one that started no run */
function whyNoRun({ addressed, command, approval }) {
  if (approval) return "It was a decision on an approval, which the agent is never given.";
  if (command) return "It was a command, which the host answers itself.";
  if (!addressed) return "It was not addressed to the bot: it was not private, a mention, or a reply to the bot.";
  return "No run has started. That is so when no model is set, the agent is paused or switched off here, or the sender has reached a limit.";
}

/** @param {{message: any, run?: Run}} trace */
function describeRun({ message, run }) {
  if (!run) return el("p", { className: "muted" }, whyNoRun(message));
  return facts({
    Status: [badge(...runLooks[run.status]), " ", run.error && sentence(run.error)],
    Started: [run.started_at && `${lapse(message.received_at, run.started_at)} after the message arrived`],
    Took: [run.started_at && run.ended_at && lapse(run.started_at, run.ended_at)],
    Authority: [run.terms.rank],
    Tokens: [`${run.input_tokens.toLocaleString()} in, ${run.output_tokens.toLocaleString()} out`],
    Session: [el("a", { href: url`/chat?session=${run.session_id}` }, "Open the chat")],
  });
}

const showArrival = reconciler(find("#arrival > div"), arrival);
const showRun = reconciler(find("#run > div"), describeRun);
const showSteps = reconciler(find("#steps > div"), renderPart);
const showReplies = reconciler(find("#replies > div"), (/** @type {any} */ reply) => (reply.draft ? draft(reply) : outgoing(reply)));

follow(["runs", "sessions", "outbox"], async () => {
  try {
    const { message, run, entries, replies } = await api("GET", url`/api/v1/messages/${subject()}/trace`);
    const steps = partsOf(entries, () => run).flat().filter((part) => !("said" in part && part.said.role === "user"));
    const answers = run?.draft ? [...replies, run] : replies;
    Object.assign(find(".back"), { href: conversationPath(message), textContent: "Conversation" });
    showArrival([message]);
    showRun([{ message, run }]);
    showSteps(steps);
    showReplies(answers);
    find("#steps").hidden = steps.length === 0;
    find("#replies").hidden = !run;
    find("#replies > p").hidden = answers.length > 0;
    find("#trace").hidden = false;
    fill(find("#failure"));
  } catch (error) {
    fill(find("#failure"), problem(error));
  }
});
