// What every signed-in page has: the menu, signing out, and the notices of pending approvals and stopped syncs.

import { api, Fault } from "./api.js";
import { el, fill, find, parameter } from "./dom.js";
import { onPress } from "./widgets.js";
import { onPending } from "./agent/approvals.js";
import { announceStoppedSyncs } from "./drive/notice.js";

const menuButton = find("#menu-button");
menuButton.addEventListener("click", () => {
  menuButton.ariaExpanded = String(menuButton.ariaExpanded !== "true");
});

onPress(find("#sign-out"), async () => {
  try {
    await api("POST /admin/api/logout");
  } catch (error) {
    if (!(error instanceof Fault && error.code === "unauthorized")) throw error;
  }
  location.assign("/sign-in");
});

/** @type {API.Approval[]} */
let pending = [];

// The notice leaves out the approvals whose cards this page already shows.
function announce() {
  const shown = location.pathname === "/chat" && parameter("session");
  const { length } = pending.filter(({ session_id: session }) => !shown || session !== shown);
  const notice = find("#waiting");
  const text = length === 1 ? "A tool call is waiting for approval. " : `${length} tool calls are waiting for approval. `;
  if (notice.firstChild?.textContent !== text) fill(notice, text, el("a", { href: "/approvals" }, "Review"));
  notice.hidden = length === 0 || location.pathname === "/approvals";
  document.title = (pending.length > 0 ? `(${pending.length}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

onPending((approvals) => {
  pending = approvals;
  announce();
});
addEventListener("popstate", announce);
announceStoppedSyncs();
