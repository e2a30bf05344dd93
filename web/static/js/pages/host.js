// The Host page: the operating guide, VPN profiles, Drive, updates, restart, replicas and retention.

import { api, Fault, url } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { secretDocument, textArea, titledChoice } from "../fields.js";
import { confirmThen, showDialog } from "../forms.js";
import { reconciler, row, showList } from "../list.js";
import { isStale } from "../record.js";
import { recordForm } from "../record-form.js";
import { mayDiscard } from "../unsaved.js";
import { badge, button, errorText, facts, onPress, sentence, time, toast } from "../widgets.js";
import { readCatalog } from "../connection/catalog.js";
import { editDrive } from "../host/drive.js";
import { setUpRestart } from "../host/restart.js";
import { editRetention } from "../host/retention.js";

/** @typedef {API.Reply<"GET /admin/api/guide">["files"][number]} GuideFile */
/** @typedef {API.Reply<"GET /admin/api/vpn-profiles">["profiles"][number]} Profile */

const mainFile = "SKILL.md";
/** @type {Record<string, import("../widgets.js").Look>} */
const origins = { shipped: ["As shipped", ""], override: ["Changed here", "warning"], new: ["Not saved yet", "warning"] };

function editGuide() {
  let name = mainFile;
  /** @type {GuideFile} */
  let latest;
  const picker = titledChoice({ [mainFile]: mainFile });
  find("label[for=guide-file]").after(Object.assign(picker.input, { id: "guide-file" }));

  const form = recordForm(find("#guide"), {
    properties: { content: { title: "Text", description: "In Markdown. A change applies to every conversation from its next message.", control: textArea(16) } },
    topics: ["settings"],
    what: "this file of the guide",
    identity: ({ file }) => file,
    replaced: "another file was chosen",
    async read() {
      const { files } = await api("GET /admin/api/guide");
      picker.setOptions(Object.fromEntries(files.map(({ file }) => [file, file])));
      return files.find(({ file }) => file === name) ?? { file: name, origin: "new" };
    },
    /** @param {Omit<API.Body<"PUT /admin/api/guide">, "file">} edit */
    write: (edit, { file }) => api("PUT /admin/api/guide", { body: { ...edit, file } }),
    onShow(file) {
      latest = file;
      picker.write(name);
      fill(find("#origin"), badge(...origins[file.origin]));
      find("#reset").hidden = file.origin !== "override";
    },
  });

  /** @param {string} file */
  async function open(file) {
    picker.write(name);
    if (!await mayDiscard([form])) return;
    name = file;
    await form.reload();
  }

  picker.input.addEventListener("change", () => open(String(picker.read())).catch((error) => toast(errorText(error), "bad")));
  onPress(find("#add-reference"), async () => {
    let file = "";
    if (await showDialog(find("#reference"), async ({ reference }) => { file = `references/${reference.replace(/\.md$/, "")}.md`; })) await open(file);
  });
  onPress(find("#reset"), () => {
    const { file, revision } = latest;
    const question = { title: `Reset ${file}?`, text: ["The text that ships with Bulkhead is restored. A file that was added here is deleted."], verb: "Reset", danger: true };
    return confirmThen(question, async () => {
      await api("DELETE /admin/api/guide", { file, revision });
      await form.reload();
      if (latest.origin === "new") await open(mainFile);
    });
  });
}

/** The API never returns a profile's text or keys, so the dialog always starts without them. */
function editProfiles() {
  const form = recordForm(find("#profile form"), {
    properties: {
      name: { type: "string", default: "", title: "Name", description: "Start with a letter, then use letters, digits, _ . or -." },
      profile: {
        writeOnly: true, title: "WireGuard profile", control: secretDocument("the profile"),
        description: "The .conf file, with [Interface] and [Peer]. A new one replaces the saved keys too.",
      },
      private_key: { type: "string", writeOnly: true, title: "Private key", description: "Only if the profile lacks it." },
      preshared_key: { type: "string", writeOnly: true, title: "Preshared key", description: "Only if the profile needs one and lacks it." },
    },
    startsEmpty: true,
    what: "this VPN profile",
    /** @param {Partial<Profile>} [shown] has no revision while the profile is new */
    async read(shown = {}) {
      if (!shown.revision) return shown;
      const saved = (await api("GET /admin/api/vpn-profiles")).profiles.find(({ name }) => name === shown.name);
      if (!saved) throw new Fault({ message: "not saved: someone has deleted this profile" });
      return saved;
    },
    values: ({ name, revision }) => ({ name, profile: Boolean(revision) }),
    /** @param {API.Body<"PUT /admin/api/vpn-profiles/{name}"> & {name: string}} edit */
    async write({ name, ...body }) {
      if (!/^[a-z]/i.test(name)) throw new Fault({ field: "name", message: "the name must start with a letter" });
      const saved = await api("PUT /admin/api/vpn-profiles/{name}", { name, body }).catch((/** @type {unknown} */ error) => {
        throw isStale(error) && !body.revision ? new Fault({ field: "name", message: "there is already a profile with this name; choose another" }) : error;
      });
      const missing = saved.missing_secrets;
      toast(missing.length > 0 ? `Saved, but it still lacks: ${missing.join(", ")}.` : "Saved.", missing.length > 0 ? "warning" : "good");
      return saved;
    },
    onSaved() {},
  });

  /** @param {Profile} [saved] */
  function edit(saved) {
    fill(find("#profile-title"), saved ? `Change ${saved.name}` : "New VPN profile");
    form.fields[0].element.hidden = Boolean(saved);
    return form.showIn(find("#profile"), saved ?? {});
  }

  /** @param {Profile} profile */
  function remove({ name, revision }) {
    const question = { title: `Delete ${name}?`, text: ["It is taken from its conversation. If the VPN is on there, that conversation has no network access until its VPN is turned off or given another profile."], verb: "Delete", danger: true };
    return confirmThen(question, () => api("DELETE /admin/api/vpn-profiles/{name}", { name, revision }));
  }

  /** @param {Profile} profile */
  const render = (profile) => row(
    profile.name,
    profile.routes.length > 0 && el("code", {}, profile.routes.join(", ")),
    profile.problem ? el("div", {}, badge("Damaged", "bad"), el("small", {}, sentence(profile.problem)))
      : profile.missing_secrets.length > 0 ? el("div", {}, badge("Incomplete", "bad"), el("small", {}, `Missing: ${profile.missing_secrets.join(", ")}`)) : badge("Ready", "good"),
    permissions.has("system:write") && el("div", { className: "actions" }, button("Change", () => edit(profile)), button("Delete", () => remove(profile), "small danger")));

  showList(find("#profiles"), {
    read: () => api("GET /admin/api/vpn-profiles"),
    entries: ({ profiles }) => profiles,
    topics: ["settings"],
    search: "Search by name or network",
    words: ({ name, routes }) => [name, ...routes],
    pagerLabels: ["Previous", "Next"],
    render,
  });
  onPress(find("#add-profile"), () => edit());
}

