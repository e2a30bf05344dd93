// The editor of the operating guide, one file at a time.

import { api, Fault, url } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { prose, secretDocument, titledChoice } from "../fields.js";
import { ask, confirmThen } from "../forms.js";
import { reconciler, row, showList } from "../list.js";
import { on } from "../live.js";
import { addFields, recordForm, valuesOf } from "../record.js";
import { badge, button, copyable, explain, facts, onPress, sentence, time, toast } from "../widgets.js";
import { readCatalog } from "../connection/catalog.js";

/** @typedef {{file: string, origin: "shipped" | "override" | "new", content?: string, revision?: string}} GuideFile */

const guidePath = "/admin/api/guide";
const main = "SKILL.md";

function editGuide() {
  let name = main;
  /** @type {GuideFile} */
  let latest;
  const picker = titledChoice({ [main]: main });
  find("label[for=guide-file]").after(Object.assign(picker.input, { id: "guide-file" }));

  const form = recordForm(find("#guide"), {
    properties: { content: { title: "Text", description: "In Markdown. A change reaches every conversation with its next message.", control: prose(16) } },
    topics: ["settings"],
    async read() {
      /** @type {{files: GuideFile[]}} */
      const { files } = await api("GET", guidePath);
      picker.offer(Object.fromEntries(files.map(({ file }) => [file, file])));
      return files.find(({ file }) => file === name) ?? { file: name, origin: "new" };
    },
    write: (edit) => api("PUT", guidePath, { ...edit, file: name }),
    shown(/** @type {GuideFile} */ file) {
      latest = file;
      picker.write(name);
      fill(find("#origin"), { shipped: badge("As shipped"), override: badge("Changed here", "warning"), new: badge("Not saved yet", "warning") }[file.origin]);
      find("#reset").hidden = file.origin !== "override";
    },
  });

  /** @param {string} file */
  async function open(file) {
    const question = { title: `Drop your changes to ${name}?`, text: ["They have not been saved."], verb: "Drop them", danger: true };
    picker.write(name);
    if (form.fields[0].edited && !await confirmThen(question, async () => {})) return;
    name = file;
    await form.reload();
  }

  picker.input.addEventListener("change", () => open(String(picker.read())).catch((error) => toast(error.message, "bad")));
  onPress(find("#add-reference"), async () => {
    let file = "";
    if (await ask(find("#reference"), async ({ reference }) => { file = `references/${reference.replace(/\.md$/, "")}.md`; })) await open(file);
  });
  onPress(find("#reset"), () => {
    const { file, revision = "" } = latest;
    const question = { title: `Reset ${file}?`, text: ["The shipped text comes back. A file that was added here is deleted."], verb: "Reset", danger: true };
    return confirmThen(question, async () => {
      await api("DELETE", guidePath + url`?file=${file}&revision=${revision}`);
      await form.reload();
      if (latest.origin === "new") await open(main);
    });
  });
}

// The VPN profiles. Their text goes in, and never comes back.

/** @typedef {{name: string, revision: string, routes: string[], missing_secrets: string[]}} Profile */

const profilesPath = "/admin/api/vpn-profiles";

