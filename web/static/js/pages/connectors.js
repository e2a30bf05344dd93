// The trusted keys, and whether signatures are required.

import { api, Fault, url } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { ask, confirmThen } from "../forms.js";
import { innerList, showList } from "../list.js";
import { follow } from "../live.js";
import { badge, button, explain, onPress, problem, sentence, time, toast } from "../widgets.js";
import { bullets, describe } from "../connection/catalog.js";

/** @typedef {{name: string, key: string}} Key */
/** @typedef {{required: boolean, keys: Key[], revision: string}} Policy */

const signingPath = "/admin/api/signing";
const admin = permissions.has("system:write");

/**
 * Applies one change to the policy as it is now, so that a dialog left open overwrites nothing.
 * @param {(policy: Policy) => Partial<Policy>} change
 */
async function save(change) {
  const policy = await api("GET", signingPath);
  try {
    await api("PUT", signingPath, { ...policy, ...change(policy) });
  } catch (error) {
    // The form has one key, where the API has a list.
    if (error instanceof Fault) error.field = error.field.replace(/^keys\.\d+\./, "");
    throw error;
  }
}

function trust() {
  return ask(find("#trust"), ({ name, key }) => save(({ keys }) => ({ keys: [...keys, { name, key }] })));
}

/** @param {Key} key */
function distrust({ name, key }) {
  const text = ["What it signed goes on running. While signatures are required, none of that can be installed or activated."];
  return confirmThen({ title: `Stop trusting ${name}?`, text, verb: "Stop trusting", danger: true },
    () => save(({ keys }) => ({ keys: keys.filter((other) => other.key !== key) })));
}

/** @param {boolean} required */
function setRequired(required) {
  const question = required
    ? { title: "Require signatures?", text: ["Only what a trusted key has signed can then be installed or activated. What runs now goes on running."], verb: "Require" }
    : { title: "Allow unsigned connectors?", text: ["Anyone who may change connectors can then install any module."], verb: "Allow", danger: true };
  return confirmThen(question, () => save(() => ({ required })));
}

/** @param {Key} key */
function keyItem(key) {
  return el("li", { className: "actions" },
    el("strong", {}, key.name),
    el("code", { className: "muted" }, key.key),
    admin && button("Stop trusting", () => distrust(key), "small danger apart"));
}

/** @param {Policy} policy */
function render({ required, keys }) {
  const summary = required
    ? "A connector needs a trusted key's signature, unless it comes with Bulkhead."
    : "Connectors can be installed with no signature.";
  return [
    el("header", { className: "heading" },
      el("div", {},
        el("h2", {}, "Signatures ", required ? badge("Required", "good") : badge("Optional")),
        el("p", {}, summary, keys.length === 0 && " No key is trusted yet.")),
      admin && el("div", { className: "actions" },
        button("Trust a key", trust),
        button(required ? "Allow unsigned" : "Require signatures", () => setRequired(!required)))),
    keys.length > 0 && el("div", { className: "versions" }, innerList({ entries: keys, search: "Search keys", words: ({ name, key }) => [name, key], render: keyItem })),
  ];
}

/** @param {HTMLElement} section */
function showSigning(section) {
  let shown = "";
  follow(["connectors"], async () => {
    try {
      /** @type {Policy} */
      const policy = await api("GET", signingPath);
      if (policy.revision !== shown) fill(section, ...render(policy));
      shown = policy.revision;
    } catch (error) {
      shown = "";
      fill(section, problem(error));
    }
    section.hidden = false;
  });
}

// A connector's versions, and moving between them.

/**
 * @typedef {{
 *   id: string, name: string, description: string, version: string, digest: string, active: boolean, bundled: boolean,
 *   capabilities: import("../connection/types.js").Capabilities, widens?: string[], rejects?: {connection: string, cause: string}[],
 *   signer?: string, trusted_as?: string, untrusted?: boolean, reference?: string, uploaded_by?: string, uploaded_at?: string,
 * }} Version
 */

/** @param {Version} version */
function rejected({ rejects }) {
  return rejects && el("div", {}, "These connections would stop until they are saved again:", el("ul", {}, ...rejects.map(
    ({ connection, cause }) => el("li", {}, el("a", { href: url`/connections/${connection}` }, connection), `: ${sentence(cause)}`))));
}

/**
 * Reports a change, which outdates what the page said of the last upload.
 * @param {string} text
 */
function done(text) {
  fill(Object.assign(find("#outcome"), { className: "" }));
  toast(text);
}

/** @param {Version} listed */
async function activate({ id, digest }) {
  /** @type {Version} */
  const preview = await api("GET", url`/admin/api/connectors/${id}/versions/${digest}`);
  const { version, widens, rejects } = preview;
  const text = [
    widens ? el("div", {}, "It asks for more than the active version:", bullets(widens)) : "It asks for nothing more than the active version. ",
    rejected(preview) ?? "Its connections will restart.",
  ];
  const force = Boolean(rejects);
  return confirmThen({ title: `Activate ${id} ${version}?`, text, verb: force ? "Activate anyway" : "Activate", danger: force }, async () => {
    await api("POST", url`/admin/api/connectors/${id}/activate`, { digest, force });
    done(`${id} ${version} is active.`);
  });
}

/**
 * Removes a version, or with the active one the whole connector.
 * @param {Version} version
 */
