// Step 4: what the saved records say, and the next step for whatever is amiss.

import { api, url } from "../api.js";
import { el, fill, find } from "../dom.js";
import { badge, button, copyable, problem } from "../widgets.js";
import { readClientSetup } from "./client-step.js";
import { covers } from "./records.js";

/** @import {Connection} from "../connection/types.js" */
/** @import {Client, Route} from "./records.js" */

/**
 * @typedef {object} Finding
 * @property {string} title
 * @property {string} [text]
 * @property {"login" | "calls" | "nothing"} [stops] is absent when all is well
 * @property {string} [step] the step that mends it
 * @property {[string, string]} [link] or else the words and address of the page that does
 */

/**
 * @param {Client} client
 * @param {Route} route
 * @returns {Finding[]}
 */
function access(client, { route_key, enabled, permission, audience = [], agent_client: agent }) {
  /** @type {[string, string]} */
  const link = ["Advanced route settings", url`/routes/${route_key}`];
  /** @type {(Finding | false)[]} */
  const findings = [
    client.enabled ? { title: "Client enabled" } : { title: "Client disabled", text: "Nobody can log in or call.", stops: "login", step: "1" },
    client.agent_authorize_url
      ? { title: "Authorization page", text: client.agent_authorize_url }
      : { title: "Authorization page missing", text: "Users have nowhere to log in.", stops: "login", step: "1" },
    !covers(client.allowed_routes, route_key) && { title: "Workspace not allowed", text: "The client may not use it.", stops: "login", step: "1" },
    enabled ? { title: "Workspace enabled" } : { title: "Workspace disabled", text: "These steps leave that switch alone.", stops: "login", link },
    permission === "read" && { title: "Workspace read-only", text: "Every write is refused, also one that is allowed in step 3.", stops: "nothing", link },
    audience.length > 0 && { title: "Limited audience", text: `Only for the roles ${audience.join(", ")}.`, stops: "nothing", link },
    agent?.enabled ? { title: "Local agent enabled" } : { title: "Local agent disabled", text: "Agents cannot see this workspace.", stops: "login", step: "2" },
    agent?.system_info?.summary
      ? { title: "Description", text: agent.system_info.summary }
      : { title: "Description missing", text: "Agents are told “System purpose unknown”, and can still search for tools. It can be added later.", stops: "nothing", step: "2" },
  ];
  return findings.filter((finding) => finding !== false);
}

/**
 * @param {Route} route
 * @param {Connection[]} connections one for each source
 * @returns {Finding[]}
 */
function tools({ agent_direct: direct, tool_sources: sources }, connections) {
  /** @type {Finding[]} */
  const findings = [direct?.enabled
    ? { title: "Tool calls enabled", text: `Allowed writes: ${direct.write_tools?.length ?? 0}. Additional approvals: ${direct.force_approval_tools?.length ?? 0}.` }
    : { title: "Tool calls disabled", text: "Turn them on, and look over the providers and their scopes.", stops: "calls", step: "3" }];
  if (sources.length === 0) findings.push({ title: "No tool provider", text: "There is nothing to call.", stops: "calls", step: "3" });
  const usable = sources.map(({ allow }, index) => allow.length > 0 && connections[index].status === "running");
  const stops = usable.includes(true) ? "nothing" : "calls";
  return findings.concat(sources.map(({ provider, allow }, index) => {
    const { status, error } = connections[index];
    if (usable[index]) return { title: `Provider ${provider}`, text: `Scopes: ${allow.join(", ")}` };
    if (allow.length === 0) return { title: `No scope of ${provider} is allowed`, stops, step: "3" };
    return { title: `Provider ${provider} is not running`, text: error || `It is ${status}.`, stops, link: ["Open the connection", url`/connections/${provider}`] };
  }));
}

/** @param {Finding[]} findings */
function verdict(findings) {
  const stopped = new Set(findings.map((finding) => finding.stops));
  const [tone, title, text] =
    (stopped.has("login") && ["bad", "Connection not ready", "Mend what is marked below."]) ||
    (stopped.has("calls") && ["warning", "Connection ready, tool calls disabled", "Users can log in, but their agents can call nothing."]) ||
    ["good", "Connection settings ready", "This check calls nothing. Log in, then try a read, a write and an approval."];
  return el("p", { className: `notice ${tone}` }, el("strong", {}, `${title}.`), " ", text);
}

let latest = 0;

/**
 * Reads the records afresh, and shows what they say.
 * @param {{client: string, workspace: string, unsaved: boolean}} subject
 * @param {(step: string) => void} goTo
 */
