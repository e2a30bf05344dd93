import { api } from "../api.js";
import { el, fill, find } from "../dom.js";
import { confirmThen } from "../forms.js";
import { row, showList } from "../list.js";
import { recordForm } from "../record-form.js";
import { onPress, sentence } from "../widgets.js";
import { modelForm } from "../model/form.js";
import { showOtherModels } from "../model/others.js";
import { showTranscription } from "../model/transcription.js";

/** @param {Partial<API.Reply<"GET /admin/api/model">>} view */
function describe({ engine, source, model, problem, overrides_environment: overrides }) {
  if (problem) return el("strong", {}, sentence(problem));
  if (engine === "external") return "The host was started with --engine external, so another program answers, and no model is used.";
  if (engine === "none" && source) return "The host was started with --engine none, so this model is not used.";
  if (engine === "model" && !source) return el("strong", {}, "No default model is set. The agent fails in the web chat, and on each connection that has not chosen another model.");
  if (!source) return "No model is set. Messages are stored, and the agent answers none of them.";
  if (overrides) return `The agent uses ${model}. It overrides the environment, so a change to BULKHEAD_MODEL_KEY or the other variables has no effect until you remove it.`;
  return source === "environment" ? `The agent uses ${model}, which is set in the host's environment. A model saved here overrides it.` : `The agent uses ${model}.`;
}

const form = modelForm(find("#model"), {
  what: "the model",
  read: () => api("GET /admin/api/model"),
  write: (body) => api("PUT /admin/api/model", { body }),
  onShow(view) {
    fill(find("#engine"), describe(view));
    find("#model [data-copies]").hidden = view.source !== "environment";
    find("#remove").hidden = view.source !== "panel";
  },
});
showOtherModels(form.setModels);
showTranscription();

const removal = { title: "Remove the model?", text: ["Its key and headers are erased. The agent stops answering wherever no other model is chosen, unless the environment names one."], verb: "Remove", danger: true };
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
function usageRow({ day, connection, input_tokens: input, cached_tokens: cached, output_tokens: output }) {
  return row(day, connection || "Web chat", input.toLocaleString(), cached.toLocaleString(), output.toLocaleString());
}

showList(find("#usage"), {
  read: () => api("GET /admin/api/usage"),
  entries: ({ days }) => days,
  search: "Search by day or connection",
  words: ({ day, connection }) => [day, connection || "Web chat"],
  render: usageRow,
});
