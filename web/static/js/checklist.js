// The overview's checklist for a host that has not received a message yet. It can create a webhook connection and send it a signed message.

import { api, Fault, url } from "./api.js";
import { el, fill, find, permissions } from "./dom.js";
import { follow } from "./live.js";
import { copyable, errorNotice, onPress } from "./widgets.js";
import { conversationPath } from "./agent/sessions.js";

/** @typedef {{id: string, address: string, secret: string}} TestHook */

const baseName = "first-webhook";
const message = { conversation_id: "welcome", sender_id: "you", text: "Hello from the first five minutes" };
const recheckMilliseconds = 500;

const base64 = (/** @type {Uint8Array} */ bytes) => btoa(String.fromCharCode(...bytes));
const random = (/** @type {number} */ size) => crypto.getRandomValues(new Uint8Array(size));

/** Browsers provide crypto.subtle only on HTTPS and on loopback. */
const canSign = Boolean(crypto.subtle);

/** Marks a connection that this page made, until anyone saves it again. */
const saveID = "first-message-test";

/**
 * Saves the test's connection. One that an earlier visit made gets a new secret, since its own cannot be read back.
 * Any other keeps its name and its secret.
 * @returns {Promise<TestHook>}
 */
async function create() {
  const { revision, connections } = await api("GET /admin/api/connections", { q: baseName });
  const saved = await Promise.all(connections.map(({ id }) => api("GET /admin/api/connections/{id}", { id })));
  const existing = new Set(connections.map(({ id }) => id.toLowerCase()));
  let id = baseName;
  for (let number = 2; existing.has(id); number++) id = `${baseName}-${number}`;
  const earlier = saved.find((connection) => connection.last_save === saveID);
  id = earlier?.id ?? id;
  const secret = `whsec_${base64(random(32))}`;
  const body = { revision, save_id: saveID, plugin: "webhook", enabled: true, config: { allowed_user_ids: [message.sender_id] }, secrets: { secret } };
  await api("PUT /admin/api/connections/{id}", { id, body });
  return { id, secret, address: (await api("GET /admin/api/connections/{id}", { id })).hook_url };
}

/**
 * Waits until the connection runs.
 * @param {TestHook} hook
 */
async function waitUntilRunning({ id }) {
  for (;;) {
    const { status, error } = await api("GET /admin/api/connections/{id}", { id });
    if (status === "running") return;
    if (status !== "starting") throw new Fault({ message: `${id} is not running: ${error || "it is disabled"}` });
    await new Promise((resolve) => setTimeout(resolve, recheckMilliseconds));
  }
}

/**
 * Sends the message with a Standard Webhooks signature. It goes to the page's own origin, the only one that the page may call.
 * @param {TestHook} hook
 */
async function send({ id, secret }) {
  const body = JSON.stringify(message);
  const delivery = crypto.randomUUID();
  const now = String(Math.floor(Date.now() / 1000));
  const bytes = Uint8Array.from(atob(secret.replace("whsec_", "")), (character) => character.charCodeAt(0));
  const key = await crypto.subtle.importKey("raw", bytes, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const signature = await crypto.subtle.sign("HMAC", key, new TextEncoder().encode(`${delivery}.${now}.${body}`));
  const headers = { "Webhook-Id": delivery, "Webhook-Timestamp": now, "Webhook-Signature": `v1,${base64(new Uint8Array(signature))}` };
  const response = await fetch(url`/hooks/${id}`, { method: "POST", headers, body, credentials: "omit" }).catch(() => {
    throw new Fault({ message: "the host did not answer; check that it is running, and try again" });
  });
  if (response.ok) return;
  const { message: cause = `status ${response.status}` } = await response.json().catch(() => ({}));
  throw new Fault({ message: `the message was refused: ${cause}` });
}

/**
 * Returns a shell script that does what send does.
 * @param {TestHook} hook
 */
function command({ address, secret }) {
  const quoted = (/** @type {string} */ text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `URL=${quoted(address)}`,
    `SECRET=${quoted(secret)}`,
    `body=${quoted(JSON.stringify(message))}`,
    "id=$(openssl rand -hex 16)",
    "now=$(date +%s)",
    "key=$(printf %s \"${SECRET#whsec_}\" | openssl base64 -d -A | od -An -v -tx1 | tr -d ' \\n')",
    'signature=$(printf %s "$id.$now.$body" | openssl dgst -sha256 -mac HMAC -macopt "hexkey:$key" -binary | openssl base64 -A)',
    'curl --fail-with-body "$URL" --data-binary "$body" \\',
    '  -H "Webhook-Id: $id" -H "Webhook-Timestamp: $now" -H "Webhook-Signature: v1,$signature"',
  ].join("\n");
}

const section = find("#first");
/** @type {TestHook | undefined} */
let hook;
let received = false;

/** @param {string} text */
function showHint(text) {
  fill(find("#outcome"), el("p", { className: "hint" }, text));
}

/** @param {boolean} fromTerminal */
async function runTest(fromTerminal) {
  const progress = find("#test-message progress");
  if (!progress.hidden) return;
  progress.hidden = false;
  try {
    if (!hook) {
      showHint("Building and starting the connector. The first time can take a minute.");
      hook = await create();
      fill(find("#command div"), el("p", { className: "hint" }, "The command contains the secret, which is not shown again after you leave this page. It replaces any earlier command."), copyable(command(hook)));
    }
    await waitUntilRunning(hook);
    find("#command").hidden = false;
    if (fromTerminal) {
      find("#command").setAttribute("open", "");
      if (!received) showHint(`${hook.id} is running. Run this command, and the message will show here.`);
    } else {
      showHint(`${hook.id} is running. Sending the message…`);
      await send(hook);
    }
  } catch (error) {
    fill(find("#outcome"), errorNotice(error));
  } finally {
    progress.hidden = true;
  }
}

/** @param {API.Message} message */
function finish(message) {
  find("#test-message").className = "done";
  if (!permissions.has("connections:write")) return;
  const link = el("a", { href: conversationPath(message) }, "Open the conversation");
  fill(find("#outcome"), el("p", { className: "notice good" }, `Your first message was received on ${message.connection}. `, link));
  const buttons = find("#test-message .actions");
  if (buttons.contains(document.activeElement)) link.focus();
  buttons.hidden = true;
}

/**
 * Shows the checklist if there is no message. It stays after the first one, since it also lists the next steps.
 * @param {() => unknown} onFirstMessage
 */
export function showChecklist(onFirstMessage) {
  follow(["inbox"], async () => {
    if (received) return;
    // The rest of the page already reports an unreachable host.
    const reply = await api("GET /api/v1/messages", { limit: "1" }).catch(() => undefined);
    if (!reply) return;
    received = reply.messages.length > 0;
    if (!received) section.hidden = false;
    if (!received || section.hidden) return;
    finish(reply.messages[0]);
    onFirstMessage();
  });
  if (!permissions.has("connections:write")) return;
  onPress(find("#try"), () => runTest(!canSign));
  onPress(find("#by-hand"), () => runTest(true));
  if (canSign) return;
  fill(find("#try"), "Get a command to send one");
  find("#by-hand").hidden = true;
  showHint("A browser cannot sign a message on a page without HTTPS, so you will send it from a terminal.");
}
