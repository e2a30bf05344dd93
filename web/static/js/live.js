// The page's one event stream. A run can request approval in the panel only while an approver has a stream open.

import { api } from "./api.js";
import { find } from "./dom.js";

const retryMilliseconds = 3000;

/** Relays the stream's events, so that listeners survive a reconnect. */
const events = new EventTarget();
const otherTabs = new BroadcastChannel("stream");
/** @type {EventSource | undefined} */
let stream;
let paused = false;
let retry = 0;

function disconnect() {
  clearTimeout(retry);
  stream?.close();
  stream = undefined;
}

// A new stream starts with a change event for every topic, so the page reloads whatever it missed.
function connect() {
  if (stream) return;
  clearTimeout(retry);
  stream = new EventSource("/api/v1/events");
  stream.addEventListener("open", () => {
    find("#offline").hidden = true;
    otherTabs.postMessage("opened");
  });
  for (const name of ["open", "change", "entry", "run", "text"]) {
    stream.addEventListener(name, ({ data }) => events.dispatchEvent(new CustomEvent(name, { detail: data && JSON.parse(data) })));
  }
  stream.addEventListener("error", () => {
    disconnect();
    retry = setTimeout(reconnect, retryMilliseconds);
  });
}

// EventSource does not report why it failed. An API call does, and shows the notice if the operator was signed out.
async function reconnect() {
  try {
    await api("GET /admin/api/me");
    connect();
  } catch {
    find("#offline").hidden = !find("#signed-out").hidden;
    clearTimeout(retry);
    retry = setTimeout(reconnect, retryMilliseconds);
  }
}

function connectIfVisible() {
  if (!document.hidden) connect();
}

// A browser allows six connections to a host. So a hidden tab
// closes its stream, but only once another tab has one.
otherTabs.onmessage = () => document.hidden && disconnect();
document.addEventListener("visibilitychange", connectIfVisible);
addEventListener("pagehide", disconnect);
connectIfVisible();

/**
 * Calls a function with each event of one name.
 * @template {keyof API.Events} Name
 * @param {Name} name
 * @param {(data: API.Events[Name]) => unknown} listener
 */
export function on(name, listener) {
  events.addEventListener(name, (event) => listener(/** @type {CustomEvent} */ (event).detail));
}

/** Waits until the stream is open, but no longer than one retry interval. */
export async function waitForStream() {
  if (stream?.readyState === EventSource.OPEN) return;
  connect();
  await new Promise((resolve) => {
    events.addEventListener("open", resolve, { once: true });
    setTimeout(resolve, retryMilliseconds);
  });
}

/** Ignores change events, so that a record that is being deleted is not reloaded. Returns a function that resumes them. */
export function pause() {
  paused = true;
  return () => {
    paused = false;
    disconnect();
    connect();
  };
}

/**
 * Runs load now, and again whenever one of the topics changes. Runs never overlap,
 * so a slow reply cannot replace a newer one.
 * @param {string[]} topics kinds of event, as package feed lists them
 * @param {() => Promise<void>} load
 * @returns {() => Promise<void>} a function that runs it again
 */
export function follow(topics, load) {
  let latest = Promise.resolve();
  let waiting = false;
  const run = () => {
    waiting = false;
    return load();
  };
  const refresh = () => {
    if (!waiting) latest = latest.then(run, run);
    waiting = true;
    return latest;
  };
  if (topics.length > 0) on("change", (topic) => !paused && topics.includes(topic) && refresh());
  refresh();
  return refresh;
}
