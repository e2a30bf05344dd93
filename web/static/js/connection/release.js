// The dialog that moves connections to another version of their connector: an activation, a trial, or the end of a trial.

import { api, Fault, url } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { Field } from "../fields.js";
import { showDialog } from "../forms.js";
import { sentence } from "../widgets.js";
import { bullets } from "./catalog.js";
import { ownSettings } from "./form.js";

/** @typedef {API.Reply<"GET /admin/api/connectors/{id}/versions/{digest}">} Review */
/** @typedef {NonNullable<API.Body<"POST /admin/api/connectors/{id}/activate">["settings"]>} NewSettings */

/** More connections than this get their own values through the API. */
const maxForms = 20;

/**
 * @param {string} heading
 * @param {string[] | undefined} sentences
 */
export const listed = (heading, sentences) => sentences && el("div", {}, heading, bullets(sentences));

/** @param {Pick<Review, "rejects">} review */
export function rejectedConnections({ rejects }) {
  return rejects && el("div", {}, "These connections need other settings to run on it:", el("ul", {}, ...rejects.map(
    ({ connection, cause }) => el("li", {}, el("a", { href: url`/connections/${connection}` }, connection), `: ${sentence(cause)}`))));
}

/** @type {Record<string, string>} */
const stateFates = {
  restored: "gets back the state that it had on this version",
  unchanged: "keeps its state, which has not changed since",
  kept: "keeps its present state, since there is no copy of the earlier one",
};

/** @param {NonNullable<Review["returns"]>[number]} back */
function describeReturn({ connection, state, no_restore_point: noPoint, renamed = {}, settings }) {
  return [
    noPoint ? `${connection} has no restore point for this version. It keeps its present state, which this version may not be able to read.` : `${connection} ${stateFates[state]}.`,
    ...Object.entries(renamed).map(([name, earlier]) => `"${name}" is renamed to "${earlier}", with its present value.`),
    ...(settings.length > 0 ? [`These change back: ${settings.join(", ")}.`] : []),
  ].join(" ");
}

/** @param {Review} review */
function consequences(review) {
  const { version, compared_with: { version: other }, widens, drops, doubts, returns, moves, unchecked = [], rejects = [] } = review;
  const restarts = moves.length === 1 ? `The connection ${moves[0]} restarts on ${version}.` : `${moves.length} connections restart on ${version}.`;
  // New settings may yet let a rejected connection be checked.
  const idle = unchecked.filter((name) => !rejects.some(({ connection }) => connection === name));
  return [
    listed(`${version} asks for more access than ${other}:`, widens) ?? el("p", {}, `${version} asks for no more access than ${other}.`),
    review.operations_unknown && el("p", {}, "Its operations are known only once a connection reads them. Any that widen are then held until you accept them."),
    listed("These go away:", drops),
    listed("Make sure that it is the version that you mean:", doubts),
    listed("This is a way back:", returns?.map(describeReturn)),
    rejectedConnections(review),
    moves.length > 0 && el("p", {}, restarts, " If one that works now fails on it, Bulkhead goes back by itself."),
    idle.length > 0 && listed("These are disabled or failing, so they are not checked:", idle),
  ];
}

/**
 * @param {string} name
 * @param {string} label
 */
function checkbox(name, label) {
  return el("div", { className: "field" }, el("label", {}, el("input", { type: "checkbox", name }), label));
}

/** The inputs for the settings that go with a release. */
class SettingsInputs {
  /** @type {Map<string, HTMLSelectElement>} What becomes of each setting that goes away. */
  #fates = new Map();
  /** @type {{connection: string, place: "config" | "secrets", key: string, field: Field}[]} */
  #values = [];
  /** @type {HTMLElement[]} */
  elements = [];

  /** @param {Review} review */
  constructor({ settings: { added, changed, removed, removed_secrets: removedSecrets, form }, moves, returns = [], rejects = [] }) {
    this.removedSecrets = removedSecrets;
    if (!permissions.has("connections:write")) return;
    // On the way back, a rename is undone by itself.
    for (const name of returns.filter((back) => !back.no_restore_point).length < moves.length ? [...removed, ...removedSecrets] : []) {
      const candidates = added.filter((other) => form.secret_fields.includes(other) === removedSecrets.includes(name));
      const id = `fate-${name}`;
      const select = el("select", { id, name: `settings.rename.${name}` },
        el("option", { value: "" }, "Is not needed any more"), ...candidates.map((other) => el("option", { value: other }, `Moves to "${other}"`)));
      this.#fates.set(name, select);
      this.elements.push(el("div", { className: "field" }, el("label", { htmlFor: id }, `The value of "${name}"`), select));
    }
    for (const { connection, error } of rejects.slice(0, maxForms)) {
      const asked = ownSettings(form).filter(({ key, place }) => added.includes(key) || changed.includes(key) || (place === "secrets" && error === "secret_rebind_required"));
      const fields = asked.map(({ key, schema }) => {
        const place = schema.writeOnly ? "secrets" : "config";
        const field = new Field({ place: "host", key: `settings.connections.${connection}.${place}.${key}`, schema, required: false });
        this.#values.push({ connection, place, key, field });
        return field.element;
      });
      if (fields.length > 0) this.elements.push(el("details", { className: "group" }, el("summary", {}, `New values for ${connection}`), ...fields));
    }
  }

