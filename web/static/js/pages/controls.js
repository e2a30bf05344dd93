// What a chat's workspace, VPN and Drive folder are doing now.

import { api, url } from "../api.js";
import { el, fill, find, parameter, permissions } from "../dom.js";
import { prose, titledChoice } from "../fields.js";
import { ask } from "../forms.js";
import { innerList, reconciler } from "../list.js";
import { follow } from "../live.js";
import { recordForm } from "../record.js";
import { badge, button, facts, onPress, problem, sentence, start, time, toast } from "../widgets.js";
import { conversationPath, ownerName, pausedNotice, setPaused } from "../agent/sessions.js";

/** @import {Chat, Pass} from "./types.js" */

/** @param {string} text */
const code = (text) => el("code", {}, text);

/** @param {Chat} chat */
function modesState({ workspace: { policy, shell } }) {
  const words = {
    "read-only": "In your own turns here, the agent can only read the workspace.",
    ask: "In your own turns here, the agent can write files and run commands, each with an approval.",
    auto: "In your own turns here, the agent writes files and runs commands without asking.",
  };
  return el("div", { className: "stack tight" },
    el("p", { className: policy === "auto" ? "notice warning" : "notice" }, words[policy]),
    shell !== "available" && el("p", { className: "notice bad" }, sentence(shell)));
}

/** @param {Chat} chat */
function workspaceState({ workspace: { workspace, custom, extra_mounts: extra, enforcement } }) {
  const { mounts, max_seconds: seconds, max_processes: processes, max_memory_bytes: memory } = enforcement;
  /** @param {(mount: typeof mounts[number]) => unknown} which */
  const list = (which) => code(mounts.filter(which).map(({ at }) => at).join(", "));
  return facts({
    Folder: [code(workspace), " ", badge(custom ? "Custom" : "Default")],
    "If the modes give it a shell, that can write to": [
      el("div", {}, list((mount) => mount.writable && !mount.private), ", which is that folder"),
      ...extra.map(({ at, source }) => el("div", {}, code(at), at !== source && ", which is ", at !== source && code(source))),
      el("div", {}, list((mount) => mount.private), ", emptied after each command"),
    ],
    "It can also read": [list((mount) => !mount.writable)],
    "Each command gets": [`${seconds} seconds, ${processes} processes and ${Math.round(memory / 2 ** 20).toLocaleString()} MiB of memory`],
  });
}

/** @param {Chat} chat */
function vpnState({ vpn_profile: profile, vpn_status: { enabled, state, reason, network } }) {
  /** @type {Record<typeof state, [string, import("../widgets.js").Tone]>} */
  const looks = { off: ["Off", ""], connecting: ["Connecting", "warning"], connected: ["Connected", "good"], failed: ["Failed", "bad"] };
  return el("div", { className: "stack tight" },
    el("p", { className: "actions" }, "Network", badge(network ? "On" : "Off", network ? "good" : ""), "VPN", badge(...looks[state])),
    profile && reason && el("p", { className: "notice bad" }, sentence(reason)),
    enabled && !network && el("p", { className: "notice warning" }, "The shell cannot use the VPN while the network is off."));
}

/** @param {Pass} pass */
function passWords({ status, message, files, skipped, notes = [] }) {
  const counts = status === "synced" && `Synced. Files that are the same on both sides: ${files}.`;
  return [counts, skipped && `Left for the next sync: ${skipped}.`, message && sentence(message), ...notes].filter(Boolean).join(" ");
}

/** @param {Chat} chat */
function driveState({ drive: { folder, verified, running, problem, share_with: account, last_sync: last } }) {
  const link = verified ? badge("Linked", "good") : badge("Linked, not verified", "warning");
  return el("div", { className: "stack tight" },
    el("p", { className: "actions" }, folder ? link : badge("Not linked"), running && badge("Syncing", "warning")),
    problem && el("p", { className: folder ? "notice warning" : "hint" }, problem),
    last && el("p", { className: last.status === "synced" ? "notice good" : "notice bad" }, time(last.at), " · ", passWords(last)),
    account && el("p", { className: "hint" }, "Share the folder with ", code(account), " as an editor."));
}

// The dialog #folders, in which an admin browses the allowed root.

/** @param {string} folder */
const label = (folder) => `${folder.split("/").at(-1)}/`;

/**
 * @param {string} start a folder to begin in; without one that can be listed, it is the allowed root
 * @returns {Promise<string | undefined>} the folder that was chosen
 */
async function chooseFolder(start) {
  const list = find("#subfolders");
  let current = "";

  /** @type {(text: string, path: string) => HTMLElement} */
  const opener = (text, path) => button(text, () => show(path).catch((error) => list.prepend(problem(error))), "folder");

  /** @param {string} path */
  async function show(path) {
    /** @type {{path: string, parent: string, folders: string[], truncated: boolean}} */
    const { path: resolved, parent, folders, truncated } = await api("GET", url`/admin/api/folders?path=${path}`);
    current = resolved;
    fill(find("#folder"), current);
    fill(list,
      parent && opener("Up one level", parent),
      innerList({
        entries: folders,
        search: "Search folders",
        limit: 50,
        words: (folder) => [label(folder)],
        render: (folder) => el("li", {}, opener(label(folder), folder)),
      }),
      folders.length === 0 && el("p", { className: "hint" }, "It has no subfolders."),
      truncated && el("p", { className: "hint" }, "There are more. Type the path of one that is not listed."));
    list.focus();
  }

  await show(start).catch(() => show(""));
  return await ask(find("#folders"), async () => {}) ? current : undefined;
}

/** @import {Chat} from "../agent/types.js" */
/** @import {Property} from "../record.js" */

