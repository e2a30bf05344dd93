// The Overview page: what waits for a person, current figures, failing connections, and bar charts of the last 24 hours.

import { api, pagesOf, url } from "../api.js";
import { showChecklist } from "../checklist.js";
import { el, fill, find, permissions } from "../dom.js";
import { reconciler, row } from "../list.js";
import { follow } from "../live.js";
import { failingOf, failureNotice } from "../model/failure.js";
import { kinds, onWaiting } from "../waiting.js";
import { errorNotice, sentence } from "../widgets.js";

/** @typedef {API.Reply<"GET /admin/api/overview">["hours"][number]} Hour */
/** @typedef {{key: Exclude<keyof Hour, "start">, name: string}} Series */
/** @typedef {{title: string, series: Series[], format: (value: number) => string}} Chart */

const barWidth = 10;
const height = 100;
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

/** @param {Hour} hour */
const hourName = ({ start }) => clock.format(new Date(start));
/** @param {number} value */
const count = (value) => value.toLocaleString();
/** @param {number} seconds */
const duration = (seconds) => (seconds < 1 ? `${Math.ceil(seconds * 1000)} ms` : `${seconds.toLocaleString(undefined, { maximumFractionDigits: 1 })} s`);

/** @type {Chart[]} */
const charts = [
  { title: "Traffic", series: [{ key: "received", name: "received" }, { key: "sent", name: "sent" }], format: count },
  { title: "Failed sends", series: [{ key: "failed", name: "failed or unknown" }], format: count },
  { title: "Connector time", series: [{ key: "guest_seconds", name: "in connectors" }], format: duration },
];

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * Draws one bar for each hour, with the series stacked in it.
 * @param {Chart} chart
 * @param {Hour[]} hours oldest first
 */