function remove({ id, version, digest, active, uploaded_by: by }) {
  const subject = active ? id : `${id} ${version}`;
  const text = [
    active ? "All its versions are deleted. " : "You can no longer go back to it. ",
    by === "plugin_path" && "Delete its file from the plugin folder too, or it will be installed again.",
  ];
  return confirmThen({ title: `Remove ${subject}?`, text, verb: "Remove", danger: true }, async () => {
    await api("DELETE", url`/admin/api/connectors/${id}` + (active ? "" : url`/versions/${digest}`));
    done(`${subject} is removed.`);
  });
}

/** @param {Version} version */
function signature({ bundled, signer, trusted_as: name, untrusted }) {
  if (bundled) return null;
  if (name) return badge("Signed", "good");
  return badge(signer ? "Unknown key" : "Not signed", untrusted ? "bad" : "");
}

/** @param {Version} version */
function versionItem(version) {
  const { active, bundled, digest, widens, signer, trusted_as: name, untrusted, reference, uploaded_by: by, uploaded_at: at } = version;
  const changeable = !active && permissions.has("connectors:write");
  return el("li", { className: "stack tight" },
    el("div", { className: "actions" },
      el("strong", {}, version.version),
      active && badge("Active", "good"),
      signature(version),
      el("small", {}, bundled ? "Comes with Bulkhead" : `Installed by ${by}, `, !bundled && at && time(at)),
      digest.startsWith("sha256:") && el("code", { className: "muted", title: digest }, digest.slice(0, 19)),
      changeable && el("div", { className: "actions apart" },
        !untrusted && button("Activate", () => activate(version)),
        !bundled && button("Remove", () => remove(version), "small danger"))),
    signer && el("small", {}, "Signed by ", name ?? el("code", {}, signer)),
    reference && el("small", {}, "From ", el("code", {}, reference)),
    untrusted && el("p", { className: "notice bad" },
      "No trusted key has signed this version. ", active ? "It goes on running, but could not be activated again." : "It cannot be activated."),
    widens && el("div", { className: "notice warning" }, "This version asks for more than the active one:", bullets(widens)));
}

/** @typedef {import("../connector/versions.js").Version} Version */

const path = "/admin/api/connectors";
const maxModule = 32 << 20;

/** @param {Version & {versions: Version[]}} connector */
function card(connector) {
  const { id, name, description, version, capabilities, versions } = connector;
  const removable = permissions.has("connectors:write") && !versions.some((other) => other.bundled);
  return el("article", { className: "card", id: `connector-${id}` },
    el("header", { className: "heading" },
      el("div", {}, el("h2", {}, name || id, " ", badge(`${id} ${version}`), " ", signature(connector)), el("p", {}, description)),
      el("div", { className: "actions" },
        permissions.has("connections:write") && el("a", { className: "button small", href: url`/new-connection?connector=${id}` }, "New connection"),
        removable && button("Remove connector", () => remove(connector), "small danger"))),
    describe(capabilities),
    el("details", { className: "versions", open: !versions[0].active || versions.some((other) => other.widens || other.untrusted) },
      el("summary", {}, versions.length === 1 ? "1 version" : `${versions.length} versions`),
      innerList({
        entries: versions,
        search: `Search versions of ${id}`,
        words: (other) => [other.version, other.digest, other.uploaded_by ?? ""],
        render: versionItem,
      })));
}

const list = showList(find("#connectors"), {
  path,
  key: "connectors",
  topics: ["connectors"],
  search: "Search connectors",
  words: ({ id, name, description }) => [id, name, description],
  turns: ["Previous", "Next"],
  render: card,
});

/** @param {Version} installed */
async function announce(installed) {
  const { id, version, active, widens } = installed;
  await list.refresh();
  const link = el("a", { href: `#connector-${id}` }, active ? "Read what it can do" : "Review it");
  const cause = widens ? ", since it asks for more than the active version" : "";
  if (active) report("notice good", `${id} ${version} is installed and active. `, link);
  else report("notice warning", `${id} ${version} is stored but not active${cause}. `, link, rejected(installed));
}

/** @param {File} file */
async function upload(file) {
  // The host refuses before it has read the body, which a browser may report as a broken connection.
  if (file.size > maxModule) throw new Fault({ message: `a module may have ${maxModule >> 20} MiB` });
  await announce(await api("POST", path, file));
}

async function pull() {
  await ask(find("#pull"), async (source) => announce(await api("POST", `${path}/pull`, source)));
  /** @type {HTMLFormElement} */
  const form = find("#pull form");
  // The password does not stay in the closed dialog.
  form.reset();
}

/**
 * @param {string} className
 * @param {import("../dom.js").Child[]} children
 */
function report(className, ...children) {
  fill(Object.assign(find("#outcome"), { className }), ...children);
}

/** @param {HTMLElement} zone */
function takeFiles(zone) {
  /** @type {HTMLInputElement} */
  const input = find("#module");
  const progress = find("#uploading");
  /** @param {FileList | null | undefined} files */
  const take = async (files) => {
    if (!files?.length || !progress.hidden) return;
    if (files.length > 1) return report("notice bad", "Drop one file at a time.");
    const [file] = files;
    progress.hidden = false;
    report("hint", `Uploading and checking ${file.name}. A large module can take a minute.`);
    await upload(file).catch((error) => report("notice bad", `${file.name} was not installed. ${explain(error)}`));
    progress.hidden = true;
    input.value = "";
  };
  input.addEventListener("change", () => take(input.files));
  // The whole page takes a drop, since a browser would leave it to open a file that missed.
  addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  addEventListener("dragleave", () => zone.classList.remove("over"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    take(event.dataTransfer?.files);
  });
}

showSigning(find("#signing"));
if (permissions.has("connectors:write")) {
  takeFiles(find("#drop"));
  onPress(find("#from-registry"), pull);
}
