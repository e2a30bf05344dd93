import { api, Fault, url } from "../api.js";
import { el, fill, find, lastPathSegment, permissions, setTitle } from "../dom.js";
import { withLabels } from "../forms.js";
import { reconciler, row, showList } from "../list.js";
import { follow } from "../live.js";
import { Editor } from "../record.js";
import { badge, button, copyable, errorText, loadPage, onPress, sentence, time, toast } from "../widgets.js";
import { describeCapabilities, statusBadge } from "../connection/catalog.js";
import { followCrashes, followTrace } from "../connection/diagnostics.js";
import { SettingsForm, settingsOf } from "../connection/form.js";
import { showState } from "../connection/state.js";

const id = lastPathSegment();
const mayWrite = permissions.has("connections:write");
/** @type {HTMLFormElement} */
const settings = find("#settings");

/** @typedef {Awaited<ReturnType<typeof readWithConnector>>} Saved */

const readConnection = () => api("GET /admin/api/connections/{id}", { id });

/**
 * The form says that the connection is gone, so the page's other parts do not.
 * @param {unknown} error
 */
const isGone = (error) => error instanceof Fault && error.code === "not_found";

/**
 * Stands in for a connector that a later release has dropped. Its connections must still open, so that they can be deleted.
 * @param {string} plugin
 * @returns {API.Plugin}
 */
function missingConnector(plugin) {
  return {
    id: plugin, name: "", description: "", version: "(not installed)", schema: {}, secret_fields: [], address_fields: [], tools: false,
    capabilities: { network: [], secrets: [], inbound: [], features: [] },
  };
}

async function readWithConnector() {
  const connection = await readConnection();
  return { ...connection, connector: connection.connector ?? missingConnector(connection.plugin) };
}

const form = new SettingsForm(find("#fields"), missingConnector(""));
let savedNotice = "";

const showCapabilities = reconciler(find("#capabilities div"), describeCapabilities);
const showUnreadable = reconciler(find("#unreadable"), (/** @type {string} */ name) => el("p", { className: "notice bad" },
  `The saved "${form.field(name)?.title}" cannot be decrypted. Enter it again, and save.`));

/** @type {Editor<Saved>} */
const editor = new Editor(settings, form.fields, {
  what: "the connection",
  topics: ["catalog", "connectors"],
  startsEmpty: true,
  sharedRevision: true,
  read: readWithConnector,
  values: settingsOf,
  secretRevisions: (connection) => connection.secret_revisions,
  lastSave: (connection) => connection.last_save,
  identity: (connection) => connection.identity,
  replaced: "this connection was deleted and made again, or given another connector",
  async write({ revision }, saveID) {
    const { former_connection: former } = await api("PUT /admin/api/connections/{id}", { id, body: { ...form.read(), revision, save_id: saveID } });
    savedNotice = former ? `Saved. It starts other conversations; the earlier ones are under ${former}.` : "Saved.";
    return readWithConnector();
  },
  onSaved() {
    toast(savedNotice);
    // The status shows whether the connector accepted the settings.
    find("#status").focus();
  },
  beforeShow: ({ connector }) => form.setPlugin(connector),
  onShow(connection) {
    const { connector, unreadable } = connection;
    form.showFor(connection);
    fill(find("#about"), `${connector.name || connector.id} · ${connector.id} ${connector.version} `, connection.trial && el("a", { href: url`/connectors#connector-${connector.id}` }, badge("On trial", "warning")));
    showCapabilities([connector.capabilities]);
    showUnreadable(unreadable.filter((name) => form.field(name)));
    Object.assign(find("#conversations"), { href: url`/conversations?connection=${id}`, hidden: !connector.channel });
  },
});

/**
 * Adds an entry to a saved list at once.
 * @param {string} name the list's field
 * @param {string} entry
 */
function append(name, entry) {
  const field = form.field(name);
  if (!field) throw new Fault({ message: "this connector has no such setting" });
  const withEntry = (/** @type {unknown} */ list) => [...new Set([.../** @type {string[]} */ (list ?? []), entry])];
  return editor.amend(field, withEntry, async ({ plugin, enabled, config, revision }, list) => {
    const change = field.place === "config" ? { config: { ...config, [field.key]: list } } : { [field.key]: list };
    await api("PUT /admin/api/connections/{id}", { id, body: { plugin, enabled, config, revision, ...change } });
    return readWithConnector();
  });
}

/** @param {API.Connection} connection */
function admissionWarning({ config, routes }) {
  const admitted = [config.allowed_user_ids, config.allowed_usernames, config.allowed_conversation_ids].flat().filter(Boolean);
  if (admitted.length === 0) return "Nobody is admitted yet, so no message is stored. Anyone who writes is listed on this page, where you can admit them.";
  if (admitted.includes("*") && routes.length > 0) return "Everyone is admitted, so anyone can have the agent use this connection's routes.";
  return "";
}

