// Asking before unsaved changes are dropped, as when the operator leaves the page.

import { confirmDiscard } from "./forms.js";

/** @typedef {{readonly unsaved: boolean, what: string, saving?: Promise<unknown>}} Draft what is typed in a form, and its name in a warning */

const saveWaitMilliseconds = 10000;

/** @type {Draft[]} */
const drafts = [];
let leaving = false;

/** @param {Draft} draft */
export function warnOnLeaving(draft) {
  drafts.push(draft);
}

/**
 * Asks before changes are dropped, if there are any.
 * @param {Draft[]} [affected] the default is all that the page has
 */
export async function mayDiscard(affected = drafts) {
  // A save that is on its way may leave nothing to ask about.
  await Promise.race([Promise.allSettled(affected.map((draft) => draft.saving)), new Promise((resolve) => setTimeout(resolve, saveWaitMilliseconds))]);
  const what = new Intl.ListFormat("en").format(new Set(affected.filter((draft) => draft.unsaved).map((draft) => draft.what)));
  return !what || confirmDiscard(what);
}

/**
 * Goes to another page without asking again.
 * @param {string} address
 */
export function leave(address) {
  leaving = true;
  location.assign(address);
}

// The page's own links get the panel's dialog. Leaving in any other way gets the browser's prompt.
document.addEventListener("click", async (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const stays = !link || link.target || link.hasAttribute("download") || link.getAttribute("href")?.startsWith("#") || event.ctrlKey || event.metaKey || event.shiftKey;
  if (stays || event.defaultPrevented || !drafts.some((draft) => draft.unsaved)) return;
  event.preventDefault();
  if (await mayDiscard()) leave(link.href);
});
addEventListener("beforeunload", (event) => {
  if (!leaving && drafts.some((draft) => draft.unsaved)) event.preventDefault();
});
addEventListener("pageshow", () => { leaving = false; });
