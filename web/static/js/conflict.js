// What a form shows when someone else has saved first: the whole difference, and a choice.

import { el } from "./dom.js";
import { button } from "./widgets.js";

/**
 * @typedef {object} Difference
 * @property {import("./fields.js").Field} field
 * @property {unknown} before the value when the editing began
 * @property {unknown} theirs
 * @property {boolean} certain is false for a secret of which the host does not say whether it was replaced
 */

/** @param {unknown} value */
function linesOf(value) {
  if (typeof value === "boolean") return [value ? "On" : "Off"];
  const entries = [value ?? []].flat().filter((entry) => entry !== "");
  return entries.flatMap((entry) => (typeof entry === "string" ? entry : JSON.stringify(entry, null, 2)).split("\n"));
}

/**
 * Shows a whole value, and marks the lines that another lacks.
 * @param {string} title
 * @param {unknown} value
 * @param {unknown} other
 */
function version(title, value, other) {
  const shared = new Set(linesOf(other));
  const lines = linesOf(value).map((line) => (shared.has(line) ? `${line}\n` : el("mark", {}, `${line}\n`)));
  const text = el("pre", { tabIndex: 0, dir: "auto" });
  // A document can have more lines than a call can have arguments.
  for (const line of lines) text.append(line);
  return el("div", {}, el("small", {}, title), lines.length > 0 ? text : el("p", {}, "Nothing"));
}

/** @param {Difference} difference */
function secretNews({ field, before, theirs, certain }) {
  if (!certain) return "This secret may have been replaced.";
  if (!field.schema.writeOnly) return "The secret part of this address was replaced.";
  if (!theirs) return "This secret was cleared.";
  return before ? "This secret was replaced." : "This secret was set.";
}

/** @param {Difference} difference */
function describe(difference) {
  const { field, before = field.schema.default, theirs = field.schema.default } = difference;
  const mine = field.edited ? field.control.read() : undefined;
  const versions = el("div", { className: "both-texts" },
    version("Before", before, theirs), version("Saved now", theirs, before), field.edited && version("Yours", mine, theirs));
  const isHidden = field.schema.writeOnly || JSON.stringify(before) === JSON.stringify(theirs);
  return el("div", { className: "difference" },
    el("h3", {}, field.title),
    isHidden ? el("p", {}, secretNews(difference), field.edited && " You have changed it too.") : versions);
}

/**
 * Neither button submits the form or gets the focus, so Enter makes no choice.
 * @param {Difference[]} differences none, if what has changed is not in the form
 * @param {{heading?: string, saveMine: () => unknown, useTheirs: () => unknown, discardMine: () => unknown}} choices
 */
export function conflictNotice(differences, { heading, saveMine, useTheirs, discardMine }) {
  const titles = differences.filter(({ certain }) => certain).map(({ field }) => `"${field.title}"`);
  const what = new Intl.ListFormat("en").format(titles) || "this";
  const contested = differences.some(({ field }) => field.edited);
  return el("div", { className: "notice warning conflict", role: "alert", tabIndex: -1 },
    el("p", {}, heading && el("strong", {}, `${heading}. `), `Not saved: someone else changed ${what} while you were editing. What you typed is still here.`),
    ...differences.map(describe),
    differences.length === 0 && el("p", {}, "Their change is to something that this form does not show, such as a secret."),
    el("p", {}, contested
      ? "Choose whose version to keep where you both made a change. Every other change, yours or theirs, is kept."
      : "Saving yours keeps their changes in the fields that you did not touch."),
    el("div", { className: "actions" },
      button("Save mine", saveMine, ""),
      contested ? button("Use theirs", useTheirs, "") : button("Discard mine", discardMine, "")));
}
