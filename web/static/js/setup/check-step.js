// Step 4: checks of the saved client and route, and the settings that a user needs to log in.

import { api, url } from "../api.js";
import { el, fill, find } from "../dom.js";
import { badge, button, copyable, errorNotice, sentence } from "../widgets.js";
import { readClientSetup } from "./client-step.js";
import { covers } from "./records.js";
import { ageText, heldTitle } from "./toolset.js";

/**
 * @typedef {object} Finding
 * @property {string} title
 * @property {string} [text]
 * @property {"login" | "calls" | "rules" | "nothing"} [blocks] what the problem prevents; it is absent if there is no problem
 * @property {string} [step] the step where it is fixed
 * @property {[string, string]} [link] or else the label and URL of the page where it is fixed
 */

/**
 * @param {API.Client} client
 * @param {API.Route} route
 * @returns {Finding[]}
 */
function accessFindings(client, { route_key, enabled, permission, audience, agent_client: agent }) {
  /** @type {[string, string]} */
  const link = ["Advanced route settings", url`/routes/${route_key}`];
  /** @type {(Finding | false)[]} */
  const findings = [
    client.enabled ? { title: "Client enabled" } : { title: "Client disabled", text: "Nobody can log in or call.", blocks: "login", step: "1" },
    client.agent_authorize_url
      ? { title: "Authorization page", text: client.agent_authorize_url }
      : { title: "Authorization page missing", text: "Users have nowhere to log in.", blocks: "login", step: "1" },
    !covers(client.allowed_routes, route_key) && { title: "Workspace not allowed", text: "The client may not use it.", blocks: "login", step: "1" },
    enabled ? { title: "Workspace enabled" } : { title: "Workspace disabled", text: "It can be enabled only in its advanced settings.", blocks: "login", link },
    permission === "read" && { title: "Workspace read-only", text: "Every write is refused, even one that is allowed in step 3.", blocks: "nothing", link },
    audience.length > 0 && { title: "Limited audience", text: `Only for the roles ${audience.join(", ")}.`, blocks: "nothing", link },
    agent?.enabled ? { title: "Local agent enabled" } : { title: "Local agent disabled", text: "Agents cannot see this workspace.", blocks: "login", step: "2" },
    agent?.system_info?.summary
      ? { title: "Description", text: agent.system_info.summary }
      : { title: "Description missing", text: "Agents are told “System purpose unknown”, and can still search for tools. It can be added later.", blocks: "nothing", step: "2" },
  ];
  return findings.filter((finding) => finding !== false);
}

/**
 * @param {API.Route} route
 * @param {API.Connection[]} connections one for each source
 * @returns {Finding[]}
 */
function toolFindings({ agent_direct: direct, tool_sources: sources }, connections) {
  /** @type {Finding[]} */
  const findings = [direct?.enabled
    ? { title: "Tool calls enabled", text: `Allowed writes: ${direct.write_tools?.length ?? 0}. Additional approvals: ${direct.force_approval_tools?.length ?? 0}.` }
    : { title: "Tool calls disabled", text: "Turn them on, and review the providers and their scopes.", blocks: "calls", step: "3" }];
  if (sources.length === 0) findings.push({ title: "No tool provider", text: "There is nothing to call.", blocks: "calls", step: "3" });
  const usable = sources.map(({ allow }, index) => allow.length > 0 && connections[index].status === "running");
  const blocks = usable.includes(true) ? "nothing" : "calls";
  return findings.concat(sources.map(({ provider, allow }, index) => {
    const { status, error } = connections[index];
    if (usable[index]) return { title: `Provider ${provider}`, text: `Scopes: ${allow.join(", ")}` };
    if (allow.length === 0) return { title: `No scope of ${provider} is allowed`, blocks, step: "3" };
    return { title: `Provider ${provider} is not running`, text: error || `It is ${status}.`, blocks, link: ["Open the connection", url`/connections/${provider}`] };
  }));
}

/**
 * @param {API.Reply<"GET /admin/api/routes/{route_key}/tool-check">} check
 * @param {API.Connection[]} connections
 * @returns {Finding[]}
 */
