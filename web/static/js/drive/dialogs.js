// The dialogs of the Drive card: the preview of a sync that has stopped to ask, and the trash.

import { api, pagesOf } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { confirmThen, showDialog } from "../forms.js";
import { showList } from "../list.js";
import { button, errorNotice, facts, time } from "../widgets.js";

/** @import {Child} from "../dom.js" */

/**
 * @param {string} path
 * @param {Child[]} remark
 */
export function fileLine(path, ...remark) {
  return el("li", {}, el("code", {}, el("bdi", {}, path)), el("p", { className: "hint" }, ...remark));
}

/** @param {Child[]} more */
function listSection(...more) {
  const rows = el("ul", { className: "stack tight" });
  rows.dataset.rows = "";
  return el("div", { className: "inner" }, rows, ...more);
}

/**
 * Opens a dialog, and removes it from the page once it has closed. Returns whether it was submitted.
 * @param {{id: string, title: string, content: Child[], close: string, actions: Child[]}} parts
 * @param {() => Promise<unknown>} submit
 */
async function openDialog({ id, title, content, close, actions }, submit) {
  const heading = el("h2", { id: `${id}-title` }, title);
  const closer = el("button", { type: "button" }, close);
  closer.dataset.close = "";
  const dialog = el("dialog", { id }, el("form", {}, heading, ...content, el("div", { className: "actions" }, closer, ...actions)));
  dialog.setAttribute("aria-labelledby", heading.id);
  find("main").append(dialog);
  const submitted = await showDialog(dialog, submit);
  dialog.remove();
  return submitted;
}

/** @type {{limit: number, search: string, compact: boolean, pagerLabels: [string, string]}} */
const paging = { limit: 8, search: "Search files", compact: true, pagerLabels: ["Previous", "Next"] };

/** @type {Record<string, string>} */
const changes = {
  upload: "Is uploaded to Drive.",
  download: "Is downloaded to the workspace.",
  keep_both: "Differs, so each side gets both versions.",
  delete_in_workspace: "Is gone from Drive, and still in the workspace.",
  delete_in_drive: "Is gone from the workspace, and still in Drive.",
};

/**
 * Shows the chat's preview. The dialog keeps that one, so a confirmation cannot apply a later one unseen.
 * @param {API.Chat} chat
 * @returns {Promise<API.Reply<"POST /api/v1/chats/{id}/drive-confirm"> | undefined>} the pass, if it was confirmed
 */
export async function reviewPreview({ chat_id: id, drive, workspace }) {
  const preview = drive.last_sync?.preview;
  if (!preview) return undefined;
  const list = listSection();
  showList(list, {
    ...paging,
    read: (query) => api("GET /api/v1/chats/{id}/drive-preview", { id, preview: preview.id, ...query }),
    entries: (reply) => reply.changes,
    render: ({ path, action }) => fileLine(path, changes[action]),
  });

  let deletions = "";
  /** @type {(label: string, choice: string, className: string) => HTMLElement} */
  const choose = (label, choice, className) => el("button", { className, onclick: () => { deletions = choice; } }, label);
  const sides = { Workspace: [el("code", {}, workspace.workspace)], "Drive folder": [el("code", {}, drive.folder)] };
  const parts = preview.reason === "new_pairing"
    ? {
      title: "Sync with this folder?",
      content: [
        el("p", {}, "Whoever can open one side will get the other's files, from now on. Nothing is deleted."),
        facts({ ...sides, Uploads: [`${preview.uploads}`], Downloads: [`${preview.downloads}`], "Different on the two sides": [`${preview.differing}`] }),
        preview.synced_elsewhere > 0 && el("p", { className: "notice warning" },
          `Of the files that go up, ${preview.synced_elsewhere} were synced under an earlier link, and may be someone else's.`),
        list,
      ],
      actions: [choose("Confirm and sync", "", "primary")],
    }
    : {
      title: "Many files were deleted",
      content: [
        el("p", {}, "Delete them on the other side too, which moves them to the trash, or copy them back from there."),
        facts({ ...sides, "Gone from Drive": [`${preview.delete_in_workspace}`], "Gone from the workspace": [`${preview.delete_in_drive}`] }),
        list,
      ],
      actions: [choose("Put them back", "put_back", ""), choose("Delete them", "delete", "danger")],
    };

  /** @type {API.Reply<"POST /api/v1/chats/{id}/drive-confirm"> | undefined} */
  let pass;
  await openDialog({ id: "drive-preview", close: "Cancel", ...parts }, async () => {
    pass = await api("POST /api/v1/chats/{id}/drive-confirm", { id, body: { preview: preview.id, deletions } });
  });
  return pass;
}

