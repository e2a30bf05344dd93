import { api, Fault, url } from "../api.js";
import { el, fill, find, permissions, setTitle, subject } from "../dom.js";
import { confirmThen, onSubmit } from "../forms.js";
import { reconciler, row, showList } from "../list.js";
import { follow, pause } from "../live.js";
import { badge, button, copyable, explain, onPress, sentence, start, time, toast } from "../widgets.js";
import { describe, readPlugins, statusBadge } from "../connection/catalog.js";
import { Editor } from "../connection/editor.js";
import { SettingsForm } from "../connection/form.js";

/** @import {Connection} from "../connection/types.js" */

const id = subject();
const path = url`/admin/api/connections/${id}`;
const mayWrite = permissions.has("connections:write");

/** @param {Connection} connection */
function admissionWarning({ config, routes }) {
  const admitted = [config.allowed_user_ids, config.allowed_usernames, config.allowed_conversation_ids].flat().filter(Boolean);
  if (admitted.length === 0) return "Nobody is admitted yet, so no message is stored. Whoever writes will be listed here, for you to admit.";
  if (admitted.includes("*") && routes.length > 0) return "Everyone is admitted, so anyone can have the agent use this connection's routes.";
  return "";
}

/**
 * @param {Editor} editor
 * @param {boolean} isChannel
 */
function followStatus(editor, isChannel) {
  /** @param {string} address */
  const offer = (address) => el("div", { className: "notice warning" },
    el("p", {}, "Allow ", el("code", {}, address), " only if it is the server that you mean this connection to reach."),
    mayWrite && button("Allow", async () => {
      await editor.append("allow_private", address);
      toast(`${address} is allowed.`);
    }));
  const showStatus = reconciler(find("#status"), (/** @type {Pick<Connection, "status" | "error" | "detail" | "refused_address">} */ report) =>
    el("div", { className: "stack tight" },
      el("p", { className: "actions" }, statusBadge(report.status), report.detail),
      report.error && el("p", { className: "notice bad" }, sentence(report.error)),
      report.refused_address && offer(report.refused_address)));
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
      showNotes([explain(error)]);
    }
  });
}

/** @typedef {{sender_id: string, sender_name: string, sender_username: string, conversation_id: string, private: boolean, count: number, last_at: string}} Refused */

/** @param {Editor} editor */
function followRefused(editor) {
  /** @param {Refused} sender */
  const admit = async (sender) => {
    // In the list, this id would stand for everyone.
    if (sender.sender_id.trim() === "*") throw new Fault({ message: 'a sender whose id is "*" cannot be admitted alone' });
    await editor.append("config.allowed_user_ids", sender.sender_id);
    if (!sender.private && (await editor.read()).config.private_chats_only) {
      toast("Admitted, but only in private, since this connection takes private chats only.", "warning");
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
    path: `${path}/refused`,
    key: "senders",
    topics: ["refused", "catalog"],
    render,
    search: "Search refused senders",
    words: (sender) => [sender.sender_id, sender.sender_name, sender.sender_username, sender.conversation_id],
    shown: (senders, sought) => { section.hidden = senders.length === 0 && !sought; },
  });
}

/** @param {{at: string, level: string, text: string}} line */
function logLine({ at, level, text }) {
  const mark = (level === "error" && badge("Error", "bad")) || (level === "warn" && badge("Warning", "warning"));
  return el("li", {}, el("div", { className: "actions" }, time(at), mark), el("code", {}, text));
}

/** @param {Editor} editor */
function offerChanges(editor) {
  onSubmit(find("#settings"), async () => {
    // A save can take seconds and then reloads the form, which would drop whatever was typed meanwhile.
    const fields = Object.assign(find("#fields"), { disabled: true });
    await editor.save().finally(() => { fields.disabled = false; });
    toast("Saved.");
    // The status says how the connector took it.
    find("#status").focus();
  });
  const question = { title: `Delete ${id}?`, text: ["It stops at once, and its settings and secrets are erased. Its messages stay."], verb: "Delete", danger: true };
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
start(async () => {
  /** @type {[Connection, import("../connection/types.js").Plugin[]]} */
  const [connection, plugins] = await Promise.all([api("GET", path), readPlugins()]);
  // A connection outlives a bundled connector that a later host has dropped, and can still be deleted.
  const plugin = plugins.find((candidate) => candidate.id === connection.plugin) ?? {
    id: connection.plugin, name: "", description: "", version: "(not installed)", schema: {},
    capabilities: { network: [], secrets: [], inbound: [], features: [] },
  };
  const editor = new Editor(new SettingsForm(find("#fields"), plugin), connection);
  fill(find("#about"), `${plugin.name || plugin.id} · ${plugin.id} ${plugin.version}`);
  find("#capabilities").append(describe(plugin.capabilities));
  Object.assign(find("#conversations"), { href: url`/conversations?connection=${id}`, hidden: !plugin.channel });

  followStatus(editor, Boolean(plugin.channel));
  followRefused(editor);
  showList(find("#log"), { path: `${path}/log`, key: "lines", topics: ["log"], search: "Search the log", limit: 10, render: logLine });
  if (mayWrite) offerChanges(editor);
  find("#connection").hidden = false;
});
