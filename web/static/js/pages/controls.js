// The Controls page of a chat: its modes, workspace, network, Drive folder and notes. Each card shows a state above its form.

import { api, url } from "../api.js";
import { el, fill, find, parameter, permissions } from "../dom.js";
import { textArea, titledChoice } from "../fields.js";
import { showDialog } from "../forms.js";
import { innerList, reconciler } from "../list.js";
import { follow } from "../live.js";
import { recordForm } from "../record-form.js";
import { badge, button, errorNotice, facts, loadPage, onPress, sentence, toast } from "../widgets.js";
import { conversationPath, ownerName, pausedNotice, setPaused } from "../agent/sessions.js";
import { setUpDrive } from "../drive/card.js";

/** @param {string} text */
const code = (text) => el("code", {}, text);

/** @param {number} bytes */
const mebibytes = (bytes) => `${Math.round(bytes / 2 ** 20).toLocaleString()} MiB`;

/** @param {API.Chat} chat */
function modesState({ auto_mode: auto, bash, workspace: { policy, shell } }) {
  /** @type {Record<string, string>} */
  const words = {
    "read-only": "In your own turns here, the agent can only read the workspace.",
    ask: "In everyone's turns here, the agent can write files and run commands, each with an approval.",
    auto: auto
      ? "In everyone's turns here, the agent writes files and runs commands without asking."
      : `In an admin's turns here, the agent writes files and runs commands without asking. In other people's, ${bash ? "each needs an approval" : "it can only read"}.`,
  };
  return el("div", { className: "stack tight" },
    el("p", { className: policy === "auto" ? "notice warning" : "notice" }, words[policy]),
    shell !== "available" && el("p", { className: "notice bad" }, sentence(shell)));
}

/** @param {API.Chat} chat */
function workspaceState({ workspace: { workspace, custom, extra_mounts: extra, withheld_mount: withheld, enforcement, space } }) {
  const { mounts, max_seconds: seconds, max_processes: processes, max_memory_bytes: memory } = enforcement;
  /** @param {(mount: typeof mounts[number]) => unknown} which */
  const list = (which) => code(mounts.filter(which).map(({ at }) => at).join(", "));
  return facts({
    Folder: [code(workspace), " ", badge(custom ? "Custom" : "Default")],
    "The shell, if a mode enables it, can write to": [
      el("div", {}, list((mount) => mount.writable && !mount.private), ", which is the folder above"),
      ...extra.map(({ at, source }) => el("div", {}, code(at), at !== source && ", which is ", at !== source && code(source))),
      el("div", {}, list((mount) => mount.private), ", emptied after each command"),
      withheld && el("div", { className: "hint" }, `${withheld}.`),
    ],
    "It can also read": [list((mount) => !mount.writable)],
    "Each command gets": [`${seconds} seconds, ${processes} processes and ${mebibytes(memory)} of memory`],
    "It can hold": [`${mebibytes(space.max_workspace_bytes)}, as long as ${mebibytes(space.min_free_bytes)} of its disk stay free`],
  });
}

/** @param {API.Chat} chat */
function vpnState({ vpn_profile: profile, vpn_status: { enabled, state, reason, network } }) {
  /** @type {Record<string, import("../widgets.js").Look>} */
  const looks = { off: ["Off", ""], connecting: ["Connecting", "warning"], connected: ["Connected", "good"], failed: ["Failed", "bad"] };
  return el("div", { className: "stack tight" },
    el("p", { className: "actions" }, "Network", badge(network ? "On" : "Off", network ? "good" : ""), "VPN", badge(...looks[state])),
    (profile || enabled) && reason && el("p", { className: "notice bad" }, sentence(reason)),
    enabled && network && !profile && el("p", { className: "notice warning" }, "The shell reaches nothing until the VPN has a profile, or is turned off."),
    enabled && !network && el("p", { className: "notice warning" }, "The shell cannot use the VPN while the network is off."));
}

/** @param {string} folder */
const label = (folder) => `${folder.split("/").at(-1)}/`;

/**
 * Opens the dialog in which an admin browses the allowed root.
 * @param {string} chat the id of the chat that the folder is for
 * @param {string} start the folder to begin in; if it cannot be listed, the dialog begins at the root
 * @returns {Promise<string | undefined>} the folder that was chosen
 */