function editProfiles() {
  const fields = addFields(find("#profile"), {
    name: { type: "string", default: "", title: "Name", description: "Letters, digits and _ . - with a letter first." },
    profile: {
      writeOnly: true, title: "WireGuard profile", control: secretDocument("the profile"),
      description: "The .conf file, with [Interface] and [Peer]. A new one replaces the saved keys too.",
    },
    private_key: { type: "string", title: "Private key", description: "Only if the profile lacks it." },
    preshared_key: { type: "string", title: "Preshared key", description: "Only if the profile needs one and lacks it." },
  });
  const [nameField, textField, ...keyFields] = fields;
  for (const { control } of keyFields) Object.assign(control.input, { type: "password", autocomplete: "new-password" });

  /** @param {Profile} [saved] */
  async function edit(saved) {
    let revision = saved?.revision;
    const asked = ask(find("#profile"), async () => {
      const { name, ...secrets } = valuesOf(fields);
      if (!/^[a-z]/i.test(String(name))) throw new Fault({ field: "name", message: "the name must start with a letter" });
      try {
        const { missing_secrets: missing } = await api("PUT", profilesPath + url`/${String(name)}`, { ...secrets, revision });
        toast(missing.length > 0 ? `Saved, but it still lacks: ${missing.join(", ")}.` : "Saved.", missing.length > 0 ? "warning" : "good");
      } catch (error) {
        if (!(error instanceof Fault && error.code === "stale_revision")) throw error;
        if (!saved) throw new Fault({ field: "name", message: "there is already a profile with this name; choose another" });
        revision = (await api("GET", profilesPath)).profiles.find((/** @type {Profile} */ profile) => profile.name === name)?.revision;
        throw new Fault({ message: "not saved: someone else changed this profile while you were editing. What you typed is still here; save again to replace theirs." });
      }
    });
    fill(find("#profile-title"), saved ? `Change ${saved.name}` : "New VPN profile");
    nameField.load(saved?.name);
    nameField.element.hidden = Boolean(saved);
    textField.load(Boolean(saved));
    await asked;
    for (const field of fields) field.load(undefined);
  }

  /** @param {Profile} profile */
  function remove({ name, revision }) {
    const question = { title: `Delete ${name}?`, text: ["A conversation that uses it can then reach nothing, until its VPN is turned off."], verb: "Delete", danger: true };
    return confirmThen(question, () => api("DELETE", profilesPath + url`/${name}?revision=${revision}`));
  }

  /** @param {Profile} profile */
  const render = (profile) => row(
    profile.name,
    profile.routes.length > 0 && el("code", {}, profile.routes.join(", ")),
    profile.missing_secrets.length > 0 ? el("div", {}, badge("Incomplete", "bad"), el("small", {}, `Missing: ${profile.missing_secrets.join(", ")}`)) : badge("Ready", "good"),
    permissions.has("system:write") && el("div", { className: "actions" }, button("Change", () => edit(profile)), button("Delete", () => remove(profile), "small danger")));

  showList(find("#profiles"), {
    path: profilesPath,
    key: "profiles",
    topics: ["settings"],
    search: "Search by name or route",
    words: ({ name, routes }) => [name, ...routes],
    turns: ["Previous", "Next"],
    render,
  });
  onPress(find("#add-profile"), () => edit());
}

// Updating and restarting the host's process.

/**
 * @typedef {{state: string, from?: string, to?: string, message?: string, started?: string, finished?: string}} Update
 * @typedef {{revision: string, source: string, public_key: string, version: string, last: Update}} Source
 */

const path = "/admin/api/update-source";
const pollMilliseconds = 1000;

/** @type {Record<string, [string, import("../widgets.js").Tone]>} */
const looks = {
  running: ["Under way", "warning"],
  updated: ["Updated", "good"],
  refused: ["Refused", "bad"],
  rolled_back: ["Rolled back", "bad"],
  failed: ["Failed", "bad"],
};

/** @param {Source} view */
function describe({ version, source, last: { state, from, to, message, started, finished } }) {
  const at = finished ?? started;
  return facts({
    "This version": [version],
    Source: [source ? el("code", {}, source) : "None. To update by hand, replace the binary and restart."],
    "Last update": looks[state] ? [badge(...looks[state]), " ", to && `${from} → ${to} `, at && time(at), message && el("p", {}, sentence(message))] : ["None yet."],
  });
}

function offerUpdates() {
  const showState = reconciler(find("#update .state"), describe);
  let revision = "";
  let running = false;
  const form = recordForm(find("#update"), {
    properties: {
      url: { type: "string", title: "Source address", description: "The folder that holds the releases. It may carry credentials, so leave it blank to keep the saved one." },
      public_key: { type: "string", default: "", title: "Public key", description: "The Ed25519 key that a release must be signed with." },
    },
    topics: ["settings"],
    read: () => api("GET", path),
    write: (edit) => api("PUT", path, edit),
    shown(/** @type {Source} */ view) {
      ({ revision } = view);
      running = view.last.state === "running";
      showState([view]);
      for (const id of ["#update-now", "#remove-source"]) find(id).hidden = !view.source;
    },
  });
  // Another process does the update, and announces nothing.
  setInterval(() => running && form.refresh(), pollMilliseconds);

  const update = { title: "Update now?", text: ["The host fetches the release, checks its signature and restarts with it. If it does not come up, this version comes back."], verb: "Update" };
  onPress(find("#update-now"), () => confirmThen(update, async () => {
    await api("POST", "/admin/api/update");
    await form.refresh();
  }));
  const removal = { title: "Remove the update source?", text: ["The host can then be updated only by hand."], verb: "Remove", danger: true };
  onPress(find("#remove-source"), () => confirmThen(removal, async () => {
    await api("DELETE", path + url`?revision=${revision}`);
    await form.reload();
  }));
}

