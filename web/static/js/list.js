// Lists with search and paging, which reload when their data changes.

import { el, find } from "./dom.js";
import { follow } from "./live.js";
import { errorNotice } from "./widgets.js";

/**
 * @template Entry
 * @typedef {object} Options
 * @property {(entry: Entry) => HTMLElement} render
 * @property {string[]} [topics] the change events that reload the list
 * @property {string} [search] the label of a search box, whose text is sent as "q"
 * @property {(entry: Entry) => string[]} [words] the texts to search, if the API returns the whole list and the browser does the paging
 * @property {number} [limit] the size of a page
 * @property {[string, string]} [pagerLabels] for the previous page and the next
 * @property {boolean} [compact] hides the search box until there is a second page
 * @property {(entries: Entry[], search: string) => void} [onShow]
 */

/**
 * @template Reply, Entry
 * @typedef {Options<Entry> & {
 *   read: (query: {limit?: string, after?: string, q?: string}) => Promise<Reply>,
 *   entries: (reply: Reply) => Entry[],
 * }} List
 */

/**
 * Reads one page of a list.
 * @template {object} Reply
 * @template Entry
 * @param {List<Reply, Entry>} list
 * @param {string} after
 * @param {string} q
 */
async function readPage({ read, entries, words, limit = 50 }, after, q) {
  if (!words) {
    const reply = await read({ limit: String(limit), after, q });
    return { entries: entries(reply), next: "next" in reply ? String(reply.next) : "" };
  }
  const matching = entries(await read({})).filter((entry) => words(entry).join(" ").toLowerCase().includes(q.toLowerCase()));
  const end = Number(after) + limit;
  return { entries: matching.slice(Number(after), end), next: end < matching.length ? String(end) : "" };
}

/**
 * Fills the [data-rows] element of a section, or shows its .empty element.
 * @template {object} Reply
 * @template Entry
 * @param {HTMLElement} section
 * @param {List<Reply, Entry>} list
 * @returns {{refresh: () => Promise<void>, rewind: () => Promise<void>}} refresh reloads the current page, and rewind goes to the first
 */
export function showList(section, list) {
  const { render, topics = [], search, pagerLabels = ["Newer", "Older"], compact, onShow } = list;
  const rows = find("[data-rows]", section);
  const body = rows.closest("table") ?? rows;
  const update = reconciler(rows, render);
  /** @type {string[]} */
  const cursors = [];
  let next = "";
  /** @type {HTMLElement | undefined} */
  let failure;

  const [back, forward] = pagerLabels.map((label) => el("button", { type: "button", className: "small" }, label));
  const pager = el("div", { className: "actions pager", hidden: true }, back, forward);
  section.append(pager);
  body.hidden = true;

  const box = el("input", { type: "search", ariaLabel: search, placeholder: search, oninput: () => rewind() });
  // It belongs to no form, so that Enter does not submit a dialog around it.
  box.setAttribute("form", "");
  const noMatches = el("p", { className: "unmatched", role: "status", hidden: true }, "Nothing matches this search.");
  const searchBar = el("div", { className: "search", hidden: true }, box, noMatches);
  if (search) body.before(searchBar);

  const refresh = follow(topics, async () => {
    const searchText = box.value.trim();
    let page;
    try {
      page = await readPage(list, cursors.at(-1) ?? "", searchText);
    } catch (error) {
      failure?.remove();
      failure = errorNotice(error);
      section.before(failure);
      return;
    }
    failure?.remove();
    const { entries } = page;
    next = page.next;
    update(entries);
    body.hidden = entries.length === 0;
    section.querySelector(".empty")?.toggleAttribute("hidden", entries.length > 0 || cursors.length > 0 || searchText !== "");
    if (compact ? next : entries.length > 0) searchBar.hidden = false;
    noMatches.hidden = entries.length > 0 || searchText === "";
    pager.hidden = !next && cursors.length === 0;
    back.ariaDisabled = String(cursors.length === 0);
    forward.ariaDisabled = String(!next);
    onShow?.(entries, searchText);
  });

  const showPage = async () => {
    next = "";
    await refresh();
    section.scrollIntoView({ block: "nearest" });
  };
  back.onclick = () => cursors.pop() && showPage();
  forward.onclick = () => next && cursors.push(next) && showPage();
  const rewind = () => {
    cursors.length = 0;
    return refresh();
  };
  return { refresh, rewind };
}

/**
 * Creates a short list of entries that are already loaded, for use inside a card or a dialog.
 * @template Entry
 * @param {Entry[]} entries
 * @param {Options<Entry>} options
 */
export function innerList(entries, options) {
  const rows = el("ul", {});
  rows.dataset.rows = "";
  const section = el("div", { className: "inner" }, rows);
  showList(section, { read: async () => entries, entries: () => entries, limit: 5, pagerLabels: ["Previous", "Next"], compact: true, ...options });
  return section;
}

/**
 * Returns a function that shows entries and leaves the unchanged ones in place, with their focus and selection.
 * @template Entry
 * @param {HTMLElement} parent
 * @param {(entry: Entry) => HTMLElement} render
 * @returns {(entries: Entry[]) => void}
 */
export function reconciler(parent, render) {
  /** @type {Map<string, HTMLElement>} */
  let known = new Map();
  return (entries) => {
    const wanted = new Map(entries.map((entry) => {
      const key = JSON.stringify(entry);
      return [key, known.get(key) ?? render(entry)];
    }));
    for (const [key, element] of known) {
      if (!wanted.has(key)) element.remove();
    }
    [...wanted.values()].forEach((element, index) => {
      if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
      labelCells(element);
    });
    known = wanted;
  };
}

/**
 * A narrow screen has no header row, so each cell but the first carries its column's title.
 * @param {HTMLElement} element
 */
function labelCells(element) {
  if (!(element instanceof HTMLTableRowElement)) return;
  for (const title of element.closest("table")?.querySelectorAll("th") ?? []) {
    if (title.cellIndex > 0 && !title.querySelector(".unseen")) element.cells[title.cellIndex].dataset.label = title.textContent;
  }
}

/** @param {import("./dom.js").Child[]} cells */
export function row(...cells) {
  return el("tr", {}, ...cells.map((cell) => el("td", {}, cell)));
}