async function chooseFolder(chat, start) {
  const list = find("#subfolders");
  let current = "";

  /** @type {(text: string, path: string) => HTMLElement} */
  const folderButton = (text, path) => button(text, () => show(path).catch((error) => list.prepend(errorNotice(error))), "folder");

  /** @param {string} path */
  async function show(path) {
    const { path: resolved, parent, folders, truncated, refusal } = await api("GET /admin/api/folders", { chat, path });
    current = resolved;
    fill(find("#folder"), current);
    fill(find("#refusal"), refusal && sentence(refusal));
    find("#refusal").hidden = !refusal;
    Object.assign(find("#folders .primary"), { hidden: Boolean(refusal), disabled: Boolean(refusal) });
    fill(list,
      parent && folderButton("Up one level", parent),
      innerList(folders, {
        search: "Search folders",
        limit: 50,
        words: (folder) => [label(folder)],
        render: (folder) => el("li", {}, folderButton(label(folder), folder)),
      }),
      folders.length === 0 && el("p", { className: "hint" }, "It has no subfolders to choose. Make one on the host's disk, or set --allowed-root. Other chats' folders are not listed."),
      truncated && el("p", { className: "hint" }, "Not every subfolder is listed. To use another, type its path in Custom folder."));
    list.focus();
  }

  await show(start).catch(() => show(""));
  return await showDialog(find("#folders"), async () => {}) ? current : undefined;
}

/** @import {Property} from "../record-form.js" */

/** @type {(title: string, description: string) => Property} */
const toggle = (title, description) => ({ type: "boolean", title, description });
const profiles = titledChoice({ "": "None" });

/** @type {Record<string, {[Key in keyof API.Body<"PUT /api/v1/chats/{id}">]?: Property}>} */
const cards = {
  modes: {
    bash: toggle("Bash", "The agent may write files and run commands in the workspace. Each call needs an approval."),
    auto_mode: toggle("Auto", "The agent may write files and run commands without approval, for everyone who may write here. Other tools still need their approvals."),
    admin_mode: toggle("Admin", "The same as Auto, but only for a message from an admin."),
    managers: {
      type: "array", items: { type: "string" }, default: [], title: "Managers",
      description: "The sender ids of the people who may use this conversation's manager controls. In a web chat, use the operator's name.",
    },
  },
  workspace: {
    workdir: { type: "string", default: "", title: "Custom folder", description: "Leave it blank for the default. A change deletes nothing, and applies from the next message." },
    share_workdir: toggle("Share it with another conversation", "Accepts a folder that another conversation has. The people in both then get the same files, instructions and memory."),
  },
  reach: {
    network: toggle("Allow the network", "The shell may reach public addresses through the host's proxy. This applies at once, and turning it off closes open connections."),
    vpn_profile: { title: "VPN profile", description: "An admin adds profiles on the Host page. Each can be used by one conversation.", control: profiles },
    vpn: toggle("Use the VPN", "The shell reaches the profile's networks through the tunnel."),
  },
};

/** @param {Pick<API.Chat, "chat_id" | "paused" | "flag">} chat */
function pauseNotice(chat) {
  if (chat.paused) return pausedNotice(chat);
  return el("div", { className: "notice good actions" },
    el("span", {}, "The agent is not paused here. Pausing stops its turn, and leaves the answers to people."),
    permissions.has("sessions:write") && button("Pause", () => setPaused(chat.chat_id, true), "small apart"));
}

/**
 * @param {string} id the chat's
 * @param {string} folder the workspace that has the file
 * @param {string} file
 */
function replaceNote(id, folder, file) {
  fill(find("#replace-title"), `Replace ${file}`);
  return showDialog(find("#replace"), async ({ text }) => {
    const { kept_as: kept } = await api("POST /api/v1/chats/{id}/notes/replace", { id, body: { file, text, folder } });
    toast(`Replaced. The old file is kept as ${kept}.`);
  });
}

/** @param {string} id the chat's */
async function goOnWithout(id) {
  await api("POST /api/v1/chats/{id}/notes/go-on-without", { id });
  toast("Messages here are answered without instructions.");
}

/** @param {Pick<API.Chat, "chat_id" | "connection" | "problem" | "broken_notes" | "missing_instructions"> & {folder: string}} chat */
function problemNotice({ chat_id: id, connection, folder, problem, broken_notes: broken, missing_instructions: missing }) {
  const effect = connection ? "Messages here wait, unanswered, until this is mended: " : "The agent gets no instructions or memory here until this is mended: ";
  return el("div", { className: `notice ${problem ? "bad" : "warning"} actions` },
    problem
      ? el("span", {}, el("strong", {}, effect), sentence(problem))
      : el("span", {}, "MEMORY.md is too long, so the agent is given only its start, marked as cut."),
    missing && permissions.has("sessions:write") && button("Go on without instructions", () => goOnWithout(id), "small apart"),
    ...broken.map((file) => permissions.has("sessions:write") && button(`Replace ${file}`, () => replaceNote(id, folder, file), "small apart")));
}

// No event is sent when someone mends a file on the host's disk, so a chat with a problem is also polled.
const recheckMilliseconds = 3000;

/**
 * @param {string} id the chat's
 * @param {() => unknown} onMended is called when a problem has gone
 */