const pollMilliseconds = 1000;

/** @type {Record<string, import("../widgets.js").Look>} */
const updateLooks = {
  running: ["Running", "warning"],
  updated: ["Updated", "good"],
  refused: ["Refused", "bad"],
  rolled_back: ["Rolled back", "bad"],
  failed: ["Failed", "bad"],
};

/** @param {API.Reply<"GET /admin/api/update-source">} view */
function updateState({ version, source, problem, last: { state, from, to, message, started, finished } }) {
  const at = finished ?? started;
  return facts({
    "This version": [version],
    Source: [problem ? sentence(problem) : source ? el("code", {}, source) : "None. To update by hand, replace the binary and restart."],
    "Last update": updateLooks[state] ? [badge(...updateLooks[state]), " ", to && `${from} → ${to} `, at && time(at), message && el("p", {}, sentence(message))] : ["None yet."],
  });
}

function editUpdates() {
  const showState = reconciler(find("#update .state"), updateState);
  let revision = "";
  let running = false;
  const form = recordForm(find("#update"), {
    properties: {
      url: { type: "string", title: "Source address", description: "The URL of the folder that holds the releases. It may contain credentials, so this field stays empty. Leave it blank to keep the saved one." },
      public_key: { type: "string", default: "", title: "Public key", description: "The Ed25519 key that a release must be signed with." },
    },
    topics: ["settings"],
    read: () => api("GET /admin/api/update-source"),
    /** @param {API.Body<"PUT /admin/api/update-source">} body */
    write: (body) => api("PUT /admin/api/update-source", { body }),
    onShow(view) {
      ({ revision } = view);
      running = view.last.state === "running";
      showState([view]);
      for (const id of ["#update-now", "#remove-source"]) find(id).hidden = !view.source && (id === "#update-now" || !view.problem);
    },
  });
  // The update runs in another process, which sends no events, so poll it.
  setInterval(() => running && form.refresh(), pollMilliseconds);

  const update = { title: "Update now?", text: ["The host downloads the release, verifies its signature and restarts once running work has finished. If the new version fails to start, this one is restored."], verb: "Update" };
  onPress(find("#update-now"), () => confirmThen(update, async () => {
    await api("POST /admin/api/update");
    await form.refresh();
  }));
  const removal = { title: "Remove the update source?", text: ["The host can then be updated only by hand."], verb: "Remove", danger: true };
  onPress(find("#remove-source"), () => confirmThen(removal, async () => {
    await api("DELETE /admin/api/update-source", { revision });
    await form.reload();
  }));
}

// No event is sent for a replica that runs no connection, so the list is also polled.
const recheckMilliseconds = 10000;

/** @param {API.Reply<"GET /admin/api/replicas">["replicas"][number]} replica */
function replicaRow({ name, version, started_at: started, draining, connections }) {
  const count = connections === 1 ? "1 connection" : `${connections.toLocaleString()} connections`;
  return row(el("span", {}, name, " ", draining && badge("Stopping", "warning")), connections > 0 ? connectionNames(name, count) : count, version, time(started));
}

/**
 * Lists a replica's connections when the operator expands their count.
 * @param {string} name
 * @param {string} count
 */
function connectionNames(name, count) {
  const names = el("p", {});
  const element = el("details", {}, el("summary", {}, count), names);
  element.addEventListener("toggle", async () => {
    if (!element.open) return;
    try {
      const { connections } = await readCatalog();
      const links = connections.filter(({ replica }) => replica === name).map(({ id }) => el("a", { href: url`/connections/${id}` }, id));
      fill(names, ...links.flatMap((link) => [", ", link]).slice(1));
    } catch (error) {
      fill(names, errorText(error));
    }
  });
  return element;
}

function showReplicas() {
  const { refresh } = showList(find("#replicas"), {
    read: () => api("GET /admin/api/replicas"),
    entries: ({ replicas }) => replicas,
    topics: ["status"],
    search: "Search replicas",
    words: ({ name, version }) => [name, version],
    pagerLabels: ["Previous", "Next"],
    render: replicaRow,
  });
  setInterval(() => document.hidden || refresh(), recheckMilliseconds);
}

editDrive();
editGuide();
editProfiles();
editUpdates();
setUpRestart();
showReplicas();
editRetention();
