// The Test button of a model's form, and of the transcription service's.

import { el, fill, find } from "../dom.js";
import { clearErrors, showError } from "../forms.js";
import { onPress } from "../widgets.js";

/** @import {Child} from "../dom.js" */

/**
 * @template {API.Reply<"POST /admin/api/transcription/test">} Result
 * @param {HTMLFormElement} form has the elements [data-test] and [data-test-result]
 * @param {() => Promise<Result>} run
 * @param {(result: Result) => {notes: Child[], warns: boolean}} [explain] says more than the message does
 */
export function onTest(form, run, explain) {
  const output = find("[data-test-result]", form);
  // A result is only shown for the settings that were tested.
  let changes = 0;
  const clear = () => {
    changes++;
    fill(output);
  };
  form.addEventListener("input", clear);
  form.addEventListener("reset", clear);

  onPress(find("[data-test]", form), async () => {
    const tested = changes;
    fill(output, el("p", { className: "notice" }, "Asking the model…"));
    clearErrors(form);
    try {
      const result = await run();
      if (tested !== changes) return;
      const { ok, message, detail, milliseconds } = result;
      const { notes, warns } = explain?.(result) ?? { notes: [], warns: false };
      const tone = ok && warns ? "warning" : "good";
      fill(output, el("div", { className: `notice ${ok ? tone : "bad"}` },
        el("p", {}, el("strong", {}, ok ? `It answered in ${milliseconds.toLocaleString()} ms: ` : "The test failed. "), el("bdi", {}, message)),
        detail && el("p", {}, el("code", {}, detail)),
        ...notes));
      find(":scope > .actions", form).scrollIntoView({ block: "nearest" });
    } catch (error) {
      if (tested !== changes) return;
      fill(output);
      showError(form, error);
    }
  });
}
