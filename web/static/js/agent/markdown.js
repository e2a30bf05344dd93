// Showing the agent's Markdown, which the host turns into HTML (admin/markdown.go).
//
// The content policy forbids turning a string into markup, so the browser parses the reply as a
// separate document, in which nothing runs or loads. Only allowed elements are copied from it.

import { el, fill } from "../dom.js";

const maxTexts = 32;
// A request may have 1 MiB, and JSON spends at most six bytes on a character. A longer text is shown unrendered.
const maxCharacters = 150_000;

const allowedTags = new Set("p br hr em strong del code pre blockquote ul ol li h1 h2 h3 h4 h5 h6 table thead tbody tr th td".split(" "));

/** @type {Map<HTMLElement, string>} */
const waiting = new Map();
let busy = false;

/**
 * @param {Node} node
 * @returns {Node | string}
 */
function copy(node) {
  const children = [...node.childNodes].map(copy);
  if (node instanceof HTMLAnchorElement && /^(https?|mailto):$/.test(node.protocol)) {
    return el("a", { href: node.href, title: node.href, target: "_blank", rel: "noreferrer" }, ...children);
  }
  if (!(node instanceof Element) || !allowedTags.has(node.localName)) return node.textContent ?? "";
  // A message's headings rank below the page's own h1 and h2.
  const element = document.createElement(node.localName.replace(/^h[12]$/, "h3"));
  for (const name of ["start", "align"]) {
    if (node.hasAttribute(name)) element.setAttribute(name, node.getAttribute(name) ?? "");
  }
  element.append(...children);
  return element;
}

/**
 * Returns a section for each text, or none if the host did not answer.
 * @param {string[]} texts
 * @returns {Promise<Element[]>}
 */
function render(texts) {
  const request = new XMLHttpRequest();
  request.open("POST", "/admin/api/markdown");
  request.setRequestHeader("Content-Type", "application/json");
  request.overrideMimeType("text/html; charset=utf-8");
  Object.assign(request, { responseType: "document", timeout: 10000 });
  request.send(JSON.stringify({ texts }));
  return new Promise((resolve) => {
    request.onloadend = () => resolve(request.status === 200 ? [...request.response.body.children] : []);
  });
}

/**
 * @param {HTMLElement} element
 * @param {string} text
 * @param {Element} [section] its rendering
 */
function put(element, text, section) {
  fill(element, ...(section ? [...section.childNodes].map(copy) : [text]));
  element.classList.toggle("markdown", Boolean(section));
  element.classList.remove("unrendered");
}

// One request at a time also limits how often a streaming answer is rendered.
async function drain() {
  while (waiting.size > 0) {
    let room = maxCharacters;
    const batch = [...waiting].slice(0, maxTexts).filter(([, text]) => (room -= text.length) >= 0);
    for (const [element] of batch) waiting.delete(element);
    const sections = await render(batch.map(([, text]) => text.toWellFormed()));
    batch.forEach(([element, text], index) => put(element, text, sections[index]));
  }
  busy = false;
}

/**
 * Queues a text to be rendered into an element.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function showMarkdown(element, text) {
  if (text.length > maxCharacters) return put(element, text);
  if (!element.hasChildNodes()) {
    // The source text is added invisibly, to reserve about the space that its rendering needs.
    element.append(text);
    element.classList.add("unrendered");
  }
  waiting.set(element, text);
  if (!busy) queueMicrotask(drain);
  busy = true;
}
