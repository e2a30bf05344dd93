// The connection page's call trace, and the inputs that its connector crashed on.

import { api, Fault, url } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { confirmThen } from "../forms.js";
import { showList } from "../list.js";
import { badge, button, errorNotice, onPress, sentence, time, toast } from "../widgets.js";

const mayWrite = permissions.has("connections:write");
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
// A longer input would make the page slow. Its download is whole.
const shownCharacters = 20000;

/**
 * The settings form says that the connection is gone, so these lists just become empty.
 * @template Reply
 * @param {Reply} empty
 */
const ifGone = (empty) => (/** @type {unknown} */ error) => {
  if (error instanceof Fault && error.code === "not_found") return empty;
  throw error;
};

/** @param {API.Reply<"GET /admin/api/connections/{id}/trace">["lines"][number]} line */
function traceLine({ at, replica, failed, text, path }) {
  return el("li", {},
    el("div", { className: "actions" },
      el("time", { dateTime: at, title: at }, clock.format(new Date(at))), el("span", { className: "muted" }, replica), failed && badge("Failed", "bad")),
    el("code", {}, text),
    path && el("code", { className: "muted" }, path));
}

/** @param {string} id the connection's */
export function followTrace(id) {
  const section = find("#trace");
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let ending;
  /** @param {Pick<API.Reply<"GET /admin/api/connections/{id}/trace">, "ends_at" | "seconds_left">} state */
  const showState = ({ ends_at: endsAt, seconds_left: secondsLeft }) => {
    const words = endsAt ? `Tracing until ${clock.format(new Date(endsAt))}.` : "Not tracing.";
    // A screen reader would repeat the status each time that it is written.
    if (find("#trace-state").textContent !== words) fill(find("#trace-state"), words);
    if (mayWrite) {
      if (!endsAt && document.activeElement === find("#stop-trace")) find("#start-trace").focus();
      find("#stop-trace").hidden = !endsAt;
    }
    // No event marks the end of a trace that runs out.
    clearTimeout(ending);
    if (endsAt) ending = setTimeout(() => list.refresh(), secondsLeft * 1000);
  };
  const list = showList(section, {
    async read(query) {
      const trace = await api("GET /admin/api/connections/{id}/trace", { ...query, id }).catch(ifGone({ lines: [], next: "", ends_at: null, seconds_left: 0 }));
      showState(trace);
      return trace;
    },
    entries: ({ lines }) => lines,
    topics: ["log", "catalog"],
    search: "Search the trace",
    limit: 10,
    render: traceLine,
  });
  if (!mayWrite) return;
  onPress(find("#start-trace"), async () => {
    await api("PUT /admin/api/connections/{id}/trace", { id, body: { minutes: 5 } });
    await list.rewind();
  });
  onPress(find("#stop-trace"), async () => {
    await api("DELETE /admin/api/connections/{id}/trace", { id });
    await list.refresh();
  });
}

/** @typedef {API.Reply<"GET /admin/api/connections/{id}/crashes">["crashes"][number]} Crash */

/**
 * Reads the input only when it is opened.
 * @param {string} id the connection's
 * @param {Crash} crash
 */
function inputOf(id, crash) {
  const details = el("details", {}, el("summary", {}, "Show the input"));
  details.addEventListener("toggle", async () => {
    if (!details.open) return;
    let shown;
    try {
      const text = JSON.stringify(await api("GET /admin/api/connections/{id}/crashes/{crash}", { id, crash: crash.id }), null, 2);
      shown = el("pre", { className: "code" }, text.length > shownCharacters ? `${text.slice(0, shownCharacters)}\n… The download has the rest.` : text);
    } catch (error) {
      shown = errorNotice(error);
    }
    details.replaceChildren(find("summary", details), shown);
  });
  return details;
}

/** @param {string} id the connection's */
export function followCrashes(id) {
  /** @param {Crash} crash */
  const remove = (crash) => confirmThen({ title: "Delete this input?", text: ["It cannot be brought back."], verb: "Delete", danger: true }, async () => {
    await api("DELETE /admin/api/connections/{id}/crashes/{crash}", { id, crash: crash.id });
    toast("Deleted.");
  });
  /** @param {Crash} crash */
  const render = (crash) => {
    const readable = crash.kept && !crash.needs;
    return el("li", { className: "stack tight" },
      el("div", { className: "actions" },
        el("strong", {}, crash.op), time(crash.at), el("span", { className: "muted" }, `version ${crash.version}`), crash.times > 1 && badge(`${crash.times} times`)),
      el("p", {}, sentence(crash.cause)),
      !crash.kept && el("p", { className: "muted" }, `The input had ${Math.ceil(crash.size / 1024).toLocaleString()} KiB, and was not kept.`),
      crash.kept && crash.needs && el("p", { className: "muted" }, `Reading the input needs the permission ${crash.needs}.`),
      readable && crash.unscreened && el("p", { className: "muted" }, "It may hold a message from a sender who is not admitted."),
      readable && inputOf(id, crash),
      el("div", { className: "actions" },
        readable && el("a", {
          className: "button small", href: url`/admin/api/connections/${id}/crashes/${crash.id}/envelope`, download: `${id}-crash-${crash.id}.cbor`,
        }, "Download"),
        mayWrite && button("Delete input", () => remove(crash))));
  };
  const section = find("#crashes");
  showList(section, {
    read: () => api("GET /admin/api/connections/{id}/crashes", { id }).catch(ifGone({ crashes: [] })),
    entries: ({ crashes }) => crashes,
    topics: ["log", "catalog"],
    render,
    onShow: (crashes) => { section.hidden = crashes.length === 0; },
  });
}
