// What every signed-in page has: the menu with its counts, signing out, downloads, and the notices of pending approvals and stopped syncs.

import { api, Fault } from "./api.js";
import { el, fill, find, parameter } from "./dom.js";
import { handleDownloads } from "./download.js";
import { leave, mayDiscard } from "./unsaved.js";
import { kinds, onWaiting } from "./waiting.js";
import { guardDoubleClicks, onPress } from "./widgets.js";
import { maxPending, onPending } from "./agent/approvals.js";
import { announceStoppedSyncs } from "./drive/notice.js";

const menuButton = find("#menu-button");
menuButton.addEventListener("click", () => {
  menuButton.ariaExpanded = String(menuButton.ariaExpanded !== "true");
});

onPress(find("#sign-out"), async () => {
  if (!await mayDiscard()) return;
  try {
    await api("POST /admin/api/logout");
  } catch (error) {
    if (!(error instanceof Fault && error.code === "unauthorized")) throw error;
  }
  leave("/sign-in");
});

/** @type {API.Approval[]} */
let pending = [];
let counted = 0;

// The notice leaves out the approvals whose cards this page already shows.
function announce() {
  const shown = location.pathname === "/chat" && parameter("session");
  // The list is the more recent, so the count is used only when the list is full.
  const total = pending.length < maxPending ? pending.length : Math.max(counted, maxPending);
  const length = total - pending.filter(({ session_id: session }) => shown && session === shown).length;
  const notice = find("#waiting");
  const text = length === 1 ? "A tool call is waiting for approval. " : `${length} tool calls are waiting for approval. `;
  if (notice.firstChild?.textContent !== text) fill(notice, text, el("a", { href: "/approvals" }, "Review"));
  notice.hidden = length === 0 || location.pathname === "/approvals";
  document.title = (total > 0 ? `(${total}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

onPending((approvals) => {
  pending = approvals;
  announce();
});
onWaiting((totals) => {
  counted = totals.approvals;
  announce();
  for (const link of find("#menu").querySelectorAll("li > a")) {
    const count = kinds.filter(({ menu }) => menu === link.getAttribute("href")).reduce((sum, { key }) => sum + totals[key], 0);
    link.nextElementSibling?.remove();
    if (count > 0) link.after(el("span", { className: "badge warning" }, count.toLocaleString(), el("span", { className: "unseen" }, " waiting")));
  }
});
guardDoubleClicks();
handleDownloads();
addEventListener("popstate", announce);
announceStoppedSyncs();
