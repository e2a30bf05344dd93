// The Connectors page: the signing policy, each connector's versions, and installing a connector.

import { api, Fault, url } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { confirmThen, showDialog } from "../forms.js";
import { innerList, showList } from "../list.js";
import { follow } from "../live.js";
import { badge, button, errorNotice, errorText, onPress, sentence, time, toast } from "../widgets.js";
import { describeCapabilities } from "../connection/catalog.js";
import { askToRelease, listed, rejectedConnections } from "../connection/release.js";

/** @typedef {API.Reply<"GET /admin/api/signing">} Policy */
/** @typedef {Policy["keys"][number]} Key */
/** @typedef {API.Reply<"GET /admin/api/connectors">["connectors"][number]} Connector */

const admin = permissions.has("system:write");

/**
 * Applies one change to a freshly read policy, so that a dialog left open does not overwrite other changes.
 * @param {(policy: Policy) => Partial<Policy>} change
 */
async function savePolicy(change) {
  const policy = await api("GET /admin/api/signing");
  try {
    await api("PUT /admin/api/signing", { body: { ...policy, ...change(policy) } });
  } catch (error) {
    // The form has one key, where the API has a list.
    if (error instanceof Fault) error.field = error.field.replace(/^keys\.\d+\./, "");
    throw error;
  }
}

function trust() {
  return showDialog(find("#trust"), ({ name, key }) => savePolicy(({ keys }) => ({ keys: [...keys, { name, key }] })));
}

/** @param {Key} key */
function distrust({ name, key }) {
  const text = ["Connectors signed with this key keep running. While signatures are required, they cannot be installed or activated again."];
  return confirmThen({ title: `Stop trusting ${name}?`, text, verb: "Stop trusting", danger: true },
    () => savePolicy(({ keys }) => ({ keys: keys.filter((other) => other.key !== key) })));
}

/** @param {boolean} required */
function setRequired(required) {
  const question = required
    ? { title: "Require signatures?", text: ["Only connectors signed with a trusted key can then be installed or activated. Active connectors keep running."], verb: "Require" }
    : { title: "Allow unsigned connectors?", text: ["Anyone who may change connectors can then install any module."], verb: "Allow", danger: true };
  return confirmThen(question, () => savePolicy(() => ({ required })));
}

/** @param {Key} key */
function keyItem(key) {
  return el("li", { className: "actions" },
    el("strong", {}, key.name),
    el("code", { className: "muted" }, key.key),
    admin && button("Stop trusting", () => distrust(key), "small danger apart"));
}

/** @param {Policy} policy */
function renderPolicy({ required, keys }) {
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
    keys.length > 0 && el("div", { className: "versions" }, innerList(keys, { search: "Search keys", words: ({ name, key }) => [name, key], render: keyItem })),
  ];
}

/** @param {HTMLElement} section */
function showSigning(section) {
  let shown = "";
  follow(["connectors"], async () => {
    try {
      const policy = await api("GET /admin/api/signing");
      if (policy.revision !== shown) fill(section, ...renderPolicy(policy));
      shown = policy.revision;
    } catch (error) {
      shown = "";
      fill(section, errorNotice(error));
    }
    section.hidden = false;
  });
}

/**
 * Reports a change, and clears the outcome of the last upload, which may be out of date.
 * @param {string} text
 */
function reportChange(text) {
  report("");
  toast(text);
}

/**
 * @param {Parameters<typeof askToRelease>[0]} verb
 * @param {API.ConnectorVersion} subject
 * @param {Connector} connector
 */
async function release(verb, subject, connector) {
  const outcome = await askToRelease(verb, subject, connector.digest);
  if (!outcome) return;
  const done = `${outcome.id} ${outcome.version} is ${outcome.active ? "active" : "on trial"}.`;
  reportChange(done);
  if (outcome.unchecked || outcome.held) report("notice warning", done, ...leftOpen(outcome));
}

/**
 * Says what a release that went through has left for the operator.
 * @param {{unchecked?: string[], held?: string[]}} outcome
 */
function leftOpen({ unchecked, held }) {
  return [
    listed("These connections were not checked, so nothing shows that they work:", unchecked),
    listed("Changed operations are held on these connections, until they are accepted there:", held),
  ];
}

