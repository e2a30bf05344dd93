// The restart card of the Host page: every replica's waiting restart with the work that holds it, and how the last one ended.

import { api } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { reconciler } from "../list.js";
import { follow } from "../live.js";
import { button, errorNotice, onPress, time, toast } from "../widgets.js";
import { conversationPath } from "../agent/sessions.js";

/** @typedef {API.Reply<"GET /admin/api/restarts">["restarts"][number]} Restart */
/** @typedef {Restart["held_by"][number]} Work */

// No event is sent when the work changes, so a waiting restart is polled.
const pollMilliseconds = 1000;

/** @type {Record<string, string>} */
const kinds = {
  turn: "A turn",
  business_call: "A call to a business system",
  drive_sync: "A Drive sync",
  configuration: "A change of connections that the agent asked for",
  update: "An update",
};

/** @param {Work} work */
function place({ kind, chat }) {
  if (!chat) return kind === "turn" || kind === "drive_sync" ? [" in another operator's own chat"] : [];
  if (!chat.connection) return [" in your own web chat"];
  return [" in ", el("a", { href: conversationPath(chat) }, el("bdi", {}, chat.conversation_name)), ` on ${chat.connection}`];
}

/**
 * @param {string} id the restart's
 * @param {Work} work
 */
function workItem(id, work) {
  const { kind, since, run_id: run } = work;
  const question = { title: "Stop this turn?", text: ["It ends without an answer, and is not run again. What it has done already stays done."], verb: "Stop", danger: true };
  const stop = () => confirmThen(question, () => api("POST /admin/api/restarts/{id}/turns/{run}/stop", { id, run: run ?? "" }));
  return el("div", { className: "actions" },
    el("span", {}, kinds[kind], ...place(work), ", since ", time(since)),
    run && permissions.has("system:write") && permissions.has("sessions:write") && button("Stop turn", stop, "small danger apart"));
}

/** @param {Restart} restart */
function waiting({ id, replica, cause, asked_by: asker, asked_at: asked, deadline, pausing, held_by: work }) {
  const origin = { request: `${asker} asked for it on `, update: "An update asked for it on ", signal: "SIGHUP asked for it on " }[cause];
  const cancel = async () => {
    await api("POST /admin/api/restarts/{id}/cancel", { id });
    toast(cause === "update" ? "Cancelled. The update is rolled back." : "Cancelled.");
  };
  return el("div", { className: "stack tight" },
    el("p", { className: "notice warning" },
      el("strong", {}, `${replica} is waiting to restart. `), origin, time(asked), ". ",
      pausing ? "New turns wait for a moment. " : "Other conversations are answered meanwhile. ",
      "If work remains on ", time(deadline), cause === "request" ? ", the restart is cancelled." : ", it is interrupted."),
    work.length > 0 && el("strong", {}, "It waits for"),
    ...work.map((item) => workItem(id, item)),
    permissions.has("system:write") && el("div", { className: "actions" }, button("Cancel restart", cancel)));
}

/** @param {Restart} restart */
function restartState(restart) {
  const { replica, state, reason } = restart;
  const ended = restart.ended_at ?? restart.asked_at;
  if (state === "waiting") return waiting(restart);
  if (state === "cancelled") return el("p", { className: "notice warning" }, `The restart of ${replica} did not happen (`, time(ended), `): ${reason}.`);
  const remark = reason ? `, although ${reason}` : "";
  return state === "restarted"
    ? el("p", { className: "notice good" }, `${replica} restarted on `, time(ended), `${remark}.`)
    : el("p", { className: "notice warning" }, `${replica} began to restart on `, time(ended), `${remark}. It is not back yet.`);
}

export function setUpRestart() {
  const show = reconciler(find("#restart .state"), restartState);
  let unsettled = false;
  const refresh = follow(["settings"], async () => {
    try {
      const { restarts } = await api("GET /admin/api/restarts");
      unsettled = restarts.some(({ state }) => state === "waiting" || state === "restarting");
      show(restarts);
      find("#restart-now").hidden = restarts.some(({ state, here }) => here && state === "waiting");
      fill(find("#restart .failure"));
    } catch (error) {
      fill(find("#restart .failure"), errorNotice(error));
    }
  });
  setInterval(() => unsettled && !document.hidden && refresh(), pollMilliseconds);

  const question = {
    title: "Restart the host?",
    text: ["The host waits for running work to finish, and goes on answering meanwhile. Then it holds new turns back for a moment, and restarts. Connections drop briefly."],
    verb: "Restart",
    danger: true,
  };
  onPress(find("#restart-now"), () => confirmThen(question, async () => {
    await api("POST /admin/api/restart");
    await refresh();
  }));
}
