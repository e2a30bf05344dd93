// Small parts that look the same on every page.

import { Fault } from "./api.js";
import { el, find } from "./dom.js";

/** @typedef {"" | "good" | "warning" | "bad"} Tone */
/** @typedef {[text: string, tone: Tone]} Look how a status is shown as a badge */

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function badge(text, tone = "") {
  return el("span", { className: `badge ${tone}` }, text);
}

const timeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {string} instant in RFC 3339 form */
export function time(instant) {
  return el("time", { dateTime: instant, title: instant }, timeFormat.format(new Date(instant)));
}

/**
 * Turns one of the API's messages, which start in lower case, into a sentence.
 * @param {string} text
 */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}

/**
 * Returns what to tell the operator. Anything but a Fault is a bug, so it also goes to the console.
 * @param {unknown} error
 */
export function errorText(error) {
  if (error instanceof Fault) return sentence(error.message);
  reportError(error);
  return "Something went wrong in this page. Reload it, and try again.";
}

/** @param {unknown} error */
export function errorNotice(error) {
  return el("p", { className: "notice bad", role: "alert" }, errorText(error));
}

/**
 * Loads a page's data, and shows the error on the page if that fails.
 * @param {() => Promise<void>} load
 */
export function loadPage(load) {
  load().catch((error) => find("main").append(errorNotice(error)));
}

/**
 * Shows the outcome of an action for a few seconds.
 * @param {string} text
 * @param {Tone} [tone]
 */
export function toast(text, tone = "good") {
  const notice = el("p", { className: `notice ${tone}` }, text);
  find("#toasts").replaceChildren(notice);
  setTimeout(() => notice.remove(), tone === "bad" ? 15000 : 5000);
}

/**
 * Creates a button that runs one action at a time, and reports its failure.
 * @param {string} label
 * @param {() => unknown} action
 * @param {string} [className]
 */
export function button(label, action, className = "small") {
  const element = el("button", { type: "button", className }, label);
  onPress(element, action);
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {() => unknown} action
 */
export function onPress(element, action) {
  element.addEventListener("click", async () => {
    if (element.ariaDisabled) return;
    // The disabled attribute would make the button lose the keyboard's focus.
    Object.assign(element, { ariaDisabled: "true", ariaBusy: "true" });
    try {
      await action();
    } catch (error) {
      toast(errorText(error), "bad");
    } finally {
      Object.assign(element, { ariaDisabled: null, ariaBusy: null });
    }
  });
}

// Clicks that are this close in time and place are a double click, also on a touch screen that does not count them.
const doubleClick = { milliseconds: 500, pixels: 8 };

/** Keeps a double click from pressing two buttons. The first click may remove its row or dialog, and so put another button under the pointer. */
export function guardDoubleClicks() {
  /** @type {{click: MouseEvent, pressed: Element | null} | undefined} */
  let first;
  addEventListener("click", (click) => {
    // A key or a script has no place.
    if (click.detail === 0 || !(click.target instanceof Element)) return;
    const pressed = click.target.closest("button");
    const repeats = first && (click.detail > 1 || (click.timeStamp - first.click.timeStamp < doubleClick.milliseconds &&
      Math.hypot(click.clientX - first.click.clientX, click.clientY - first.click.clientY) < doubleClick.pixels));
    if (repeats && pressed !== first?.pressed) {
      click.preventDefault();
      click.stopImmediatePropagation();
    } else {
      first = { click, pressed };
    }
  }, { capture: true });
}

/**
 * Shows a value with a button that copies it.
 * @param {string} value
 */
export function copyable(value) {
  const code = el("code", {}, value);
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(value);
      toast("Copied.");
    } catch {
      // A page on plain HTTP has no clipboard, unless it is on this machine.
      getSelection()?.selectAllChildren(code);
      toast("The text is selected. Press Ctrl+C or ⌘C to copy it.", "");
    }
  };
  return el("div", { className: "copy" }, code, button("Copy", copy));
}

/**
 * Lists values under their names. Empty values are left out.
 * @param {Record<string, import("./dom.js").Child[]>} values
 */
export function facts(values) {
  return el("dl", { className: "facts" }, ...Object.entries(values)
    .filter(([, value]) => value.some(Boolean))
    .flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, ...value)]));
}
