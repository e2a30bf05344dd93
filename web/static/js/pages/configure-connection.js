import { api, Fault, url } from "../api.js";
import { el, fill, find, parameter, permissions } from "../dom.js";
import { onSubmit } from "../forms.js";
import { badge, button, explain, start, toast } from "../widgets.js";
import { readCatalog } from "../connection/catalog.js";
import { showChecks, showHandover } from "../setup/check-step.js";
import { editClient, readClientSetup } from "../setup/client-step.js";
import { mayDiscard } from "../setup/form.js";
import { covers, readClients, readRoutes, routeState } from "../setup/records.js";
import { editWorkspace, readWorkspace } from "../setup/route-steps.js";

/** @import {Connection} from "../connection/types.js" */
/** @import {Client, Route} from "../setup/records.js" */

// Without a client, the page edits one workspace alone, such as one that only chats use.
const id = parameter("client");
const steps = id ? ["1", "2", "3", "4"] : ["2", "3"];
/** @type {HTMLSelectElement} */
const chooser = find("#workspace");

/**
 * @param {string} name
 * @param {string} value
 */
function keepInAddress(name, value) {
  const query = new URLSearchParams(location.search);
  query.set(name, value);
  history.replaceState(null, "", `?${query}`);
}

/**
 * @param {Route} route
 * @param {Client[]} clients
 * @param {Connection[]} connections
 */
function showRouteNotes(route, clients, connections) {
  const key = route.route_key;
  const advanced = () => el("a", { href: url`/routes/${key}` }, "advanced route settings");
  const sharers = [
    ...clients.filter((other) => other.app_id !== id && covers(other.allowed_routes, key)).map((other) => `the client ${other.name}`),
    ...connections.filter((other) => covers(other.routes, key)).map((other) => `the connection ${other.id}`),
  ];
  /** @type {(title: string, ...text: import("../dom.js").Child[]) => HTMLElement} */
  const warning = (title, ...text) => el("p", { className: "notice warning" }, el("strong", {}, `${title}.`), " ", ...text);
  fill(find("#workspace-state"), routeState(route), badge(route.permission === "read" ? "Read-only" : "Read and write"));
  fill(find("#workspace-notes"),
    !permissions.has("routes:write") && warning("Permission denied", "You can look, but saving takes an operator with routes:write."),
    !route.enabled && warning("Workspace disabled", "Every call is refused until it is enabled in its ", advanced(), "."),
    route.permission === "read" && warning("Workspace read-only", "No write can run, whatever is ticked here. That is set in its ", advanced(), "."),
    sharers.length > 0 && el("p", { className: "notice" },
      `This workspace is ${id ? "shared with" : "used by"} ${new Intl.ListFormat("en").format(sharers)}. `,
      "What you save applies there too; for different settings, make another workspace."));
}

class Panel {
  #step = steps.find((step) => step === parameter("step")) ?? steps[0];
  #routes;

  /**
   * @param {Route[]} routes
   * @param {Client[]} clients
   * @param {Awaited<ReturnType<typeof readCatalog>>} catalog
   */
  constructor(routes, clients, { connections, plugins }) {
    const offersTools = new Set(plugins.filter((plugin) => "tools" in plugin && plugin.tools).map((plugin) => plugin.id));
    this.#routes = routes;
    this.client = editClient(routes, () => this.offerWorkspaces().catch((error) => toast(explain(error), "bad")));
    this.workspace = editWorkspace(connections.filter(({ plugin }) => offersTools.has(plugin)), (route) => {
      showRouteNotes(route, clients, connections);
      fill(find("#generated"));
      Object.assign(find("#connection-name"), { placeholder: route.route_key });
      keepInAddress("workspace", route.route_key);
      this.goTo();
    }, (step) => this.goTo(step));

    for (const step of ["1", "2", "3", "4"]) {
      Object.assign(find(`[data-go="${step}"]`), { onclick: () => this.goTo(step), hidden: !steps.includes(step) });
    }
    for (const next of document.querySelectorAll("[data-next]")) {
      next.addEventListener("click", () => {
        this.goTo(steps[steps.indexOf(this.#step) + 1]);
        find(".steps [aria-current]").focus();
      });
    }
    chooser.onchange = () => this.#switchTo(chooser.value).catch((error) => toast(explain(error), "bad"));
    onSubmit(find("#generate"), async ({ name }) => {
      const settings = await api("GET", url`/admin/api/clients/${id}/connection-settings?workspace=${this.#key}&name=${name}`);
      showHandover(find("#generated"), settings);
      find("#generated").focus();
    });
  }

  get #key() {
    return this.workspace.saved?.route_key ?? "";
  }

  /** @param {string} [step] the present one, unless given */
  goTo(step = this.#step) {
    this.#step = step;
    keepInAddress("step", step);
    for (const each of steps) find(`[data-go="${each}"]`).ariaCurrent = each === step ? "step" : null;
    for (const part of document.querySelectorAll("[data-step]")) part.toggleAttribute("hidden", !part.getAttribute("data-step")?.includes(step));
    find("#workspace-form [data-next]").hidden = step === steps.at(-1);
    find("#chooser .scope-bar").hidden = !this.#key;
    if (!this.#key) find("#chosen").hidden = true;
    else if (step === "4") showChecks({ client: id, workspace: this.#key, unsaved: this.client.unsaved || this.workspace.unsaved }, (to) => this.goTo(to));
  }

  /** Lists the workspaces that the saved client may use, and opens one. */
  async offerWorkspaces() {
    const allowed = this.client.saved?.allowed_routes ?? [parameter("workspace")];
    // One that has just been taken from the client stays for as long as it has unsaved changes.
    const offered = this.#routes.filter(({ route_key }) => covers(allowed, route_key) || (route_key === this.#key && this.workspace.unsaved));
    const chosen = offered.find(({ route_key }) => route_key === (this.#key || parameter("workspace"))) ?? offered.at(0);
    fill(chooser, ...offered.map(({ route_key, name }) => new Option(`${name} (${route_key})`, route_key)));
    chooser.value = chosen?.route_key ?? "";
    if (!chosen) {
      this.workspace.saved = undefined;
      fill(find("#workspace-notes"), el("div", { className: "empty" },
        el("h2", {}, "No workspace yet"), el("p", {}, "Allow this client a workspace, and save it."), button("Go to step 1", () => this.goTo("1"), "")));
      this.goTo();
    } else if (chosen.route_key !== this.#key) {
      await this.#switchTo(chosen.route_key);
    }
  }

  /** @param {string} key */
  async #switchTo(key) {
    try {
      // Asking after the read also covers what was typed during it.
      const route = await readWorkspace(key);
      if (chooser.value === key && await mayDiscard([this.workspace])) this.workspace.show(route);
    } finally {
      if (chooser.value === key) chooser.value = this.#key;
    }
  }
}

start(async () => {
  if (!id && !parameter("workspace")) throw new Fault({ message: "this address names no client; choose one under Agent Clients" });
  const subject = await (id ? readClientSetup(id) : readWorkspace(parameter("workspace")));
  const panel = new Panel(...await Promise.all([readRoutes(), readClients(), readCatalog()]));
  const advanced = id ? url`/agent-clients/${id}` : url`/routes/${subject.route_key}`;
  fill(find("#about"), el("bdi", {}, subject.name), " · ", el("a", { href: advanced }, "Advanced settings"));
  if (id) {
    panel.client.show(subject);
  } else {
    Object.assign(find("#close"), { href: advanced });
    await panel.offerWorkspaces();
  }
  panel.goTo();
  find("#panel").hidden = false;
});
