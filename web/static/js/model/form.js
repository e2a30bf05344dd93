// The form of a model. The default model has one on the page, and the others share one in a dialog.

import { api } from "../api.js";
import { el, find } from "../dom.js";
import { titledChoice } from "../fields.js";
import { withLabels } from "../forms.js";
import { recordForm } from "../record-form.js";
import { button } from "../widgets.js";
import { watchAddress } from "./address.js";
import { credentialOptions, credentialValues, headersProperty, withCheckedHeaders } from "./headers.js";
import { onTest } from "./test.js";

/** @typedef {API.Reply<"GET /admin/api/model">} Model */
/** @typedef {API.Body<"PUT /admin/api/model">} Edit */

/** @type {Record<string, string>} */
export const providers = { anthropic: "Anthropic", openai: "OpenAI, or a compatible server", "openai-responses": "OpenAI, with the Responses API" };

const efforts = { "": "The provider's default", none: "None", minimal: "Minimal", low: "Low", medium: "Medium", high: "High", xhigh: "Extra high", max: "Maximum" };

/** @type {Record<string, string>} */
const contextSources = {
  settings: "as it is set here",
  server: "as the server reports",
  default: "which is assumed, since the server reports none",
};

/**
 * @param {HTMLFormElement} form
 * @param {API.Reply<"POST /admin/api/model/test">} result
 */
function explain(form, { ok, needs, context_tokens: size, context_source: source, prompt_tokens: prompt, answer_tokens: answer, conversation_tokens: left, warning }) {
  const switchProvider = () => {
    /** @type {HTMLSelectElement} */
    const provider = find('[name="provider"]', form);
    provider.value = needs;
    provider.dispatchEvent(new Event("input", { bubbles: true }));
    find("[data-test]", form).focus();
    find("[data-test]", form).click();
  };
  const notes = [
    needs && el("p", {}, `It needs the provider "${providers[needs]}". `, button("Switch, and test again", switchProvider)),
    (ok || source !== "default") && el("p", {},
      `Its context is ${size.toLocaleString()} tokens, ${contextSources[source]}. The agent's prompt and tools take about ${prompt.toLocaleString()}. `,
      `Another ${answer.toLocaleString()} are kept for the answer, and ${left.toLocaleString()} are left for the conversation.`),
    warning && el("p", {}, withLabels(form, warning)),
  ];
  return { notes, warns: warning !== "" };
}

/**
 * @param {HTMLFormElement} form
 * @param {Pick<import("../record.js").Options<Partial<Model>>, "read" | "what" | "onShow" | "startsEmpty"> & {
 *   idPrefix?: string,
 *   write: (edit: Edit, name: string) => Promise<Model>,
 * }} options
 */
export function modelForm(form, { write, ...options }) {
  const fallback = titledChoice({ "": "None" });
  /** @type {string[]} */
  let names = [];

  /** @param {Edit & {name?: string}} typed */
  function split({ name = "", ...edit }) {
    checkAddress();
    return { name, edit: withCheckedHeaders(edit) };
  }

  const editor = recordForm(form, {
    ...options,
    ...credentialOptions,
    properties: {
      name: { type: "string", title: "Name", description: "What connections and other models call it, such as local or backup." },
      provider: { title: "Provider", control: titledChoice(providers) },
      base_url: { type: "string", title: "Address", description: "Leave it blank for the provider's own service. For Ollama, it is http://localhost:11434/v1." },
      model: { type: "string", default: "", title: "Model", description: "Its name, as the provider spells it." },
      key: { writeOnly: true, title: "API key", description: "It is stored encrypted, and never shown again. A local server may need none." },
      context_tokens: { type: "integer", minimum: 1, title: "Context size", description: "In tokens, for a request and its answer together. Blank means what the server reports, or else 128,000." },
      max_tokens: { type: "integer", minimum: 1, title: "Longest answer", description: "In tokens. Blank means 8,192, or a quarter of the context if that is less, and down to half of that if the prompt needs the room." },
      fallback: { title: "Fallback", control: fallback, description: "The model to ask when this one gives no answer. Its provider then reads the conversation too." },
      reasoning: { title: "Reasoning", control: titledChoice(efforts), description: "How much the model thinks before it answers. Few models take every level." },
      headers: headersProperty(),
    },
    topics: ["settings"],
    /** @param {Edit & {name?: string}} typed */
    write(typed, _current, saveID) {
      const { name, edit } = split(typed);
      return write({ ...edit, save_id: saveID }, name);
    },
    values: (view) => ({ ...view, ...credentialValues(view), provider: view.provider || undefined }),
    onShow(view) {
      element("name").hidden = Boolean(view.name);
      offerFallbacks();
      if (view.revision !== shownRevision) advanced.open ||= Boolean(view.reasoning || view.header_names?.length);
      shownRevision = view.revision;
      options.onShow?.(view);
    },
  });

  const checkAddress = watchAddress(form, editor.fields);
  /** @param {string} key */
  const element = (key) => editor.fields.filter((field) => field.key === key)[0].element;
  const advanced = el("details", { className: "group" }, el("summary", {}, "Advanced"), element("reasoning"), element("headers"));
  /** @type {string | undefined} */
  let shownRevision;
  find("fieldset", form).append(advanced);
  element("name").hidden = true;
  element("fallback").hidden = true;

  function offerFallbacks() {
    const others = names.filter((name) => name !== editor.saved?.name);
    fallback.setOptions({ "": "None", ...Object.fromEntries(others.map((name) => [name, name === "default" ? "The default model" : name])) });
    element("fallback").hidden = others.length === 0 && !fallback.read();
  }

  onTest(form, () => {
    const [{ edit: body }, name] = [split(editor.edit()), editor.saved?.name];
    return name ? api("POST /admin/api/models/{name}/test", { name, body }) : api("POST /admin/api/models/test", { body });
  }, (result) => explain(form, result));

  return Object.assign(editor, {
    /** @param {string[]} all the names of the models that are set */
    setModels(all) {
      names = all;
      offerFallbacks();
    },
  });
}
