// A webhook connection to try the host with, and a signed message to it.

import { api, Fault, url } from "./api.js";
import { el, fill, find, permissions } from "./dom.js";
import { follow } from "./live.js";
import { copyable, onPress, problem } from "./widgets.js";
import { conversationPath } from "./agent/sessions.js";

/** @typedef {{id: string, address: string, secret: string}} Trial */

const baseName = "first-webhook";
const message = { conversation_id: "welcome", sender_id: "you", text: "Hello from the first five minutes" };
const recheckMilliseconds = 500;

const base64 = (/** @type {Uint8Array} */ bytes) => btoa(String.fromCharCode(...bytes));
const random = (/** @type {number} */ size) => crypto.getRandomValues(new Uint8Array(size));

/** A browser signs only on HTTPS, or on this machine. */
const canSign = Boolean(crypto.subtle);

/**
 * Saves a connection under a name that is free, so that no secret in use is replaced.
 * @returns {Promise<Trial>}
 */
async function create() {
  const { revision, connections } = await api("GET", `/admin/api/connections?q=${baseName}`);
  const taken = new Set(connections.map((/** @type {{id: string}} */ { id }) => id.toLowerCase()));
  let id = baseName;
  for (let number = 2; taken.has(id); number++) id = `${baseName}-${number}`;
  const secret = `whsec_${base64(random(32))}`;
  const path = url`/admin/api/connections/${id}`;
  await api("PUT", path, { revision, plugin: "webhook", enabled: true, config: { allowed_user_ids: [message.sender_id] }, secrets: { secret } });
  return { id, secret, address: (await api("GET", path)).hook_url };
}

/**
 * Waits until the connection runs.
 * @param {Trial} trial
 */
async function started({ id }) {
  for (;;) {
    const { status, error } = await api("GET", url`/admin/api/connections/${id}`);
    if (status === "running") return;
    if (status !== "starting") throw new Fault({ message: `${id} is not running: ${error || "it is disabled"}` });
    await new Promise((resolve) => setTimeout(resolve, recheckMilliseconds));
  }
}

/**
 * Signs as Standard Webhooks does. The page may call only its own origin, which need not be the public one.
 * @param {Trial} trial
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
 * @param {Trial} trial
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

// The checklist of a host that has yet to receive a message.

const section = find("#first");
/** @type {import("./trial.js").Trial | undefined} */
let trial;
let arrived = false;

/** @param {string} text */
function say(text) {
  fill(find("#outcome"), el("p", { className: "hint" }, text));
}

/** @param {boolean} byHand */
async function attempt(byHand) {
  const progress = find("#trial progress");
  if (!progress.hidden) return;
  progress.hidden = false;
  try {
    if (!trial) {
      say("Building and starting the connector. The first time can take a minute.");
      trial = await create();
      fill(find("#command div"), el("p", { className: "hint" }, "It has the secret, which is not shown again once you leave this page."), copyable(command(trial)));
    }
    await started(trial);
    find("#command").hidden = false;
    if (byHand) {
      find("#command").setAttribute("open", "");
      if (!arrived) say(`${trial.id} is running. Run this command, and the message will show here.`);
    } else {
      say(`${trial.id} is running. Sending the message…`);
      await send(trial);
    }
  } catch (error) {
    fill(find("#outcome"), problem(error));
  } finally {
    progress.hidden = true;
  }
}

/** @param {{connection: string, conversation_id: string}} message */
function finish(message) {
  find("#trial").className = "done";
  if (!permissions.has("connections:write")) return;
  const link = el("a", { href: conversationPath(message) }, "Open the conversation");
  fill(find("#outcome"), el("p", { className: "notice good" }, `Your first message has arrived on ${message.connection}. `, link));
  const buttons = find("#trial .actions");
  if (buttons.contains(document.activeElement)) link.focus();
  buttons.hidden = true;
}

/**
 * Shows the checklist if there is no message. It then stays until the page is left, for the sake of its next steps.
 * @param {() => unknown} onArrival
 */
export function offerChecklist(onArrival) {
  follow(["inbox"], async () => {
    if (arrived) return;
    // The figures say when the host cannot be reached.
    const reply = await api("GET", "/api/v1/messages?limit=1").catch(() => undefined);
    if (!reply) return;
    arrived = reply.messages.length > 0;
    if (!arrived) section.hidden = false;
    if (!arrived || section.hidden) return;
    finish(reply.messages[0]);
    onArrival();
  });
  if (!permissions.has("connections:write")) return;
  onPress(find("#try"), () => attempt(!canSign));
  onPress(find("#by-hand"), () => attempt(true));
  if (canSign) return;
  fill(find("#try"), "Get a command to send one");
  find("#by-hand").hidden = true;
  say("A browser cannot sign a message on a page without HTTPS, so you will send it from a terminal.");
}