function ruleFindings({ problems, ignored, providers }, connections) {
  const stopped = connections.filter(({ status }) => status !== "running").map(({ id }) => id);
  /** @type {Finding[]} */
  const findings = [];
  for (const { field, entry, suggestion, title, effect } of problems) {
    const text = `${suggestion && `Did you mean “${suggestion}”? `}${sentence(effect)}`;
    if (!field.endsWith(".provider")) findings.push({ title, text, blocks: "rules", step: "3" });
    else if (!stopped.includes(entry)) findings.push({ title, text, blocks: "rules", link: ["Open the connection", url`/connections/${entry}`] });
  }
  for (const { suggestion, title, effect } of ignored) {
    findings.push({ title, text: `${suggestion && `Did you mean “${suggestion}”? `}${effect}`, blocks: "nothing", step: "3" });
  }
  for (const { provider, toolset } of providers) {
    if (!toolset) continue;
    findings.push({ title: `Catalog of ${provider}`, text: ageText(toolset) });
    if (toolset.held.length > 0) {
      findings.push({ title: heldTitle(provider, toolset), text: "The stricter rules hold meanwhile. Review the changes in Read Tool Catalog.", blocks: "nothing", step: "3" });
    }
  }
  return findings;
}

/**
 * @param {Finding[]} findings
 * @param {boolean} rulesReady
 */
function verdict(findings, rulesReady) {
  const blocked = new Set(findings.map((finding) => finding.blocks));
  const [tone, title, text] =
    (blocked.has("login") && ["bad", "Connection not ready", "Fix the problems listed below."]) ||
    (blocked.has("calls") && ["warning", "Connection ready, tool calls disabled", "Users can log in, but their agents can call nothing."]) ||
    (!rulesReady && ["bad", "Tool settings need attention", "A catalog cannot be read, or a rule does not do what it says. Fix the problems listed below."]) ||
    ["good", "Connection settings ready", "This check read the catalog, and called no operation. Log in, then try a read, a write and an approval."];
  return el("p", { className: `notice ${tone}` }, el("strong", {}, `${title}.`), " ", text);
}

let latestCheck = 0;

/**
 * Reads the saved client and route, and shows the findings.
 * @param {{client: string, routeKey: string, unsaved: boolean}} subject
 * @param {(step: string) => void} goTo
 */
export async function showChecks({ client: id, routeKey, unsaved }, goTo) {
  const thisCheck = ++latestCheck;
  /** @param {Finding} finding */
  const item = ({ title, text, blocks, step, link }) => el("li", {},
    (!blocks && badge("OK", "good")) || (blocks === "nothing" ? badge("Note", "warning") : badge("Fix", "bad")),
    el("div", { className: "actions" },
      el("div", {}, el("strong", {}, title), text && el("small", { className: "clamped" }, text)),
      step && button(`Go to step ${step}`, () => goTo(step)),
      link && el("a", { className: "button small", href: link[1] }, link[0])));

  fill(find("#verdict"), el("p", { className: "muted" }, "Checking…"));
  fill(find("#findings"));
  try {
    const [client, route] = await Promise.all([readClientSetup(id), api("GET /admin/api/routes/{route_key}", { route_key: routeKey })]);
    const connections = await Promise.all(route.tool_sources.map(({ provider }) => api("GET /admin/api/connections/{id}", { id: provider })));
    const check = await api("GET /admin/api/routes/{route_key}/tool-check", { route_key: routeKey });
    if (thisCheck !== latestCheck) return;
    const findings = [...accessFindings(client, route), ...toolFindings(route, connections), ...ruleFindings(check, connections)];
    fill(find("#verdict"), verdict(findings, check.ready),
      unsaved && el("p", { className: "notice warning" }, "You have unsaved changes in an earlier step. This check uses only what is saved."));
    fill(find("#findings"), ...findings.map(item));
  } catch (error) {
    if (thisCheck === latestCheck) fill(find("#verdict"), errorNotice(error));
  }
}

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
    fill(shown, copyable(text), el("p", { className: "hint" }, where, " If the client cannot find bulkhead, give the program's full path."));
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
 * Shows what a user needs on their own machine: the settings, the login command, and an entry for their MCP client.
 * @param {HTMLElement} parent
 * @param {API.Reply<"GET /admin/api/clients/{app_id}/connection-settings">} settings
 */
export function showLoginSettings(parent, settings) {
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
