// What became of a tool call, as a badge. The host says that in a few words, joined by "_".

/** @typedef {import("../widgets.js").Look} Look */

/** @type {[import("../widgets.js").Tone, RegExp][]} Any other outcome is a warning. */
const tones = [
  ["good", /^(done|sent|executed|saved|approved)$/],
  ["bad", /^(denied|refused|failed|uncertain|killed|stuck|not_sent|not_saved|saved_but_failing|exit_code_.*)$/],
  ["", /^(running|queued|started|stopped|expired|ended|sent_for_approval)$/],
];

/**
 * @param {string} outcome
 * @returns {Look}
 */
export function outcomeLook(outcome) {
  return [outcome.charAt(0).toUpperCase() + outcome.slice(1).replaceAll("_", " "), tones.find(([, pattern]) => pattern.test(outcome))?.[0] ?? "warning"];
}

/** @param {string} [outcome] of a call that queued a message. Only one that was sent stays so. */
export function awaitsOutbox(outcome = "") {
  return ["queued", "stuck", "not_sent", "sent_in_part", "may_not_have_arrived"].includes(outcome);
}

/** @param {API.Entry} entry */
export function awaitsJournal({ call_outcome: outcome = "" }) {
  return ["waiting", "not_run_yet", "running", "uncertain"].includes(outcome);
}

/**
 * @param {API.Entry} entry a call's result
 * @returns {Look}
 */
export function resultLook({ call_outcome: outcome = "ended" }) {
  return outcomeLook(outcome === "waiting" ? "waiting_for_approval" : outcome);
}

/**
 * @param {string} [status] of the run of a call that has no result
 * @returns {Look}
 */
export function unansweredLook(status) {
  /** @type {Record<string, Look>} */
  const looks = { running: ["Running", "warning"], asking: outcomeLook("waiting_for_approval"), interrupted: ["Interrupted", "warning"] };
  // The call of a stopped turn may still be on its way, so nothing is claimed until its result comes.
  return looks[status ?? ""] ?? ["No result", ""];
}