function followStatus() {
  /** @param {string} address */
  const allowPrompt = (address) => el("div", { className: "notice warning" },
    el("p", {}, "Allow ", el("code", {}, address), " only if it is the server that you mean this connection to reach."),
    mayWrite && button("Allow", async () => {
      await append("allow_private", address);
      toast(`${address} is allowed.`);
    }));
  const showStatus = reconciler(find("#status"), (/** @type {Pick<API.Connection, "status" | "error" | "detail" | "refused_address">} */ report) =>
    el("div", { className: "stack tight" },
      el("p", { className: "actions" }, statusBadge(report.status), report.detail),
      report.error && el("p", { className: "notice bad" }, sentence(withLabels(settings, report.error))),
      report.refused_address && allowPrompt(report.refused_address)));
  const showNotes = reconciler(find("#notes"), (/** @type {string} */ note) => el("p", { className: "notice" }, note));
  const showHook = reconciler(find("#hook"), (/** @type {string} */ address) =>
    el("div", { className: "field" }, el("h2", { className: "hint" }, "Webhook address"), copyable(address)));

  follow(["status", "catalog"], async () => {
    try {
      const connection = await readConnection();
      const { status, error, detail, refused_address } = connection;
      showStatus([{ status, error, detail, refused_address }]);
      fill(Object.assign(find("#replica"), { hidden: !connection.replica }), `Runs on the replica ${connection.replica}.`);
      showNotes(form.plugin.channel ? [admissionWarning(connection)].filter(Boolean) : []);
      showHook([connection.hook_url].filter(Boolean));
    } catch (error) {
      showStatus([]);
      showNotes(isGone(error) ? [] : [errorText(error)]);
    }
  });
}

/** @typedef {API.Reply<"GET /admin/api/connections/{id}/refused">["senders"][number]} Refused */

function followRefused() {
  /** @param {Refused} sender */
  const admit = async (sender) => {
    // In the list of allowed ids, "*" would admit everyone.
    if (sender.sender_id.trim() === "*") throw new Fault({ message: 'a sender whose id is "*" cannot be admitted alone' });
    await append("config.allowed_user_ids", sender.sender_id);
    if (!sender.private && (await readConnection()).config.private_chats_only) {
      toast("Admitted, but this connection accepts only private chats, so they must write in private.", "warning");
    } else {
      toast("Admitted. Their next message will be stored.");
    }
  };
  /** @param {Refused} sender */
  const render = (sender) => row(
    el("div", {}, el("bdi", {}, sender.sender_name || sender.sender_username || sender.sender_id), el("small", {}, "ID ", el("bdi", {}, sender.sender_id))),
    sender.private ? "In private" : el("div", {},
      el("bdi", {}, sender.conversation_name), sender.conversation_name !== sender.conversation_id && el("small", {}, "ID ", el("bdi", {}, sender.conversation_id))),
    String(sender.count),
    time(sender.last_at),
    mayWrite && el("div", { className: "actions" }, button("Admit", () => admit(sender))));
  const section = find("#refused");
  showList(section, {
    read: () => api("GET /admin/api/connections/{id}/refused", { id }).catch((/** @type {unknown} */ error) => {
      if (!isGone(error)) throw error;
      return { senders: [] };
    }),
    entries: ({ senders }) => senders,
    topics: ["refused", "catalog"],
    render,
    search: "Search refused senders",
    words: (sender) => [sender.sender_id, sender.sender_name, sender.sender_username, sender.conversation_id, sender.conversation_name],
    onShow: (senders, search) => { section.hidden = senders.length === 0 && !search; },
  });
}

/** @param {API.Reply<"GET /admin/api/connections/{id}/log">["lines"][number]} line */
function logLine({ at, level, text }) {
  const mark = (level === "error" && badge("Error", "bad")) || (level === "warn" && badge("Warning", "warning"));
  return el("li", {}, el("div", { className: "actions" }, time(at), mark), el("code", {}, text));
}

function remove() {
  const question = { title: `Delete ${id}?`, text: ["It stops at once, and its settings and secrets are erased. Its messages are kept."] };
  return editor.remove(question, ({ revision }) => api("DELETE /admin/api/connections/{id}", { id, revision }), "/connections");
}

setTitle(id);
loadPage(async () => {
  await editor.reload();
  followStatus();
  followRefused();
  showList(find("#log"), {
    read: (query) => api("GET /admin/api/connections/{id}/log", { ...query, id }),
    entries: ({ lines }) => lines,
    topics: ["log"],
    search: "Search the log",
    limit: 10,
    render: logLine,
  });
  followCrashes(id);
  followTrace(id);
  showState(id);
  if (mayWrite) onPress(find("#delete"), remove);
  find("#connection").hidden = false;
});
