import { api } from "../api.js";
import { el, find } from "../dom.js";
import { row, showList } from "../list.js";
import { time } from "../widgets.js";

/** @param {API.Reply<"GET /admin/api/audit">["events"][number]} event */
function render({ at, actor, action, target, detail }) {
  const details = Object.entries(detail ?? {})
    .filter(([, value]) => value !== "")
    .map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`)
    .join(" · ");
  return row(el("div", {}, action, details && el("small", {}, details)), actor, target, time(at));
}

showList(find("#events"), { read: (query) => api("GET /admin/api/audit", query), entries: ({ events }) => events, search: "Search the audit log", render });
