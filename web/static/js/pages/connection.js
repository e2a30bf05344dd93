import { api, Fault, url } from "../api.js";
import { el, fill, find, lastPathSegment, permissions, setTitle } from "../dom.js";
import { confirmThen, onSubmit } from "../forms.js";
import { reconciler, row, showList } from "../list.js";
import { follow, pause } from "../live.js";
import { badge, button, copyable, errorText, loadPage, onPress, sentence, time, toast } from "../widgets.js";
import { describeCapabilities, readPlugins, statusBadge } from "../connection/catalog.js";
import { Editor } from "../connection/editor.js";
import { SettingsForm } from "../connection/form.js";

const id = lastPathSegment();
const mayWrite = permissions.has("connections:write");

/** @param {API.Connection} connection */
function admissionWarning({ config, routes }) {
  const admitted = [config.allowed_user_ids, config.allowed_usernames, config.allowed_conversation_ids].flat().filter(Boolean);
  if (admitted.length === 0) return "Nobody is admitted yet, so no message is stored. Anyone who writes is listed on this page, where you can admit them.";
  if (admitted.includes("*") && routes.length > 0) return "Everyone is admitted, so anyone can have the agent use this connection's routes.";
  return "";
}

/**
 * @param {Editor} editor
 * @param {boolean} isChannel
 */
function followStatus(editor, isChannel) {
  /** @param {string} address */
  const allowPrompt = (address) => el("div", { className: "notice warning" },
    el("p", {}, "Allow ", el("code", {}, address), " only if it is the server that you mean this connection to reach."),
    mayWrite && button("Allow", async () => {
      await editor.append("allow_private", address);
      toast(`${address} is allowed.`);
    }));
  const showStatus = reconciler(find("#status"), (/** @type {Pick<API.Connection, "status" | "error" | "detail" | "refused_address">} */ report) =>
    el("div", { className: "stack tight" },
      el("p", { className: "actions" }, statusBadge(report.status), report.detail),
      report.error && el("p", { className: "notice bad" }, sentence(report.error)),
      report.refused_address && allowPrompt(report.refused_address)));
  const showNotes = reconciler(find("#notes"), (/** @type {string} */ note) => el("p", { className: "notice" }, note));
  const showHook = reconciler(find("#hook"), (/** @type {string} */ address) =>
    el("div", { className: "field" }, el("h2", { className: "hint" }, "Webhook address"), copyable(address)));

  follow(["status", "catalog"], async () => {
    try {
      const connection = await editor.read();
      const { status, error, detail, refused_address } = connection;
      showStatus([{ status, error, detail, refused_address }]);
      fill(Object.assign(find("#replica"), { hidden: !connection.replica }), `Runs on the replica ${connection.replica}.`);
      showNotes(isChannel ? [admissionWarning(connection)].filter(Boolean) : []);
      showHook([connection.hook_url].filter(Boolean));
    } catch (error) {
      showStatus([]);
      showNotes([errorText(error)]);
    }
  });
}

/** @typedef {API.Reply<"GET /admin/api/connections/{id}/refused">["senders"][number]} Refused */

/** @param {Editor} editor */
function followRefused(editor) {
  /** @param {Refused} sender */
  const admit = async (sender) => {
    // In the list of allowed ids, "*" would admit everyone.
    if (sender.sender_id.trim() === "*") throw new Fault({ message: 'a sender whose id is "*" cannot be admitted alone' });
    await editor.append("config.allowed_user_ids", sender.sender_id);
    if (!sender.private && (await editor.read()).config.private_chats_only) {
      toast("Admitted, but this connection accepts only private chats, so they must write in private.", "warning");
    } else {
      toast("Admitted. Their next message will be stored.");
    }
  };
  /** @param {Refused} sender */
  const render = (sender) => row(
    el("div", {}, el("bdi", {}, sender.sender_name || sender.sender_username || sender.sender_id), el("small", {}, "ID ", el("bdi", {}, sender.sender_id))),
    sender.private ? "In private" : sender.conversation_id,
    String(sender.count),
    time(sender.last_at),
    mayWrite && el("div", { className: "actions" }, button("Admit", () => admit(sender))));
  const section = find("#refused");
  showList(section, {
    read: () => api("GET /admin/api/connections/{id}/refused", { id }),
    entries: ({ senders }) => senders,
    topics: ["refused", "catalog"],
    render,
    search: "Search refused senders",
    words: (sender) => [sender.sender_id, sender.sender_name, sender.sender_username, sender.conversation_id],
    onShow: (senders, search) => { section.hidden = senders.length === 0 && !search; },
  });
}

/** @param {API.Reply<"GET /admin/api/connections/{id}/log">["lines"][number]} line */
function logLine({ at, level, text }) {
  const mark = (level === "error" && badge("Error", "bad")) || (level === "warn" && badge("Warning", "warning"));
  return el("li", {}, el("div", { className: "actions" }, time(at), mark), el("code", {}, text));
}

/** @param {Editor} editor */
function setUpForm(editor) {
  onSubmit(find("#settings"), async () => {
    // A save can take seconds and then reloads the form, which would drop whatever was typed meanwhile.
    const fields = Object.assign(find("#fields"), { disabled: true });
    const { former_connection: former } = await editor.save().finally(() => { fields.disabled = false; });
    toast(former ? `Saved. It starts other conversations; the earlier ones are under ${former}.` : "Saved.");
    // The status shows whether the connector accepted the settings.
    find("#status").focus();
  });
  const question = { title: `Delete ${id}?`, text: ["It stops at once, and its settings and secrets are erased. Its messages are kept."], verb: "Delete", danger: true };
  onPress(find("#delete"), () => confirmThen(question, async () => {
    const resume = pause();
    await editor.remove().catch((error) => {
      resume();
      throw error;
    });
    location.assign("/connections");
  }));
}

setTitle(id);
loadPage(async () => {
  const [connection, plugins] = await Promise.all([api("GET /admin/api/connections/{id}", { id }), readPlugins()]);
  // A later release may drop a bundled connector. Its connections must still open, so that they can be deleted.
  const plugin = plugins.find((candidate) => candidate.id === connection.plugin) ?? {
    id: connection.plugin, name: "", description: "", version: "(not installed)", schema: {}, secret_fields: [], address_fields: [], tools: false,
    capabilities: { network: [], secrets: [], inbound: [], features: [] },
  };
  const editor = new Editor(new SettingsForm(find("#fields"), plugin), connection);
  fill(find("#about"), `${plugin.name || plugin.id} · ${plugin.id} ${plugin.version}`);
  find("#capabilities").append(describeCapabilities(plugin.capabilities));
  Object.assign(find("#conversations"), { href: url`/conversations?connection=${id}`, hidden: !plugin.channel });

  followStatus(editor, Boolean(plugin.channel));
  followRefused(editor);
  showList(find("#log"), {
    read: (query) => api("GET /admin/api/connections/{id}/log", { ...query, id }),
    entries: ({ lines }) => lines,
    topics: ["log"],
    search: "Search the log",
    limit: 10,
    render: logLine,
  });
  if (mayWrite) setUpForm(editor);
  find("#connection").hidden = false;
});
