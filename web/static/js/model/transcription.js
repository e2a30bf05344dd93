// The card and the dialog of the service that transcribes voice notes.

import { api } from "../api.js";
import { el, fill, find } from "../dom.js";
import { confirmThen } from "../forms.js";
import { follow } from "../live.js";
import { recordForm } from "../record-form.js";
import { errorText, onPress, sentence } from "../widgets.js";
import { watchAddress } from "./address.js";
import { failingOf, noticeWithAdvice } from "./failure.js";
import { credentialOptions, credentialValues, headersProperty, withCheckedHeaders } from "./headers.js";
import { onTest } from "./test.js";

/** @typedef {API.Reply<"GET /admin/api/transcription">} Transcription */

const read = () => api("GET /admin/api/transcription");

/** @param {Transcription} view */
function describe({ source, model, base_url: address = "", problem, overrides_environment: overrides }) {
  if (problem) return el("strong", {}, sentence(problem));
  if (!source) return "No service is set, so the agent cannot hear voice notes.";
  const service = `Voice notes are transcribed by ${model} at ${URL.parse(address)?.host ?? address}`;
  if (overrides) return `${service}. This overrides the environment, so a change to BULKHEAD_TRANSCRIPTION_KEY or the other variables has no effect until you remove it.`;
  return source === "environment" ? `${service}, which is set in the host's environment.` : `${service}.`;
}

export function showTranscription() {
  /** @type {HTMLFormElement} */
  const form = find("#transcription form");
  const editor = recordForm(form, {
    ...credentialOptions,
    idPrefix: "transcription-",
    properties: {
      base_url: { type: "string", title: "Address", description: "Leave it blank for OpenAI's own service. Any server with OpenAI's transcription API works." },
      model: { type: "string", default: "", title: "Model", description: "Its name, such as whisper-1." },
      key: { writeOnly: true, title: "API key", description: "It is stored encrypted, and never shown again. A local server may need none." },
      headers: headersProperty(),
    },
    topics: ["settings"],
    what: "the transcription service",
    startsEmpty: true,
    read,
    /** @param {API.Body<"PUT /admin/api/transcription">} edit */
    write: (edit, _current, saveID) => api("PUT /admin/api/transcription", { body: { ...checked(edit), save_id: saveID } }),
    values: (view) => ({ ...view, ...credentialValues(view) }),
    onShow: (view) => { find("[data-copies]", form).hidden = view.source !== "environment"; },
  });
  const checkAddress = watchAddress(form, editor.fields);

  /**
   * @param {API.Body<"PUT /admin/api/transcription">} edit
   * @returns {API.Body<"PUT /admin/api/transcription">}
   */
  function checked(edit) {
    checkAddress();
    return withCheckedHeaders(edit);
  }

  onTest(form, () => api("POST /admin/api/transcription/test", { body: checked(editor.edit()) }));

  /** @type {Transcription | undefined} */
  let shown;
  const refresh = follow(["settings"], async () => {
    try {
      shown = await read();
      fill(find("#voice [role=status]"), describe(shown));
      fill(find("#voice-failure"), ...failingOf([shown]).map(noticeWithAdvice));
      find("#voice-failure").hidden = !shown.failure;
      fill(find("#edit-transcription"), shown.source ? "Change" : "Set up");
      find("#remove-transcription").hidden = shown.source !== "panel";
    } catch (error) {
      fill(find("#voice [role=status]"), sentence(errorText(error)));
    }
  });

  onPress(find("#edit-transcription"), async () => await editor.showIn(find("#transcription"), shown ?? await read()) && refresh());
  onPress(find("#remove-transcription"), () => {
    const revision = shown?.revision;
    const text = ["Its key is erased. The agent can no longer hear voice notes, unless the environment names a service."];
    return confirmThen({ title: "Remove the transcription service?", text, verb: "Remove", danger: true }, async () => {
      await api("DELETE /admin/api/transcription", { revision });
      await refresh();
    });
  });
}
