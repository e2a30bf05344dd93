// The Drive card of a chat's Controls page.

import { api } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { reconciler } from "../list.js";
import { recordForm } from "../record.js";
import { badge, onPress, sentence, time, toast } from "../widgets.js";

/** @param {string} text */
const code = (text) => el("code", {}, text);

/** @param {API.Reply<"POST /api/v1/chats/{id}/drive-sync">} result */
function syncSummary({ status, message, files, skipped, notes = [] }) {
  const counts = status === "synced" && `Synced. Files that are the same on both sides: ${files}.`;
  return [counts, skipped && `Left for the next sync: ${skipped}.`, message && sentence(message), ...notes].filter(Boolean).join(" ");
}

/** @param {API.Chat} chat */
function driveState({ drive: { folder, verified, running, problem, share_with: account, last_sync: last } }) {
  const link = verified ? badge("Linked", "good") : badge("Linked, not verified", "warning");
  return el("div", { className: "stack tight" },
    el("p", { className: "actions" }, folder ? link : badge("Not linked"), running && badge("Syncing", "warning")),
    problem && el("p", { className: folder ? "notice warning" : "hint" }, problem),
    last && el("p", { className: last.status === "synced" ? "notice good" : "notice bad" }, time(last.at), " · ", syncSummary(last)),
    account && el("p", { className: "hint" }, "Share the folder with ", code(account), " as an editor."));
}

/** @param {string} id the chat's */
export function setUpDrive(id) {
  const show = reconciler(find("#drive .state"), driveState);
  const { refresh } = recordForm(find("#drive"), {
    properties: {
      drive_link: { type: "string", default: "", title: "Drive folder", description: "The folder's link or id. Saving tests access to it. Clearing this unlinks the folder, and deletes no files." },
    },
    sharedRevision: true,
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
      show([chat]);
      find("#sync").hidden = !chat.drive.folder || !permissions.has("sessions:write");
    },
  });
  onPress(find("#sync"), async () => {
    toast("Syncing…", "");
    const result = await api("POST /api/v1/chats/{id}/drive-sync", { id });
    fill(find("#tested"));
    toast(result.status === "running" ? "The sync is still running. This page will show the result." : syncSummary(result), result.status === "failed" ? "bad" : "good");
    await refresh();
  });
}
