// The notice on every page that a Drive sync needs a person.

import { api, Fault, url } from "../api.js";
import { el, find, parameter, permissions } from "../dom.js";
import { reconciler } from "../list.js";
import { follow } from "../live.js";
import { ownerName } from "../agent/sessions.js";

/** @param {API.Reply<"GET /api/v1/drive-syncs">["stopped"]} stopped */
function notice([first, ...others]) {
  return el("p", { className: "notice warning" },
    "The Drive sync of ", el("bdi", {}, ownerName(first)), first.status === "failed" ? " has failed. " : " is waiting for an admin's confirmation. ",
    others.length > 0 && `Other syncs that have stopped: ${others.length}. `,
    el("a", { href: url`/controls?chat=${first.chat_id}#drive` }, "Open its controls"));
}

export function announceStoppedSyncs() {
  if (!permissions.has("sessions:write")) return;
  const place = el("div", { id: "stopped-syncs", role: "status", hidden: true });
  const show = reconciler(place, notice);
  find("#waiting").after(place);
  follow(["services", "settings"], async () => {
    try {
      const { stopped } = await api("GET /api/v1/drive-syncs");
      const elsewhere = stopped.filter(({ chat_id: id }) => location.pathname !== "/controls" || id !== parameter("chat"));
      show(elsewhere.length > 0 ? [elsewhere] : []);
      place.hidden = elsewhere.length === 0;
    } catch (error) {
      // Other notices say that the host cannot be reached, or that the operator was signed out.
      if (!(error instanceof Fault)) throw error;
    }
  });
}