export async function showChecks({ client: id, workspace, unsaved }, goTo) {
  const turn = ++latest;
  /** @param {Finding} finding */
  const item = ({ title, text, stops, step, link }) => el("li", {},
    (!stops && badge("OK", "good")) || (stops === "nothing" ? badge("Note", "warning") : badge("Fix", "bad")),
    el("div", { className: "actions" },
      el("div", {}, el("strong", {}, title), text && el("small", { className: "clamped" }, text)),
      step && button(`Go to step ${step}`, () => goTo(step)),
      link && el("a", { className: "button small", href: link[1] }, link[0])));

  fill(find("#verdict"), el("p", { className: "muted" }, "Checking…"));
  fill(find("#findings"));
  try {
    /** @type {[Client, Route]} */
    const [client, route] = await Promise.all([readClientSetup(id), api("GET", url`/admin/api/routes/${workspace}`)]);
    const connections = await Promise.all(route.tool_sources.map(({ provider }) => api("GET", url`/admin/api/connections/${provider}`)));
    if (turn !== latest) return;
    const findings = [...access(client, route), ...tools(route, connections)];
    fill(find("#verdict"), verdict(findings),
      unsaved && el("p", { className: "notice warning" }, "You have unsaved changes in an earlier step. They do not count here."));
    fill(find("#findings"), ...findings.map(item));
  } catch (error) {
    if (turn === latest) fill(find("#verdict"), problem(error));
  }
}

// What a user needs on their own machine: the settings, the login command, and an entry for their MCP client.

/** @typedef {{hubUrl: string, clientAppId: string, workspace: string, connectionName: string}} Settings */

/** @param {unknown} value */
const pretty = (value) => JSON.stringify(value, null, 2);

/** @param {string} word */
const shellWord = (word) => (/^[\w.-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/**
 * @param {string} login
 * @returns {{client: string, where: string, text: string}[]}
 */
function snippets(login) {
  const args = ["agent", "mcp", ...(login.startsWith("-") ? ["--"] : []), login];
  const server = { command: "bulkhead", args };
  return [
    { client: "Claude Desktop or Cursor", where: "Add it to claude_desktop_config.json, or to .cursor/mcp.json.", text: pretty({ mcpServers: { bulkhead: server } }) },
    { client: "Claude Code", where: "Run it in a terminal.", text: `claude mcp add bulkhead -- bulkhead ${args.map(shellWord).join(" ")}` },
    { client: "VS Code", where: "Add it to .vscode/mcp.json.", text: pretty({ servers: { bulkhead: { type: "stdio", ...server } } }) },
    { client: "Codex", where: "Add it to ~/.codex/config.toml.", text: `[mcp_servers.bulkhead]\ncommand = "bulkhead"\nargs = ${JSON.stringify(args)}` },
  ];
}

/** @param {string} login */
function snippetChooser(login) {
  const choices = snippets(login);
  const select = el("select", { id: "mcp-client", className: "narrow" }, ...choices.map(({ client }) => new Option(client)));
  const shown = el("div", { id: "snippet", className: "field" });
  const show = () => {
    const { where, text } = choices[select.selectedIndex];
    fill(shown, copyable(text), el("p", { className: "hint" }, where, " If the client cannot find bulkhead, give the program's whole path."));
  };
  select.onchange = show;
  show();
  return el("div", { className: "field" }, el("label", { htmlFor: select.id }, "MCP client"), select, shown);
}

/**
 * @param {string} name
 * @param {string} text
 */
function download(name, text) {
  el("a", { download: name, href: `data:application/json,${encodeURIComponent(`${text}\n`)}` }).click();
}

/**
 * @param {HTMLElement} parent
 * @param {Settings} settings
 */
export function showHandover(parent, settings) {
  const file = `${settings.workspace}.json`;
  const { protocol, hostname } = new URL(settings.hubUrl);
  const local = /^(localhost|127\.[\d.]+|\[::1\])$/.test(hostname);
  fill(parent,
    local && el("p", { className: "notice" }, "This address works only on the host's own machine. For other users, start the host with an HTTPS --public-url."),
    !local && protocol !== "https:" && el("p", { className: "notice bad" }, "A local agent sends no tokens over plain HTTP. Start the host with an HTTPS --public-url."),
    el("div", { id: "settings", className: "field" },
      el("h3", {}, `Save the settings as ${file}`), copyable(pretty(settings)), el("div", {}, button("Download", () => download(file, pretty(settings))))),
    el("div", { id: "login", className: "field" },
      el("h3", {}, "Log in"), copyable(`bulkhead agent login ${file}`),
      el("p", { className: "hint" }, "It prints an address on the authorization page. Open that on the same machine.")),
    snippetChooser(settings.connectionName));
}