/** @type {(title: string, description: string) => Property} */
const toggle = (title, description) => ({ type: "boolean", title, description });
const profiles = titledChoice({ "": "None" });

/** @type {Record<string, Record<string, Property>>} */
const cards = {
  modes: {
    bash: toggle("Bash", "The agent may write files and run commands in the workspace. Each call needs an approval."),
    auto_mode: toggle("Auto", "The same for everyone who may write here, with no approvals. Other tools still need theirs."),
    admin_mode: toggle("Admin", "The same as Auto, but only for a message from an admin."),
    managers: {
      type: "array", items: { type: "string" }, default: [], title: "Managers",
      description: "The sender ids of those who may use this conversation's manager controls. In a web chat, its operator's name.",
    },
  },
  workspace: {
    workdir: { type: "string", default: "", title: "Custom folder", description: "Leave it blank for the default. A change deletes nothing, and applies from the next message." },
  },
  reach: {
    network: toggle("Allow the network", "The shell may reach public addresses through the host's proxy. This applies at once."),
    vpn_profile: { title: "VPN profile", description: "An admin adds profiles on the Host page. Each serves one conversation.", control: profiles },
    vpn: toggle("Use the VPN", "The shell reaches the profile's routes through the tunnel."),
  },
  drive: {
    drive_link: { type: "string", default: "", title: "Drive folder", description: "Its link or its id. Saving tests it. Clearing it unlinks, and deletes nothing." },
  },
};

/** @param {{chat_id: string, paused: boolean, flag: string}} chat */
function attention(chat) {
  if (chat.paused) return pausedNotice(chat);
  return el("div", { className: "notice good actions" },
    el("span", {}, "The agent is not paused here. Pausing stops its turn, and leaves the answers to people."),
    permissions.has("sessions:write") && button("Pause", () => setPaused(chat.chat_id, true), "small apart"));
}

/** @param {string} path */
function followStates(path) {
  const showAttention = reconciler(find("#paused"), attention);
  const states = Object.entries({ modes: modesState, workspace: workspaceState, reach: vpnState, drive: driveState })
    .map(([id, render]) => reconciler(find(`#${id} .state`), render));
  return follow(["chats", "services", "settings"], async () => {
    try {
      /** @type {[Chat, {profiles: {name: string}[]}]} */
      const [chat, saved] = await Promise.all([api("GET", path), api("GET", "/admin/api/vpn-profiles")]);
      showAttention(chat.connection ? [{ chat_id: chat.chat_id, paused: chat.paused, flag: chat.flag }] : []);
      for (const show of states) show([chat]);
      profiles.offer({ "": "None", ...Object.fromEntries(saved.profiles.map(({ name }) => [name, name])) });
      find("#sync").hidden = !chat.drive.folder || !permissions.has("sessions:write");
      fill(find("#failure"));
    } catch (error) {
      fill(find("#failure"), problem(error));
    }
  });
}

/** @param {string} path */
function offerChanges(path) {
  for (const [id, properties] of Object.entries(cards)) {
    recordForm(find(`#${id}`), {
      properties,
      shared: true,
      topics: ["chats"],
      read: () => api("GET", path),
      values: (chat) => ({ ...chat, drive_link: chat.drive_folder }),
      async write(edit) {
        const chat = await api("PUT", path, edit);
        // Only the answer to a save says why the test of a link failed.
        if (id === "drive") fill(find("#tested"), chat.drive.folder && chat.drive.problem && el("p", { className: "notice bad" }, chat.drive.problem));
        return chat;
      },
    });
  }
  recordForm(find("#notes"), {
    properties: {
      instructions: { title: "Instructions", description: "INSTRUCTIONS.md: how the agent should behave here.", control: prose(8) },
      memory: { title: "Memory", description: "MEMORY.md: what it should remember. It can write this too, if it may write files.", control: prose(8) },
    },
    topics: ["chats", "runs"],
    read: () => api("GET", `${path}/notes`),
    write: (edit) => api("PUT", `${path}/notes`, edit),
    shown: ({ cut }) => { find("#cut").hidden = !cut; },
  });
  onPress(find("#browse"), async () => {
    /** @type {HTMLInputElement} */
    const input = find("[name=workdir]");
    if (input.matches(":disabled")) return;
    input.value = await chooseFolder(input.value.trim()) ?? input.value;
  });
}

start(async () => {
  /** @type {Chat} */
  const chat = await (parameter("chat")
    ? api("GET", url`/api/v1/chats/${parameter("chat")}`)
    : api("POST", "/api/v1/chats", { connection: parameter("connection"), conversation_id: parameter("conversation") }));
  const path = url`/api/v1/chats/${chat.chat_id}`;
  const { sessions: [latest] } = await api("GET", url`/api/v1/sessions?chat=${chat.chat_id}&limit=1`);
  history.replaceState(null, "", url`?chat=${chat.chat_id}`);
  fill(find("#about"), el("bdi", {}, ownerName(chat)));
  Object.assign(find("#conversation"), { href: conversationPath(chat), hidden: !chat.connection });
  Object.assign(find("#agent"), { href: url`/chat?session=${latest?.id ?? ""}`, hidden: !latest });

  const refresh = followStates(path);
  offerChanges(path);
  onPress(find("#sync"), async () => {
    toast("Syncing…", "");
    const pass = await api("POST", `${path}/drive-sync`);
    fill(find("#tested"));
    toast(pass.status === "running" ? "The sync goes on. This page will show how it ends." : passWords(pass), pass.status === "failed" ? "bad" : "good");
    await refresh();
  });
  await refresh();
  find("#cards").hidden = false;
});
