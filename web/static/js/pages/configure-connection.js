// The four steps of agent setup. Their labels, and the page's URL, call a route a workspace.

import { api, Fault, url } from "../api.js";
import { el, fill, find, parameter, permissions } from "../dom.js";
import { onSubmit } from "../forms.js";
import { badge, button, errorText, loadPage, toast } from "../widgets.js";
import { readCatalog } from "../connection/catalog.js";
import { showChecks, showLoginSettings } from "../setup/check-step.js";
import { editClient, readClientSetup } from "../setup/client-step.js";
import { mayDiscard } from "../setup/form.js";
import { covers, readClients, readRoutes, routeState } from "../setup/records.js";
import { editRoute, readRouteSetup } from "../setup/route-steps.js";

// Without a client, the page edits only a route, such as one that only chats use.
const id = parameter("client");
const steps = id ? ["1", "2", "3", "4"] : ["2", "3"];
/** @type {HTMLSelectElement} */
const chooser = find("#route");

/**
 * @param {string} name
 * @param {string} value
 */
function setURLParameter(name, value) {
  const query = new URLSearchParams(location.search);
  query.set(name, value);
  history.replaceState(null, "", `?${query}`);
}

/**
 * @param {API.RouteSetup} route
 * @param {API.Client[]} clients
 * @param {API.Connection[]} connections
 */
function showRouteNotes(route, clients, connections) {
  const key = route.route_key;
  const advanced = () => el("a", { href: url`/routes/${key}` }, "advanced route settings");
  const otherUsers = [
    ...clients.filter((other) => other.app_id !== id && covers(other.allowed_routes, key)).map((other) => `the client ${other.name}`),
    ...connections.filter((other) => covers(other.routes, key)).map((other) => `the connection ${other.id}`),
  ];
  /** @type {(title: string, ...text: import("../dom.js").Child[]) => HTMLElement} */
  const warning = (title, ...text) => el("p", { className: "notice warning" }, el("strong", {}, `${title}.`), " ", ...text);
  fill(find("#route-state"), routeState(route), badge(route.permission === "read" ? "Read-only" : "Read and write"));
  fill(find("#route-notes"),
    !permissions.has("routes:write") && warning("Permission denied", "You can view these settings, but saving them needs the permission routes:write."),
    !route.enabled && warning("Workspace disabled", "Every call is refused until it is enabled in its ", advanced(), "."),
    route.permission === "read" && warning("Workspace read-only", "No write can run, whatever is ticked here. That is set in its ", advanced(), "."),
    otherUsers.length > 0 && el("p", { className: "notice" },
      `This workspace is ${id ? "shared with" : "used by"} ${new Intl.ListFormat("en").format(otherUsers)}. `,
      "What you save applies there too; for different settings, make another workspace."));
}

class Panel {
  #step = steps.find((step) => step === parameter("step")) ?? steps[0];
  #routes;

  /**
   * @param {API.Route[]} routes
   * @param {API.Client[]} clients
   * @param {Awaited<ReturnType<typeof readCatalog>>} catalog
   */
  constructor(routes, clients, { connections, plugins }) {
    const offersTools = new Set(plugins.filter((plugin) => plugin.tools).map((plugin) => plugin.id));
    this.#routes = routes;
    this.client = editClient(routes, () => this.listRoutes().catch((error) => toast(errorText(error), "bad")));
    this.route = editRoute(connections.filter(({ plugin }) => offersTools.has(plugin)), (route) => {
      showRouteNotes(route, clients, connections);
      fill(find("#generated"));
      Object.assign(find("#connection-name"), { placeholder: route.route_key });
      setURLParameter("workspace", route.route_key);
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
    chooser.onchange = () => this.#switchTo(chooser.value).catch((error) => toast(errorText(error), "bad"));
    onSubmit(find("#generate"), async ({ name }) => {
      const settings = await api("GET /admin/api/clients/{app_id}/connection-settings", { app_id: id, workspace: this.#key, name });
      showLoginSettings(find("#generated"), settings);
      find("#generated").focus();
    });
  }

  get #key() {
    return this.route.saved?.route_key ?? "";
  }

  /** @param {string} [step] defaults to the current step */
  goTo(step = this.#step) {
    this.#step = step;
    setURLParameter("step", step);
    for (const each of steps) find(`[data-go="${each}"]`).ariaCurrent = each === step ? "step" : null;
    for (const part of document.querySelectorAll("[data-step]")) part.toggleAttribute("hidden", !part.getAttribute("data-step")?.includes(step));
    find("#route-form [data-next]").hidden = step === steps.at(-1);
    find("#chooser .scope-bar").hidden = !this.#key;
    if (!this.#key) find("#chosen").hidden = true;
    else if (step === "4") showChecks({ client: id, routeKey: this.#key, unsaved: this.client.unsaved || this.route.unsaved }, (to) => this.goTo(to));
  }

  /** Lists the routes that the saved client may use, and opens one. */
  async listRoutes() {
    const allowed = this.client.saved?.allowed_routes ?? [parameter("workspace")];
    // A route that was just removed from the client stays listed while it has unsaved changes.
    const offered = this.#routes.filter(({ route_key }) => covers(allowed, route_key) || (route_key === this.#key && this.route.unsaved));
    const chosen = offered.find(({ route_key }) => route_key === (this.#key || parameter("workspace"))) ?? offered.at(0);
    fill(chooser, ...offered.map(({ route_key, name }) => new Option(`${name} (${route_key})`, route_key)));
    chooser.value = chosen?.route_key ?? "";
    if (!chosen) {
      this.route.saved = undefined;
      fill(find("#route-notes"), el("div", { className: "empty" },
        el("h2", {}, "No workspace yet"), el("p", {}, "Choose a workspace for this client in step 1, and save the client."), button("Go to step 1", () => this.goTo("1"), "")));
      this.goTo();
    } else if (chosen.route_key !== this.#key) {
      await this.#switchTo(chosen.route_key);
    }
  }

  /** @param {string} key */
  async #switchTo(key) {
    try {
      // Confirm after the read, so that anything typed during it is covered too.
      const route = await readRouteSetup(key);
      if (chooser.value === key && await mayDiscard([this.route])) this.route.show(route);
    } finally {
      if (chooser.value === key) chooser.value = this.#key;
    }
  }
}

loadPage(async () => {
  if (!id && !parameter("workspace")) throw new Fault({ message: "this address does not name a client; choose one under Agent Clients" });
  const client = id ? await readClientSetup(id) : undefined;
  const { name } = client ?? await readRouteSetup(parameter("workspace"));
  const panel = new Panel(...await Promise.all([readRoutes(), readClients(), readCatalog()]));
  const advanced = id ? url`/agent-clients/${id}` : url`/routes/${parameter("workspace")}`;
  fill(find("#about"), el("bdi", {}, name), " · ", el("a", { href: advanced }, "Advanced settings"));
  if (client) {
    panel.client.show(client);
  } else {
    Object.assign(find("#close"), { href: advanced });
    await panel.listRoutes();
  }
  panel.goTo();
  find("#panel").hidden = false;
});
