// The agent's side of a conversation's page: what it is doing, its drafts, and Pause and Stop.

import { api, url } from "../api.js";
import { el, find, permissions } from "../dom.js";
import { reconciler } from "../list.js";
import { kinds } from "../waiting.js";
import { badge, onPress, sentence, toast } from "../widgets.js";
import { pausedNotice, setPaused } from "../agent/sessions.js";
import { draftForm } from "./draft.js";

/** @typedef {API.Reply<"GET /api/v1/connections/{id}/conversation">} State */
/** @typedef {{look: import("../widgets.js").Look, text: string, href?: string, link?: string}} Line */

/**
 * @param {API.Run} run
 * @param {boolean} asking whether an approval is pending in the conversation
 * @returns {Line}
 */
function describeTurn({ status, held, progress, session_id: session, thread_id: thread }, asking) {
  const where = { href: url`/chat?session=${session}`, link: thread ? `Follow thread ${thread}` : "Follow" };
  if (held) return { look: ["Held", "bad"], text: sentence(held), ...where, link: "Repair" };
  if (progress) return { look: [status === "running" ? "Retrying" : "Waiting", "warning"], text: sentence(progress), ...where };
  if (status !== "running") return { look: ["Waiting", "warning"], text: "A message is waiting for the agent.", ...where };
  return { look: ["Working", "good"], text: asking ? "The agent has a turn under way." : "The agent is working on an answer.", ...where };
}

/**
 * Lists the turns, and what waits on other pages.
 * @param {State} state
 * @returns {Line[]}
 */
function lines({ turns, drafts, waiting }) {
  const elsewhere = kinds.filter(({ key, menu }) => waiting[key] > 0 && ["/approvals", "/outbox"].includes(menu));
  const unshown = waiting.drafts - drafts.length;
  return [
    ...turns.flatMap((run) => (run ? [describeTurn(run, waiting.approvals > 0)] : [])),
    ...(waiting.unanswered > 0 ? [/** @type {Line} */ ({ look: ["Unanswered", "bad"], text: "The latest message has no reply, and the agent will not answer it." })] : []),
    ...elsewhere.map(({ key, one, title, tone, href }) => /** @type {Line} */ ({ look: [one, tone], text: `${title} here: ${waiting[key].toLocaleString()}.`, href, link: "Open" })),
    ...(unshown > 0 ? [/** @type {Line} */ ({ look: ["Draft", "warning"], text: `Drafts that follow those below: ${unshown.toLocaleString()}.` })] : []),
  ];
}

/**
 * Returns a function that shows a conversation's state.
 * @param {{connection: () => string, conversation: string, refresh: () => Promise<void>}} place connection returns the pinned name
 */
export function activity({ connection, conversation, refresh }) {
  const showPaused = reconciler(find("#paused"), pausedNotice);
  const showLines = reconciler(find("#activity"), (/** @type {Line} */ { look, text, href, link }) =>
    el("p", {}, badge(...look), " ", text, " ", href && el("a", { href }, link)));
  /** @type {Record<string, API.Run>} */
  let drafts = {};
  // A form is kept by its run's id alone, since its text may have been edited.
  const showDrafts = reconciler(find("#drafts"), (/** @type {string} */ id) => draftForm(drafts[id]));
  /** @type {State["chats"]} */
  let chats = [];

  onPress(find("#pause"), async () => {
    const chat = chats[0] ?? await api("POST /api/v1/chats", { body: { connection: connection(), conversation_id: conversation } });
    await setPaused(chat.chat_id, true);
    await refresh();
  });
  onPress(find("#stop"), async () => {
    const replies = await Promise.all(chats.map(({ chat_id: id }) => api("POST /api/v1/chats/{id}/stop", { id })));
    await refresh();
    toast(replies.some(({ stopped }) => stopped > 0) ? "Stopped. The agent answers the next message." : "The agent had already finished.");
  });

  return (/** @type {State} */ state, /** @type {boolean} */ former) => {
    ({ chats } = state);
    const [chat] = chats;
    const mayControl = permissions.has("sessions:write") && !former;
    const controls = chat ? url`chat=${chat.chat_id}` : url`connection=${connection()}&conversation=${conversation}`;
    Object.assign(find("#controls"), { href: `/controls?${controls}`, hidden: !chat && !mayControl });
    Object.assign(find("#agent"), { href: url`/chat?session=${chat?.session_id ?? ""}`, hidden: !chat?.session_id });
    find("#pause").hidden = !mayControl || !state.agent || Boolean(chat?.paused);
    find("#stop").hidden = !permissions.has("sessions:write") || state.turns.length + state.waiting.approvals + state.waiting.approved_calls === 0;
    showPaused(former ? [] : chats.filter(({ paused }) => paused).map(({ chat_id: id, flag }) => ({ chat_id: id, flag })));
    showLines(lines(state));
    const runs = state.drafts.flatMap((run) => run ?? []);
    drafts = Object.fromEntries(runs.map((run) => [run.id, run]));
    showDrafts(runs.map(({ id }) => id));
  };
}