// Ids can be long, and a request may have 1 MiB.
const restoredAtOnce = 200;

/** @param {number} bytes */
const size = (bytes) => `${Math.ceil(bytes / 1024).toLocaleString()} KiB`;

/** @param {string} id the chat's */
export async function showTrash(id) {
  const list = listSection(el("p", { className: "empty", hidden: true }, "The trash is empty."));
  const total = el("p", { className: "hint" });
  const outcome = el("div", { role: "status" });
  let newest = "";

  /** @param {() => Promise<string[]>} choose returns the files' ids */
  async function restore(choose) {
    try {
      const ids = await choose();
      /** @type {string[]} */
      const paths = [];
      while (ids.length > 0) {
        const { files } = await api("POST /api/v1/chats/{id}/drive-trash/restore", { id, body: { files: ids.splice(0, restoredAtOnce) } });
        paths.push(...files.map(({ path }) => path));
      }
      fill(outcome, el("p", { className: "notice good" }, paths.length === 1 ? `Restored as ${paths[0]}.` : `Files restored: ${paths.length}.`));
    } catch (error) {
      fill(outcome, errorNotice(error));
    }
    await refresh();
  }

  /** @param {string} at the time of a sync */
  async function deletedAt(at) {
    const ids = [];
    for await (const { files } of pagesOf((query) => api("GET /api/v1/chats/{id}/drive-trash", { id, ...query }))) {
      ids.push(...files.filter((file) => file.at === at && file.removal === "deleted").map((file) => file.id));
    }
    return ids;
  }

  const empty = el("button", { className: "danger" }, "Empty the trash");
  empty.hidden = true;

  // The list does not follow changes, so that no row moves under the pointer.
  const { refresh } = showList(list, {
    ...paging,
    async read(query) {
      const reply = await api("GET /api/v1/chats/{id}/drive-trash", { id, ...query });
      newest = reply.newest ?? "";
      fill(total, reply.count > 0 && `Files in the trash: ${reply.count}, with ${size(reply.bytes)}.`);
      empty.hidden = reply.count === 0 || !permissions.has("system:write");
      return reply;
    },
    entries: (reply) => reply.files,
    render(file) {
      const line = fileLine(file.path, `${file.removal === "deleted" ? "Deleted" : "Overwritten"} in ${file.side === "drive" ? "Drive" : "the workspace"}`,
        file.earlier_pairing && ", under an earlier link", " · ", time(file.at), ` · ${size(file.size)}`);
      line.append(el("div", { className: "actions" },
        button("Restore", () => restore(async () => [file.id])),
        file.removal === "deleted" && button("Restore all that this sync deleted", () => restore(() => deletedAt(file.at)))));
      return line;
    },
  });
  const about = el("p", {}, "A restored file goes to the workspace, and the next sync uploads it. It overwrites nothing.");
  if (await openDialog({ id: "drive-trash", title: "Trash", content: [about, total, list, outcome], close: "Close", actions: [empty] }, async () => {})) {
    await confirmThen({ title: "Empty the trash?", text: [`${total.textContent} They cannot be restored afterwards.`], verb: "Erase for good", danger: true },
      () => api("POST /api/v1/chats/{id}/drive-trash/empty", { id, body: { through: newest } }));
  }
}
