// The form of an answer that waits for a person to send it.

import { api } from "../api.js";
import { el, permissions } from "../dom.js";
import { onSubmit } from "../forms.js";
import { badge, button, toast } from "../widgets.js";

/** @param {API.Run} run one whose answer has not been sent */
export function draftForm({ id, output, conversation_name: conversation }) {
  if (!output) return el("div", { className: "ending" }, el("p", {}, badge("Draft", "warning"), " An answer waits for someone who may read and send it."));
  const maySend = permissions.has("messages:write");
  const text = el("textarea", { id: `draft-${id}`, name: "text", value: output, rows: 3, dir: "auto", required: true, disabled: !maySend });
  const form = el("form", { className: "draft" },
    el("div", { className: "field" },
      el("label", { htmlFor: text.id }, "Draft", el("small", {}, "Not yet sent to ", el("bdi", {}, conversation))),
      text),
    el("div", { className: "actions", hidden: !maySend },
      el("button", { className: "primary" }, "Send draft"),
      button("Discard", () => api("DELETE /api/v1/runs/{id}/draft", { id }), "")));
  // Given an empty text, the API would send the original draft.
  text.oninput = () => text.setCustomValidity(text.value.trim() ? "" : "Write something, or discard the draft.");
  onSubmit(form, async () => {
    await api("POST /api/v1/runs/{id}/draft", { id, body: { text: text.value } });
    toast("The draft is queued to be sent.");
  });
  return form;
}