  /**
   * @param {boolean} force leaves the settings that go away, since a removal is checked like any new value
   * @returns {NewSettings}
   */
  read(force) {
    const fates = [...this.#fates].map(([name, { value }]) => [name, value]);
    const dropped = fates.filter(([name, fate]) => !fate && !force && !this.removedSecrets.includes(name));
    const edited = Map.groupBy(this.#values.filter(({ field }) => field.edited), ({ connection }) => connection);
    return {
      rename: Object.fromEntries(fates.filter(([, fate]) => fate)),
      config: dropped.length > 0 ? Object.fromEntries(dropped.map(([name]) => [name, null])) : undefined,
      connections: Object.fromEntries([...edited].map(([connection, values]) => {
        const of = (/** @type {string} */ wanted) => Object.fromEntries(values.filter(({ place }) => place === wanted).map(({ key, field }) => [key, field.control.read() ?? null]));
        return [connection, { config: of("config"), secrets: /** @type {Record<string, string>} */ (of("secrets")) }];
      })),
    };
  }
}

const routes = /** @type {const} */ ({
  Activate: "POST /admin/api/connectors/{id}/activate",
  Promote: "POST /admin/api/connectors/{id}/activate",
  Try: "POST /admin/api/connectors/{id}/try",
  Abandon: "POST /admin/api/connectors/{id}/abandon",
});

/**
 * Shows what a release would do, and starts it if the operator agrees to that.
 * @param {keyof typeof routes} verb
 * @param {{id: string, version: string, digest: string}} subject
 * @param {string} activeDigest is where an abandoned trial's connections go
 * @returns {Promise<Review | undefined>} the outcome, unless the dialog was cancelled
 */
export async function askToRelease(verb, { id, version, digest }, activeDigest) {
  /** @type {HTMLSelectElement} */
  const chooser = find("#release-connection");
  const read = (connection = "") => api("GET /admin/api/connectors/{id}/versions/{digest}", { id, digest: verb === "Abandon" ? activeDigest : digest, connection });
  const chosen = () => (verb === "Try" ? chooser.value : "");

  let review = await read();
  if (verb === "Try" && review.moves.length === 0) throw new Fault({ message: "there is no connection that could try this version; add one, or end the present trial" });
  fill(chooser, ...review.moves.map((name) => el("option", { value: name }, name)));
  find("#release-chooser").hidden = verb !== "Try";
  /** @type {SettingsInputs} */
  let inputs;
  const show = (/** @type {Review} */ fresh) => {
    review = fresh;
    inputs = new SettingsInputs(review);
    fill(find("#release-review"), ...consequences(review));
    fill(find("#release-settings"), ...inputs.elements,
      review.rejects && checkbox("force", "Go ahead even if connections stop until they are saved again"),
      review.returns?.some(({ state }) => state === "restored") && checkbox("keep_state", "Leave the state as it is"),
      permissions.has("connections:write") && review.returns?.some(({ state }) => state === "kept") && checkbox("reset_state", "Reset the state where there is no earlier one"),
      review.moves.length > 0 && checkbox("no_check", "Do not go back, even if connections fail"));
  };
  show(verb === "Try" ? await read(chosen()) : review);
  /** @type {Promise<unknown>} */
  let reading = Promise.resolve();
  chooser.onchange = () => { reading = reading.then(() => read(chosen())).then(show, () => {}); };
  fill(find("#release-title"), verb === "Abandon" ? `Abandon ${id} ${version}, and go back to ${review.version}?` : `${verb} ${id} ${version}?`);
  fill(find("#release button.primary"), verb);

  /** @type {Review | undefined} */
  let outcome;
  await showDialog(find("#release"), async (values) => {
    await reading;
    const force = "force" in values;
    const body = {
      digest, connection: chosen() || undefined, from: review.compared_with.digest, revision: review.revision,
      settings: inputs.read(force), force, keep_state: "keep_state" in values, reset_state: "reset_state" in values, no_check: "no_check" in values,
    };
    find("#release-waiting").hidden = false;
    try {
      outcome = await api(routes[verb], { id, body });
    } catch (error) {
      if (error instanceof Fault && error.code === "stale_revision") show(await read(chosen()));
      // The rollback has restarted the connections. What was typed stays, for another try.
      if (error instanceof Fault && error.code === "rolled_back") review.revision = (await read(chosen())).revision;
      throw error;
    } finally {
      find("#release-waiting").hidden = true;
    }
  });
  // Clear any secret from the closed dialog.
  fill(find("#release-settings"));
  return outcome;
}