function draw({ title, series, format }, hours) {
  const sums = hours.map((hour) => series.reduce((sum, { key }) => sum + hour[key], 0));
  const peak = Math.max(...sums);
  const totals = series.map(({ key, name }) => `${format(hours.reduce((sum, hour) => sum + hour[key], 0))} ${name}`);
  const busiest = peak > 0 ? `Peak: ${format(peak)} in the hour from ${hourName(hours[sums.indexOf(peak)])}` : "None in the last 24 hours";

  const bars = hours.flatMap((hour, index) => {
    let y = height;
    return series.filter(({ key }) => hour[key] > 0).map(({ key, name }) => {
      // A single message stays visible beside a busy hour.
      const size = Math.max(1, (hour[key] / peak) * (height - 1));
      y -= size;
      return svg("rect", { class: key, x: index * barWidth + 1, y, width: barWidth - 2, height: size }, svg("title", {}, `${hourName(hour)}: ${format(hour[key])} ${name}`));
    });
  });
  const label = `${title} by hour: ${totals.join(", ")}. ${busiest}.`;
  return el("article", { className: "card chart" },
    el("h2", {}, title),
    el("p", { className: "actions" }, ...series.map(({ key }, index) => el("span", { className: `key ${key}` }, totals[index]))),
    el("div", {},
      el("small", {}, busiest),
      svg("svg", { viewBox: `0 0 ${hours.length * barWidth} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": label }, ...bars),
      el("small", { className: "axis", ariaHidden: "true" }, el("span", {}, "24 hours ago"), el("span", {}, "Now"))));
}

/** @typedef {{title: string, value: number, note: string, href: string, tone: import("../widgets.js").Tone}} Figure */

// Traffic is polled, because counting a day's messages at each new one would slow a busy host.
const recheckMilliseconds = 10000;
const maxFailing = 10;

/**
 * @param {Omit<API.Reply<"GET /admin/api/overview">, "hours">} now
 * @returns {Figure[]}
 */
function figures(now) {
  const failing = now.connections_error;
  return [
    {
      title: "Connections running", value: now.connections_running, href: "/connections", tone: "",
      note: `${count(now.connections_starting)} starting, ${count(now.connections_disabled)} disabled`,
    },
    { title: "Connections failing", value: failing, href: "/connections", tone: failing ? "bad" : "", note: failing ? "The causes are below" : "None has an error" },
    { title: "Turns in progress", value: now.runs_running, href: "/chat", tone: "", note: `Waiting to start: ${count(now.runs_due)}` },
    { title: "Queued to be sent", value: now.outbox_queued, href: "/outbox", tone: "", note: "Each conversation keeps its order" },
  ];
}

/** @param {number} wanted */
async function readFailing(wanted) {
  if (wanted === 0) return [];
  const failing = [];
  for await (const { connections } of pagesOf((query) => api("GET /admin/api/connections", query))) {
    failing.push(...connections.filter(({ status }) => status === "error"));
    if (failing.length >= wanted) break;
  }
  return failing.slice(0, wanted);
}

/** @param {Figure} figure */
function figureCard({ title, value, note, href, tone }) {
  return el("a", { className: `card figure ${tone}`, href }, el("span", {}, title), el("strong", {}, count(value)), el("small", {}, note));
}

const showFigures = reconciler(find("#now"), figureCard);
const showWaiting = reconciler(find("#needed"), figureCard);
const showFailing = reconciler(find("#failing [data-rows]"), (/** @type {API.Connection} */ { id, plugin, error }) =>
  row(el("a", { href: url`/connections/${id}` }, id), plugin, sentence(error)));
const showHeld = reconciler(find("#held"), (/** @type {{held: number, session: string}} */ { held, session }) =>
  el("p", { className: "notice bad" }, `Messages that get no answer, because their conversation's instructions cannot be read: ${count(held)}. `,
    el("a", { href: url`/chat?session=${session}` }, "See why")));
const showSpent = reconciler(find("#spent"), (/** @type {string[]} */ ids) =>
  el("p", { className: "notice bad" }, "The agent answers nobody until midnight UTC on the connections that have used up today's tokens: ",
    `${ids.slice(0, maxFailing).join(", ")}${ids.length > maxFailing ? ` and ${count(ids.length - maxFailing)} more` : ""}. `,
    el("a", { href: "/model" }, "Raise the limit")));
const showCrashed = reconciler(find("#crashed"), (/** @type {string[]} */ ids) =>
  el("p", { className: "notice bad" }, "A connector crashed in the last 24 hours, and may have skipped a message. See the input and the cause on ",
    ...ids.flatMap((id, index) => [index > 0 ? ", " : "", el("a", { href: url`/connections/${id}` }, id)]), "."));
const showModelFailures = reconciler(find("#model-failures"), (/** @type {import("../model/failure.js").Failing} */ failing) =>
  failureNotice(failing, el("a", { href: "/model" }, "Open the Model page")));
const showUnready = reconciler(find("#unready"), (/** @type {string} */ cause) => el("p", { className: "notice bad" }, sentence(`the host is not ready: ${cause}`)));
const showCharts = reconciler(find("#charts"), (/** @type {{chart: Chart, hours: Hour[]}} */ { chart, hours }) => draw(chart, hours));
const showHours = reconciler(find("#hours [data-rows]"), (/** @type {Hour} */ hour) =>
  row(hourName(hour), count(hour.received), count(hour.sent), count(hour.failed), duration(hour.guest_seconds)));

// This answers while the other requests wait for the database. It is public, so it says nothing about being signed out, as api would assume.
const checkReady = follow([], async () => {
  const { message = "" } = await fetch("/readyz").then((response) => response.json()).catch(() => ({}));
  showUnready(message ? [message] : []);
  find("#unready").hidden = !message;
});

onWaiting((totals) => {
  const waiting = kinds.filter(({ key, needs }) => permissions.has(needs) && totals[key] > 0);
  fill(find("#uncounted"), waiting.length === 0 && el("p", { className: "muted" }, "Nothing is waiting."));
  showWaiting(waiting.map(({ key, title, note, href, tone }) => ({ title, note, href, tone, value: totals[key] })));
  showHeld([{ held: totals.held_turns, session: totals.held_session }]);
  find("#held").hidden = totals.held_turns === 0;
}, (error) => {
  showWaiting([]);
  fill(find("#uncounted"), errorNotice(error));
});

const refresh = follow(["status", "catalog", "settings"], async () => {
  const failure = find("#failure");
  try {
    const [{ hours, ...now }, { over_budget: spent }, { models }, transcription] = await Promise.all([
      api("GET /admin/api/overview"), api("GET /admin/api/usage"), api("GET /admin/api/models"), api("GET /admin/api/transcription"),
    ]);
    const failing = await readFailing(Math.min(now.connections_error, maxFailing));
    showFigures(figures(now));
    const failingModels = failingOf([...models.filter(({ engine }) => engine === "model"), transcription]);
    showModelFailures(failingModels);
    find("#model-failures").hidden = failingModels.length === 0;
    showSpent([spent]);
    find("#spent").hidden = spent.length === 0;
    showCrashed([now.crashed]);
    find("#crashed").hidden = now.crashed.length === 0;
    showFailing(failing);
    find("#failing").hidden = failing.length === 0;
    find("#more-failing").hidden = now.connections_error <= maxFailing;
    showCharts(charts.map((chart) => ({ chart, hours })));
    showHours(hours.toReversed());
    find("#hours").hidden = false;
    failure.hidden = true;
    // These requests may have waited for just what was in the way.
    if (!find("#unready").hidden) checkReady();
  } catch (error) {
    if (failure.hidden) fill(failure, errorNotice(error));
    failure.hidden = false;
  }
  find("#loading").hidden = true;
});
setInterval(() => document.hidden || Promise.all([checkReady(), refresh()]), recheckMilliseconds);
showChecklist(refresh);