/**
 * Removes a version. Removing the active version removes the whole connector.
 * @param {API.ConnectorVersion & {revision?: string}} version
 */
function remove({ id, version, digest, active, revision, uploaded_by: by }) {
  const subject = active ? id : `${id} ${version}`;
  const text = [
    active ? "All its versions are deleted. " : "You can no longer go back to it. ",
    by === "plugin_path" && "Its file stays in the plugin folder, but is not installed again.",
  ];
  return confirmThen({ title: `Remove ${subject}?`, text, verb: "Remove", danger: true }, async () => {
    await (active ? api("DELETE /admin/api/connectors/{id}", { id, revision }) : api("DELETE /admin/api/connectors/{id}/versions/{digest}", { id, digest }));
    reportChange(`${subject} is removed.`);
  });
}

/** @param {API.ConnectorVersion} version */
function signature({ bundled, signer, trusted_as: name, untrusted }) {
  if (bundled) return null;
  if (name) return badge("Signed", "good");
  return badge(signer ? "Unknown key" : "Not signed", untrusted ? "bad" : "");
}

/**
 * @param {API.ConnectorVersion} version
 * @param {Connector} connector
 */
function versionItem(version, connector) {
  const { active, bundled, digest, widens, doubts, on_trial: onTrial, signer, trusted_as: name, untrusted, reference, uploaded_by: by, uploaded_at: at } = version;
  const changeable = !active && permissions.has("connectors:write");
  const releaseButton = (/** @type {Parameters<typeof release>[0]} */ verb) => button(verb, () => release(verb, version, connector));
  return el("li", { className: "stack tight" },
    el("div", { className: "actions" },
      el("strong", {}, version.version),
      active && badge("Active", "good"),
      onTrial && !active && badge("On trial", "warning"),
      signature(version),
      el("small", {}, bundled ? "Comes with Bulkhead" : `Installed by ${by}, `, !bundled && at && time(at)),
      digest.startsWith("sha256:") && el("code", { className: "muted", title: digest }, digest.slice(0, 19)),
      changeable && el("div", { className: "actions apart" },
        !untrusted && releaseButton(onTrial ? "Promote" : "Activate"),
        !untrusted && releaseButton("Try"),
        onTrial && releaseButton("Abandon"),
        !bundled && !onTrial && button("Remove", () => remove(version), "small danger"))),
    onTrial && !active && el("small", {}, "Tried by ", ...onTrial.flatMap((name, index) => [index > 0 && ", ", el("a", { href: url`/connections/${name}` }, name)])),
    signer && el("small", {}, "Signed by ", name ?? el("code", {}, signer)),
    reference && el("small", {}, "From ", el("code", {}, reference)),
    untrusted && el("p", { className: "notice bad" },
      "No trusted key has signed this version. ", active ? "It keeps running, but cannot be activated again." : "It cannot be activated."),
    // An older version is no surprise in a list of versions.
    (widens || (doubts && version === connector.versions[0])) && el("div", { className: "notice warning" },
      listed("This version asks for more access than the active one:", widens), listed("Compared with the active one:", doubts)));
}

/** @param {Connector} connector */
function latestRelease({ release: latest }) {
  if (latest?.state === "checking") return el("p", { className: "notice" }, `${latest.version} is being checked. If a connection fails on it, Bulkhead goes back to ${latest.from_version}.`);
  return latest?.state === "rolled_back" && el("div", { className: "notice bad" },
    el("p", {}, `${latest.version} was rolled back to ${latest.from_version}, `, time(latest.started_at), "."), latest.cause && el("code", {}, sentence(latest.cause)));
}

/** @param {Connector} connector */
function operationList({ id, operations }) {
  return operations && el("details", { className: "versions" },
    el("summary", {}, operations.length === 1 ? "1 operation" : `${operations.length} operations`),
    innerList(operations, {
      search: `Search operations of ${id}`,
      words: ({ name, scope, requests }) => [name, scope, requests],
      render: ({ name, scope, writes, approval, requests }) => el("li", { className: "actions" },
        el("strong", {}, name), writes ? badge("Writes", "warning") : badge("Reads"), approval && badge("Needs approval"),
        el("small", {}, `Scope ${scope}`), el("code", { className: "muted" }, requests)),
    }));
}

