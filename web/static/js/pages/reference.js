import { api } from "../api.js";
import { el, fill, find } from "../dom.js";
import { badge, facts, loadPage } from "../widgets.js";

/** @type {[string, string][]} The first prefix that a path has decides its group. */
const groups = [["/api/", "Messages and the agent"], ["/admin/", "Administration"], ["/agent-", "Agent clients"], ["/", "Webhooks and the host"]];
/** @type {Record<string, import("../widgets.js").Tone>} */
const tones = { GET: "good", POST: "warning", PUT: "warning", DELETE: "bad" };

/**
 * Writes a schema in the shape of the JSON that it describes. A key that may be left out has a question mark.
 * @param {API.Schema} schema
 * @returns {string}
 */
function outline({ type = "any JSON", properties, required = [], items, additionalProperties: values }, indent = "") {
  return [type].flat().toReversed().map((name) => {
    if (name === "array") return `[${outline(items ?? {}, indent)}]`;
    if (name !== "object") return name;
    const inner = `${indent}  `;
    const lines = Object.entries(properties ?? {}).map(([key, value]) => `${inner}${key}${required.includes(key) ? "" : "?"}: ${outline(value, inner)}\n`);
    if (!properties && values) lines.push(`${inner}<any key>: ${outline(values === true ? {} : values, inner)}\n`);
    return lines.length > 0 ? `{\n${lines.join("")}${indent}}` : "{}";
  }).join(" or ");
}

/** @param {API.OpenAPIBody} [body] */
function shapes(body) {
  return Object.entries(body?.content ?? {}).map(([mediaType, { schema }]) => el("pre", { className: "code" }, schema ? outline(schema) : mediaType));
}

/** @param {API.OpenAPIOperation} operation */
function details(operation) {
  const names = (/** @type {string} */ place) => operation.parameters.filter((parameter) => parameter.in === place).map(({ name }) => name).join(", ");
  const replies = Object.entries(operation.responses).filter(([status]) => status !== "default");
  return facts({
    "Who may call it": [el("code", {}, operation["x-permission"])],
    "In the path": [names("path")],
    "In the query": [names("query")],
    Body: shapes(operation.requestBody),
    Reply: replies.flatMap(([status, body]) => [`${status} ${body.description}`, ...shapes(body)]),
  });
}

/**
 * @param {string} method
 * @param {string} path
 * @param {API.OpenAPIOperation} operation
 */
function entry(method, path, operation) {
  const breakable = path.split(/(?=\/)/).flatMap((part) => [el("wbr"), part]);
  const element = el("details", { className: "operation" },
    el("summary", {}, badge(method, tones[method]), " ", el("code", {}, ...breakable), el("small", {}, operation.summary)));
  element.addEventListener("toggle", () => element.append(details(operation)), { once: true });
  const words = `${method} ${path} ${operation.summary} ${operation["x-permission"]}`.toLowerCase();
  return { element, words, group: groups.find(([prefix]) => path.startsWith(prefix))?.[1] };
}

loadPage(async () => {
  const { paths, components } = await api("GET /openapi.json");
  const entries = Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map(([method, operation]) => entry(method.toUpperCase(), path, operation)));
  const sections = groups.map(([, title]) =>
    el("section", { className: "card list" }, el("h2", {}, title), ...entries.filter(({ group }) => group === title).map(({ element }) => element)));
  fill(find("#groups"), ...sections);
  Object.assign(find("#errors"), { hidden: false }).append(...shapes(components.responses.fault));

  /** @type {HTMLInputElement} */
  const box = find("#search");
  const filter = () => {
    const terms = box.value.toLowerCase().split(/\s+/);
    for (const { element, words } of entries) element.hidden = !terms.every((word) => words.includes(word));
    for (const section of sections) section.hidden = !section.querySelector("details:not([hidden])");
    const { length } = entries.filter(({ element }) => !element.hidden);
    fill(find("#count"), length > 0 ? `${length} of ${entries.length} calls` : "Nothing matches this search.");
  };
  box.addEventListener("input", filter);
  filter();
});