function offerRestart() {
  const outcome = find("#restart .state");
  const question = { title: "Restart the host?", text: ["It takes no new runs, waits for those under way, and starts again. Connections drop for a moment."], verb: "Restart", danger: true };
  onPress(find("#restart button"), () => confirmThen(question, async () => {
    const { message } = await api("POST", "/admin/api/restart");
    fill(outcome, el("p", { className: "notice warning" }, message));
  }));
  on("open", () => outcome.hasChildNodes() && fill(outcome, el("p", { className: "notice good" }, "The host is answering again.")));
}

// The replicas, and how long things are kept.

/** @typedef {{name: string, version: string, started_at: string, draining: boolean, connections: number}} Replica */

// Nothing announces a replica that holds no connection.
const recheckMilliseconds = 10000;

/** @param {Replica} replica */
function render({ name, version, started_at: started, draining, connections }) {
  const holds = connections === 1 ? "1 connection" : `${connections.toLocaleString()} connections`;
  return row(el("span", {}, name, " ", draining && badge("Stopping", "warning")), connections > 0 ? held(name, holds) : holds, version, time(started));
}

/**
 * Names a replica's connections once it is opened.
 * @param {string} name
 * @param {string} holds
 */
function held(name, holds) {
  const names = el("p", {});
  const element = el("details", {}, el("summary", {}, holds), names);
  element.addEventListener("toggle", async () => {
    if (!element.open) return;
    try {
      const { connections } = await readCatalog();
      const links = connections.filter(({ replica }) => replica === name).map(({ id }) => el("a", { href: url`/connections/${id}` }, id));
      fill(names, ...links.flatMap((link) => [", ", link]).slice(1));
    } catch (error) {
      fill(names, explain(error));
    }
  });
  return element;
}

function showReplicas() {
  const { refresh } = showList(find("#replicas"), {
    path: "/admin/api/replicas",
    key: "replicas",
    topics: ["status"],
    search: "Search replicas",
    words: ({ name, version }) => [name, version],
    turns: ["Previous", "Next"],
    render,
  });
  setInterval(() => document.hidden || refresh(), recheckMilliseconds);
}

function editRetention() {
  recordForm(find("#retention"), {
    properties: {
      messages_days: { type: "integer", title: "Days to keep messages", description: "Received and sent. At least 7, so that a repeat is still recognized." },
      files_days: { type: "integer", title: "Days to keep files", description: "Attachments, received and sent." },
      runs_days: { type: "integer", title: "Days to keep runs", description: "With their transcripts and approvals." },
      logs_days: { type: "integer", title: "Days to keep logs", description: "Each connection's log." },
      audit_days: { type: "integer", title: "Days to keep the audit log", description: "With business tool calls and token usage. At least 7." },
    },
    topics: ["settings"],
    read: () => api("GET", "/admin/api/retention"),
    write: (edit) => api("PUT", "/admin/api/retention", edit),
  });
}

/** @param {{enabled: boolean, problem: string, account: string}} drive */
function driveState({ enabled, problem, account }) {
  const state = problem ? badge("Not ready", "warning") : badge("Ready", "good");
  return el("div", { className: "stack tight" },
    el("p", { className: "actions" }, enabled ? state : badge("Off"), enabled && problem),
    account && el("div", { className: "field" }, el("p", { className: "hint" }, "Share each folder with this account:"), copyable(account)));
}

const showDrive = reconciler(find("#drive .state"), driveState);
recordForm(find("#drive"), {
  properties: {
    enabled: { type: "boolean", title: "Sync with Drive", description: "Without this, no conversation's folder is synced." },
    key: { writeOnly: true, title: "Service account key", description: "The whole JSON file from Google Cloud.", control: secretDocument("the key", { clearable: true }) },
    remote: { type: "string", title: "Another remote", description: "An rclone remote as name:path, or an absolute folder, to use in place of Drive." },
    interval_minutes: { type: "integer", title: "Minutes between syncs" },
  },
  topics: ["settings"],
  read: () => api("GET", "/admin/api/drive"),
  write: (edit) => api("PUT", "/admin/api/drive", edit),
  values: (drive) => ({ ...drive, key: Boolean(drive.account) }),
  shown: (drive) => showDrive([drive]),
});

editGuide();
editProfiles();
offerUpdates();
offerRestart();
showReplicas();
editRetention();
