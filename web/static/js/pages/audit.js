import { api } from "../api.js";
import { el, find } from "../dom.js";
import { row, showList } from "../list.js";
import { time } from "../widgets.js";

/** @param {API.Reply<"GET /admin/api/audit">["events"][number]} event */
function render({ at, action, times, last_at: last, words: { what, details, who, how, subject } }) {
  return row(
    el("div", {}, el("span", { title: action }, what), ...details.map((line) => el("small", {}, el("bdi", {}, line)))),
    el("div", {}, el("bdi", {}, who), how && el("small", {}, el("bdi", {}, how))),
    el("bdi", {}, subject),
    el("div", {}, time(at), last && el("small", {}, `${times.toLocaleString()} times, the last at `, time(last))));
}

showList(find("#events"), { read: (query) => api("GET /admin/api/audit", query), entries: ({ events }) => events, search: "Search the audit log", render });
