// Finding and creating elements. A string always becomes a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Returns an element that the page's template is known to have.
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} [within]
 * @returns {T}
 */
export function find(selector, within = document) {
  const element = within.querySelector(selector);
  if (!element) throw new Error(`the page has no ${selector}`);
  return /** @type {T} */ (element);
}

/**
 * Creates an element. Children that are false, empty or absent are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<Omit<HTMLElementTagNameMap[Tag], "autocomplete">> & {autocomplete?: string}} [properties] the full type of autocomplete is too large to check
 * @param {Child[]} children
 */
export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
}

/**
 * Sets the page's heading and the tab's title.
 * @param {string} title
 */
export function setTitle(title) {
  fill(find("h1"), el("bdi", {}, title));
  document.title = `${title} · Bulkhead`;
}

/** The last part of the page's path, such as a connection's id. */
export function lastPathSegment() {
  return decodeURIComponent(location.pathname.split("/").findLast(Boolean) ?? "");
}

/**
 * Returns a query parameter of the page's URL, or "".
 * @param {string} name
 */
export function parameter(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/** The operator's permissions. They only decide which controls are shown; the API enforces them. */
export const permissions = new Set(document.body.dataset.permissions?.trim().split(" "));

/**
 * Gives a place the focus if what had it has gone, as a button does with its row. An operator who has moved on keeps it.
 * @param {HTMLElement} place
 */
export function catchFocus(place) {
  if (document.activeElement === document.body || !document.activeElement?.checkVisibility()) place.focus();
}
