// The Drive card of a chat's Controls page.

import { api } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { innerList, reconciler } from "../list.js";
import { recordForm } from "../record-form.js";
import { badge, button, onPress, sentence, time, toast } from "../widgets.js";
import { fileLine, reviewPreview, showTrash } from "./dialogs.js";

/** @typedef {API.Reply<"POST /api/v1/chats/{id}/drive-sync">} Pass */

/** @type {Record<string, import("../widgets.js").Tone>} */
const tones = { synced: "good", failed: "bad" };

/** @param {Pass} pass */
function syncSummary({ status, message, files, skipped, trashed, notes = [] }) {
  const counts = status === "synced" && `Synced. Files that are the same on both sides: ${files}.`;
  return [counts, trashed && `Put in the trash: ${trashed}.`, skipped && `Left for the next sync: ${skipped}.`, message && sentence(message), ...notes].filter(Boolean).join(" ");
}

/** @param {Pass} pass */
function announce(pass) {
  fill(find("#tested"));
  toast(pass.status === "running" ? "The sync is still running. This page will show the result." : syncSummary(pass), tones[pass.status] ?? "");
}

/**
 * Creates a folded list of files, each with a remark.
 * @param {{title: string, count: number, open: boolean, lines: {path: string, remark: string}[]}} list
 */
function foldedList({ title, count, open, lines }) {
  return el("details", { open },
    el("summary", {}, `${title}: ${count}`),
    innerList(lines, { words: ({ path }) => [path], limit: 10, search: `Search: ${title}`, render: ({ path, remark }) => fileLine(path, remark) }),
    count > lines.length && el("p", { className: "hint" }, `Only ${lines.length} are listed.`));
}

/** @param {Pass | null | undefined} pass */
function listsOf(pass) {
  const conflicts = (pass?.conflicts ?? []).map(({ path, copy, outcome }) => ({ path, remark: copy ? `${outcome} The copy is ${copy}.` : outcome }));
  const stayed = (pass?.stayed ?? []).map(({ path, side, why }) => ({ path, remark: `${side === "drive" ? "In Drive" : "In the workspace"}. ${why}` }));
  return [
    { title: "Conflicts", count: pass?.conflict_count ?? 0, open: true, lines: conflicts },
    { title: "Not synced", count: pass?.stayed_count ?? 0, open: false, lines: stayed },
  ].filter(({ count }) => count > 0);
}

/** @param {API.Chat["drive"]} drive */
function driveState({ folder, verified, running, problem, share_with: account, last_sync: last }) {
  const link = verified ? badge("Linked", "good") : badge("Linked, not verified", "warning");
  return el("div", { className: "stack tight" },
    el("p", { className: "actions" }, folder ? link : badge("Not linked"), running && badge("Syncing", "warning")),
    problem && el("p", { className: folder ? "notice warning" : "hint" }, problem),
    last && el("p", { className: `notice ${tones[last.status] ?? "warning"}` }, time(last.at), " · ", syncSummary(last)),
    account && el("p", { className: "hint" }, "Share the folder with ", el("code", {}, account), " as an editor."));
}

/** @param {string} id the chat's */
export function setUpDrive(id) {
  const show = reconciler(find("#drive .state"), driveState);
  const lists = el("div", { className: "stack tight" });
  const showLists = reconciler(lists, foldedList);
  /** @type {API.Chat} */
  let shown;
  const review = button("Review", async () => {
    const pass = await reviewPreview(shown);
    if (pass) announce(pass);
    await refresh();
  }, "primary");
  review.hidden = true;
  find("#drive .state").after(lists);
  find("#sync").after(review, permissions.has("sessions:write") ? button("Trash", () => showTrash(id), "") : "");

  const { refresh } = recordForm(find("#drive"), {
    properties: {
      drive_link: { type: "string", default: "", title: "Drive folder", description: "The folder's link or id. Saving tests access to it, and no file moves until an admin has confirmed a preview. Clearing this unlinks the folder, and deletes no files." },
    },
    sharedRevision: true,
    offAtOnce: true,
    topics: ["chats", "services", "settings"],
    read: () => api("GET /api/v1/chats/{id}", { id }),
    values: (chat) => ({ drive_link: chat.drive_folder }),
    /** @param {API.Body<"PUT /api/v1/chats/{id}">} body */
    async write(body) {
      const chat = await api("PUT /api/v1/chats/{id}", { id, body });
      // Only the reply to a save says why the test of a link failed.
      fill(find("#tested"), chat.drive.folder && chat.drive.problem && el("p", { className: "notice bad" }, chat.drive.problem));
      return chat;
    },
    onShow(chat) {
      shown = chat;
      show([chat.drive]);
      showLists(listsOf(chat.drive.last_sync));
      lists.hidden = lists.childElementCount === 0;
      review.hidden = !chat.drive.last_sync?.preview || !permissions.has("system:write");
      find("#sync").hidden = !chat.drive.folder || !permissions.has("sessions:write");
    },
  });
  onPress(find("#sync"), async () => {
    toast("Syncing…", "");
    announce(await api("POST /api/v1/chats/{id}/drive-sync", { id }));
    await refresh();
  });
}