const maxModule = 32 << 20;

/** @param {Connector} connector */
function card(connector) {
  const { id, name, description, version, capabilities, versions } = connector;
  const removable = permissions.has("connectors:write") && !versions.some((other) => other.bundled);
  return el("article", { className: "card", id: `connector-${id}` },
    el("header", { className: "heading" },
      el("div", {}, el("h2", {}, name || id, " ", badge(`${id} ${version}`), " ", signature(connector)), el("p", {}, description)),
      el("div", { className: "actions" },
        permissions.has("connections:write") && el("a", { className: "button small", href: url`/new-connection?connector=${id}` }, "New connection"),
        removable && button("Remove connector", () => remove(connector), "small danger"))),
    latestRelease(connector),
    describeCapabilities(capabilities),
    operationList(connector),
    el("details", { className: "versions", open: !versions[0].active || versions.some((other) => other.widens || other.untrusted || other.on_trial) },
      el("summary", {}, versions.length === 1 ? "1 version" : `${versions.length} versions`),
      innerList(versions, {
        search: `Search versions of ${id}`,
        words: (other) => [other.version, other.digest, other.uploaded_by ?? ""],
        render: (other) => versionItem(other, connector),
      })));
}

const list = showList(find("#connectors"), {
  read: () => api("GET /admin/api/connectors"),
  entries: ({ connectors }) => connectors,
  topics: ["connectors"],
  search: "Search connectors",
  words: ({ id, name, description }) => [id, name, description],
  pagerLabels: ["Previous", "Next"],
  render: card,
});

/** @param {API.Reply<"POST /admin/api/connectors">} installed */
async function announce(installed) {
  const { id, version, active, waits } = installed;
  await list.refresh();
  const link = el("a", { href: `#connector-${id}` }, active ? "Read what it can do" : "Review it");
  if (active) report(installed.unchecked || installed.held ? "notice warning" : "notice good", `${id} ${version} is installed and active. `, link, ...leftOpen(installed));
  else if (installed.release) report("notice bad", `${id} ${version} is stored but not active: it did not work, and was rolled back. `, link);
  else report(waits ? "notice warning" : "notice", `${id} ${version} is stored but not active${waits ? `, since ${waits}` : ""}. `, link, rejectedConnections(installed));
}

function activation() {
  /** @type {HTMLInputElement} */
  const onlyStore = find("#only-store");
  return String(!onlyStore.checked);
}

/** @param {File} file */
async function upload(file) {
  // The host refuses before it has read the body, which a browser may report as a broken connection.
  if (file.size > maxModule) throw new Fault({ message: `a module can be at most ${maxModule >> 20} MiB` });
  await announce(await api("POST /admin/api/connectors", { activate: activation(), body: file }));
}

async function pull() {
  await showDialog(find("#pull"), async ({ reference, username, password }) =>
    announce(await api("POST /admin/api/connectors/pull", { activate: activation(), body: { reference, username, password } })));
  /** @type {HTMLFormElement} */
  const form = find("#pull form");
  // Clear the password from the closed dialog.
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
function acceptUploads(zone) {
  /** @type {HTMLInputElement} */
  const input = find("#module");
  const progress = find("#uploading");
  /** @param {FileList | null | undefined} files */
  const install = async (files) => {
    if (!files?.length || !progress.hidden) return;
    if (files.length > 1) return report("notice bad", "Drop one file at a time.");
    const [file] = files;
    progress.hidden = false;
    report("hint", `Uploading and checking ${file.name}. A large module can take a minute.`);
    await upload(file).catch((error) => report("notice bad", `${file.name} was not installed. ${errorText(error)}`));
    progress.hidden = true;
    input.value = "";
  };
  input.addEventListener("change", () => install(input.files));
  // The whole page accepts a drop. Otherwise the browser would navigate to a file that is dropped outside the zone.
  addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  addEventListener("dragleave", () => zone.classList.remove("over"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    install(event.dataTransfer?.files);
  });
}

showSigning(find("#signing"));
if (permissions.has("connectors:write")) {
  acceptUploads(find("#drop"));
  onPress(find("#from-registry"), pull);
}
