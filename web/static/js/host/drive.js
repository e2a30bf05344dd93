// The Drive form of the Host page.

import { api } from "../api.js";
import { el, find } from "../dom.js";
import { secretDocument } from "../fields.js";
import { reconciler } from "../list.js";
import { recordForm } from "../record-form.js";
import { badge, copyable } from "../widgets.js";

/** @param {API.Reply<"GET /admin/api/drive">} drive */
function driveState({ enabled, problem, account }) {
  const state = problem ? badge("Not ready", "warning") : badge("Ready", "good");
  return el("div", { className: "stack tight" },
    el("p", { className: "actions" }, enabled ? state : badge("Off"), enabled && problem),
    account && el("div", { className: "field" }, el("p", { className: "hint" }, "Share each folder with this account:"), copyable(account)));
}

export function editDrive() {
  const showDrive = reconciler(find("#drive .state"), driveState);
  recordForm(find("#drive"), {
    properties: {
      enabled: { type: "boolean", title: "Sync with Drive", description: "Without this, no conversation's folder is synced." },
      key: { writeOnly: true, title: "Service account key", description: "The whole JSON file from Google Cloud.", control: secretDocument("the key", { clearable: true }) },
      remote: { type: "string", title: "Another remote", description: "An rclone remote as name:path, or an absolute folder, to use in place of Drive. Its options are masked once saved; to change one, enter the whole remote again. With another remote or account, each conversation asks before it syncs." },
      interval_minutes: { type: "integer", title: "Minutes between syncs", description: "From 1 to 65,535. Blank means 15." },
    },
    topics: ["settings"],
    read: () => api("GET /admin/api/drive"),
    /** @param {API.Body<"PUT /admin/api/drive">} body */
    write: (body) => api("PUT /admin/api/drive", { body }),
    values: (drive) => ({ ...drive, key: Boolean(drive.account) }),
    onShow: (drive) => showDrive([drive]),
  });
}
