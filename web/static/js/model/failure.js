// The notice of a model or of the transcription service that has not answered since it last failed.

import { el } from "../dom.js";
import { time } from "../widgets.js";

/** @typedef {NonNullable<API.Reply<"GET /admin/api/model">["failure"]>} Failure */
/** @typedef {{name?: string, failure: Failure}} Failing A model, or without a name the transcription service. */

/** @param {string} name */
const called = (name) => (name === "default" ? "default model" : `model ${name}`);

/**
 * @param {{name?: string, failure?: Failure | null}[]} services
 * @returns {Failing[]}
 */
export const failingOf = (services) => services.flatMap(({ name, failure }) => (failure ? [{ name, failure }] : []));

/**
 * @param {Failing} failing
 * @param {import("../dom.js").Child} [advice]
 */
export function failureNotice({ name, failure: { at, message, detail, stand_in: standIn } }, advice) {
  const unanswered = name ? "No fallback answers in its place." : "The agent could not hear the recording.";
  return el("div", { className: `notice ${standIn ? "warning" : "bad"}` },
    el("p", {},
      el("strong", {}, `The ${name ? called(name) : "transcription service"} failed`), " on ", time(at), ", and has not answered since. ",
      standIn ? `The ${called(standIn)} answers in its place, and its provider reads those chats.` : unanswered),
    el("p", {}, message, " ", detail && el("code", {}, detail), " ", advice));
}

/**
 * The notice on the Model page.
 * @param {Failing} failing
 */
export const noticeWithAdvice = (failing) => failureNotice(failing, !failing.failure.detail && "The trace of the message has the server's own words.");