function followStates(id, onMended) {
  const showProblem = reconciler(find("#problem"), problemNotice);
  let hasProblem = false;
  const showPaused = reconciler(find("#paused"), pauseNotice);
  const states = Object.entries({ modes: modesState, workspace: workspaceState, reach: vpnState })
    .map(([card, render]) => reconciler(find(`#${card} .state`), render));
  const refresh = follow(["chats", "runs", "services", "settings"], async () => {
    try {
      const [chat, saved] = await Promise.all([api("GET /api/v1/chats/{id}", { id }), api("GET /admin/api/vpn-profiles")]);
      showPaused(chat.connection ? [{ chat_id: chat.chat_id, paused: chat.paused, flag: chat.flag }] : []);
      const { problem, broken_notes: broken, missing_instructions: missing } = chat;
      showProblem(problem || broken.length > 0 ? [{ chat_id: id, connection: chat.connection, folder: chat.workspace.workspace, problem, broken_notes: broken, missing_instructions: missing }] : []);
      if (hasProblem && !problem) onMended();
      hasProblem = Boolean(problem);
      for (const show of states) show([chat]);
      profiles.setOptions({ "": "None", ...Object.fromEntries(saved.profiles.map(({ name }) => [name, name])) });
      fill(find("#failure"));
    } catch (error) {
      fill(find("#failure"), errorNotice(error));
    }
  });
  setInterval(() => hasProblem && refresh(), recheckMilliseconds);
  return refresh;
}

/** @param {{file: string, cut: boolean}} note one that is too long */
function lengthNotice({ file, cut }) {
  return el("p", { className: "notice warning" }, `${file} is longer than 32 KiB. `, cut
    ? "Only its first 128 KiB are shown, so it cannot be changed here. Shorten it in the workspace, or replace it."
    : "All of it is shown, so you can shorten it here.");
}

/** @param {string} id the chat's */
function editNotes(id) {
  const showLengths = reconciler(find("#cut"), lengthNotice);
  const form = recordForm(find("#notes"), {
    properties: {
      instructions: { title: "Instructions", description: "INSTRUCTIONS.md: how the agent should behave here.", control: textArea(8) },
      memory: { title: "Memory", description: "MEMORY.md: what the agent should remember. The agent can also edit this, if it may write files.", control: textArea(8) },
    },
    topics: ["chats", "runs"],
    identity: ({ folder }) => folder,
    movesOn: true,
    replaced: "this chat has been given another folder, with its own instructions and memory. What you typed is for the earlier folder; copy it if you want to keep it",
    read: () => api("GET /api/v1/chats/{id}/notes", { id }),
    /**
     * @param {API.Body<"PUT /api/v1/chats/{id}/notes">} edit
     * @returns {Promise<API.Reply<"PUT /api/v1/chats/{id}/notes">>}
     */
    write(edit, current) {
      // A text area changes line endings, so a note that was not edited is sent as it was read.
      const [instructions, memory] = form.fields.map(({ edited }) => edited);
      return api("PUT /api/v1/chats/{id}/notes", { id, body: { ...current, ...instructions && { instructions: edit.instructions }, ...memory && { memory: edit.memory } } });
    },
    onShow: ({ too_long: long = [], cut_files: cut = [] }) => showLengths(long.map((file) => ({ file, cut: cut.includes(file) }))),
  });
  return form.refresh;
}

/**
 * @param {string} id the chat's
 * @returns {() => unknown} reads the notes again
 */
function setUpForms(id) {
  const refreshNotes = editNotes(id);
  for (const [card, properties] of Object.entries(cards)) {
    recordForm(find(`#${card}`), {
      properties,
      sharedRevision: true,
      offAtOnce: true,
      topics: ["chats"],
      read: () => api("GET /api/v1/chats/{id}", { id }),
      /** @param {API.Body<"PUT /api/v1/chats/{id}">} body */
      async write(body) {
        const chat = await api("PUT /api/v1/chats/{id}", { id, body });
        // By the time that the save is shown, the notes are those of the new folder.
        if (card === "workspace") await refreshNotes();
        return chat;
      },
      onSaved: () => toast(card === "reach" ? "Saved." : "Saved. It applies from the next message."),
    });
  }
  onPress(find("#browse"), async () => {
    /** @type {HTMLInputElement} */
    const input = find("[name=workdir]");
    if (input.matches(":disabled")) return;
    input.value = await chooseFolder(id, input.value.trim()) ?? input.value;
  });
  return refreshNotes;
}

loadPage(async () => {
  const chat = await (parameter("chat")
    ? api("GET /api/v1/chats/{id}", { id: parameter("chat") })
    : api("POST /api/v1/chats", { body: { connection: parameter("connection"), conversation_id: parameter("conversation") } }));
  const id = chat.chat_id;
  const { sessions: [latest] } = await api("GET /api/v1/sessions", { chat: id, limit: "1" });
  history.replaceState(null, "", url`?chat=${chat.chat_id}`);
  fill(find("#about"), el("bdi", {}, ownerName(chat)));
  Object.assign(find("#conversation"), { href: conversationPath(chat), hidden: !chat.connection });
  Object.assign(find("#agent"), { href: url`/chat?session=${latest?.id ?? ""}`, hidden: !latest });

  const refresh = followStates(id, setUpForms(id));
  setUpDrive(id);
  await refresh();
  find("#cards").hidden = false;
});
