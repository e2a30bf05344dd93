import { api } from "../api.js";
import { el, fill, find } from "../dom.js";
import { titledChoice } from "../fields.js";
import { clearErrors, confirmThen, showError } from "../forms.js";
import { row, showList } from "../list.js";
import { recordForm } from "../record-form.js";
import { onPress, sentence } from "../widgets.js";

const testResult = find("#test-result");

/** @param {API.Reply<"GET /admin/api/model">} view */
function describe({ engine, source, model, problem }) {
  if (problem) return el("strong", {}, sentence(problem));
  if (engine === "external") return "The host was started with --engine external, so another program answers, and no model is used.";
  if (engine === "none" && source) return "The host was started with --engine none, so this model is not used.";
  if (!source) return "No model is set. Messages are stored, and the agent answers none of them.";
  return source === "environment" ? `The agent uses ${model}, which is set in the host's environment. A model saved here overrides it.` : `The agent uses ${model}.`;
}

const form = recordForm(find("#model"), {
  properties: {
    provider: { title: "Provider", control: titledChoice({ anthropic: "Anthropic", openai: "OpenAI, or a compatible server" }) },
    base_url: { type: "string", title: "Address", description: "Leave it blank for the provider's own service. For Ollama, it is http://localhost:11434/v1." },
    model: { type: "string", default: "", title: "Model", description: "Its name, as the provider spells it." },
    key: { writeOnly: true, title: "API key", description: "It is stored encrypted, and never shown again. A local server may need none." },
    context_tokens: { type: "integer", minimum: 1, title: "Context size", description: "In tokens, for a request and its answer together. Blank means 128,000." },
    max_tokens: { type: "integer", minimum: 1, title: "Longest answer", description: "In tokens. Blank means 8,192, or a quarter of the context if that is less." },
  },
  topics: ["settings"],
  read: () => api("GET /admin/api/model"),
  what: "the model",
  /** @param {API.Body<"PUT /admin/api/model">} edit */
  write: (edit, _current, saveID) => api("PUT /admin/api/model", { body: { ...edit, save_id: saveID } }),
  secretRevisions: (view) => ({ key: view.key_configured ? view.key_revision : undefined }),
  lastSave: (view) => view.last_save,
  values: (view) => ({ ...view, provider: view.provider || undefined, key: view.key_configured }),
  onShow(view) {
    fill(find("#engine"), describe(view));
    find("#remove").hidden = view.source !== "panel";
  },
});

onPress(find("#test"), async () => {
  fill(testResult, el("p", { className: "notice" }, "Asking the model…"));
  clearErrors(find("#model"));
  try {
    const { ok, message, detail, milliseconds } = await api("POST /admin/api/model/test", { body: form.edit() });
    fill(testResult, el("div", { className: ok ? "notice good" : "notice bad" },
      el("p", {}, el("strong", {}, ok ? `It answered in ${milliseconds.toLocaleString()} ms: ` : "The test failed. "), el("bdi", {}, message)),
      detail && el("p", {}, el("code", {}, detail))));
  } catch (error) {
    fill(testResult);
    showError(find("#model"), error);
  }
});
find("#model").addEventListener("input", () => fill(testResult));

const removal = { title: "Remove the model?", text: ["Its key is erased. The agent stops answering, unless the environment names a model."], verb: "Remove", danger: true };
onPress(find("#remove"), () => {
  const revision = form.saved?.revision;
  return confirmThen(removal, async () => {
    await api("DELETE /admin/api/model", { revision });
    await form.reload();
  });
});

/** @type {(title: string, description: string) => import("../record-form.js").Property} */
const limit = (title, description) => ({ type: "integer", title, description });
recordForm(find("#limits"), {
  properties: {
    runs_per_sender_per_minute: limit("Runs per sender in a minute", "A sender who writes faster is asked to wait."),
    runs_per_sender_without_pause: limit("Runs per sender without a pause", "The count resets after ten quiet minutes. This stops two bots from answering each other for ever."),
    tokens_per_connection_per_day: limit("Tokens per connection in a day", "The day starts at midnight UTC. The web chat has no such limit."),
    steps_per_run: limit("Steps per run", "How many requests one run may make to the model."),
    runs_at_once: { ...limit("Runs at once", "On each replica. Further runs wait, and the connections take turns."), minimum: 1 },
  },
  topics: ["settings"],
  what: "the limits",
  read: () => api("GET /admin/api/limits"),
  /** @param {API.Body<"PUT /admin/api/limits">} body */
  write: (body) => api("PUT /admin/api/limits", { body }),
});

/** @param {API.Reply<"GET /admin/api/usage">["days"][number]} usage */
function usageRow({ day, connection, input_tokens: input, output_tokens: output }) {
  return row(day, connection || "Web chat", input.toLocaleString(), output.toLocaleString());
}

showList(find("#usage"), {
  read: () => api("GET /admin/api/usage"),
  entries: ({ days }) => days,
  search: "Search by day or connection",
  words: ({ day, connection }) => [day, connection || "Web chat"],
  render: usageRow,
});
