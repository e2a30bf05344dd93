// The four steps of agent setup. Their labels, and the page's URL, call a route a workspace.

import { api, Fault, url } from "../api.js";
import { el, fill, find, parameter, permissions } from "../dom.js";
import { onSubmit } from "../forms.js";
import { follow } from "../live.js";
import { mayDiscard } from "../unsaved.js";
import { badge, button, errorText, loadPage, toast } from "../widgets.js";
import { readCatalog } from "../connection/catalog.js";
import { showChecks, showLoginSettings } from "../setup/check-step.js";
import { editClient } from "../setup/client-step.js";
import { covers, readClients, routeState } from "../setup/records.js";
import { editRoute, readRoute } from "../setup/route-steps.js";

// Without a client, the page edits only a route, such as one that only chats use.
const id = parameter("client");
const steps = id ? ["1", "2", "3", "4"] : ["2", "3"];
/** @type {HTMLSelectElement} */
const chooser = find("#route");
const subject = el("bdi");

/**
 * Returns the page's address with one parameter changed.
 * @param {string} name
 * @param {string} value
 */
function addressWith(name, value) {
  const query = new URLSearchParams(location.search);
  query.set(name, value);
  return `?${query}`;
}

const stepInAddress = () => steps.find((step) => step === parameter("step")) ?? steps[0];

/** @param {unknown} error */
const report = (error) => toast(errorText(error), "bad");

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
  const own = clients.find((client) => client.app_id === id);
  fill(find("#route-state"), routeState(route), badge(route.permission === "read" ? "Read-only" : "Read and write"));
  fill(find("#route-notes"),
    !permissions.has("routes:write") && warning("Permission denied", "You can view these settings, but saving them needs the permission routes:write."),
    own && !covers(own.allowed_routes, key) && warning("Workspace not allowed yet", "The client cannot use it until it is ticked in step 1, and the client is saved."),
    !route.enabled && warning("Workspace disabled", "Every call is refused until it is enabled in its ", advanced(), "."),
    route.permission === "read" && warning("Workspace read-only", "No write can run, whatever is ticked here. That is set in its ", advanced(), "."),
    otherUsers.length > 0 && el("p", { className: "notice" },
      `This workspace is ${id ? "shared with" : "used by"} ${new Intl.ListFormat("en").format(otherUsers)}. `,
      "What you save applies there too; for different settings, make another workspace."));
}

class Panel {
  #step = stepInAddress();
  /** The key of a route that was made in step 1, and that the next step opens. */
  #made = "";
  /** Counts the choices of a route, so that a slow read cannot undo a later choice. */
  #switches = 0;
  /** @type {API.Client[]} */
  #clients = [];
  /** @type {API.Connection[]} */
  #connections = [];
  /** What the route's notes and step 4 were last made from. A change event that alters none of it leaves them alone. */
  #drawn = { route: 0, notes: "", checks: "", chooser: "" };

  constructor() {
    this.client = editClient(id, {
      onShow: () => {
        this.#draw();
        // A refresh on the way to a new route must not open another.
        if (this.#step === "1" || !this.#made) this.listRoutes().catch(report);
      },
      onCreated: (key) => { this.#made = key; },
    });
    this.route = editRoute(() => this.#draw(), (step) => this.goTo(step));
    follow(["setup", "catalog", "status"], () => this.#readOthers().catch(report));

    for (const step of ["1", "2", "3", "4"]) {
      Object.assign(find(`[data-go="${step}"]`), { onclick: () => this.goTo(step), hidden: !steps.includes(step) });
    }
    for (const mover of document.querySelectorAll("[data-move]")) {
      mover.addEventListener("click", () => {
        this.goTo(steps[steps.indexOf(this.#step) + Number(mover.getAttribute("data-move"))]);
        find(".steps [aria-current]").focus();
      });
    }
    addEventListener("popstate", () => this.goTo(stepInAddress()));
    chooser.onchange = () => this.#switchTo(chooser.value).catch(report);
    onSubmit(find("#generate"), async ({ name }) => {
      const settings = await api("GET /admin/api/clients/{app_id}/connection-settings", { app_id: id, workspace: this.#key, name });
      showLoginSettings(find("#generated"), settings);
      find("#generated").focus();
    });
  }

  get #key() {
    return this.route.saved?.route_key ?? "";
  }

  async #readOthers() {
    const [clients, { connections, plugins }] = await Promise.all([readClients(), readCatalog()]);
    const offersTools = new Set(plugins.filter((plugin) => plugin.tools).map((plugin) => plugin.id));
    [this.#clients, this.#connections] = [clients, connections];
    this.route.sources.offer(connections.filter(({ plugin }) => offersTools.has(plugin)));
    this.#draw();
  }

  /**
   * Each step is an entry in the browser's history, so that Back returns to the one before.
   * @param {string} step
   */
  goTo(step) {
    if (step !== stepInAddress()) history.pushState(null, "", addressWith("step", step));
    this.#step = step;
    this.#drawn.checks = "";
    this.#draw();
    if (step !== "1" && this.#made) this.#openMade().catch(report);
  }

  #draw() {
    const [step, route] = [this.#step, this.route.saved];
    fill(subject, (this.client.saved ?? route)?.name);
    for (const each of steps) find(`[data-go="${each}"]`).ariaCurrent = each === step ? "step" : null;
    for (const part of document.querySelectorAll("[data-step]")) part.toggleAttribute("hidden", !part.getAttribute("data-step")?.includes(step));
    find('#route-form [data-move="-1"]').hidden = step === steps[0];
    find('#route-form [data-move="1"]').hidden = step === steps.at(-1);
    find("#chooser .scope-bar").hidden = !route;
    if (!route || this.#made) find("#chosen").hidden = true;
    if (!route) return;

    if (parameter("workspace") !== route.route_key) history.replaceState(null, "", addressWith("workspace", route.route_key));
    Object.assign(find("#connection-name"), { placeholder: route.route_key });
    if (route.identity !== this.#drawn.route) fill(find("#generated"));
    const connections = this.#connections.filter((other) => covers(other.routes, route.route_key) || route.tool_sources.some(({ provider }) => provider === other.id));
    const notes = JSON.stringify([route, this.#clients, connections.map((other) => [other.id, other.routes, other.status])]);
    if (notes !== this.#drawn.notes) showRouteNotes(route, this.#clients, connections);
    if (step === "4" && notes !== this.#drawn.checks) {
      showChecks({ client: id, routeKey: route.route_key, unsaved: this.client.unsaved || this.route.unsaved }, (to) => this.goTo(to));
    }
    Object.assign(this.#drawn, { route: route.identity, notes, checks: notes });
  }

  async #openMade() {
    const key = this.#made;
    try {
      await this.client.refresh();
      if (covers(this.client.ticked(), key)) await this.listRoutes(key);
    } finally {
      this.#made = "";
      this.#draw();
    }
  }

  /**
   * Lists the routes that the client may use, or will once it is saved, and opens one.
   * @param {string} [wanted]
   */
  async listRoutes(wanted = this.#key || parameter("workspace")) {
    const { allowed_routes: allowed = [], routes = [] } = this.client.saved ?? {};
    // A route that was just removed from the client stays listed while it has unsaved changes.
    const offered = routes.filter(({ route_key }) => covers([...allowed, ...this.client.ticked()], route_key) || (route_key === this.#key && this.route.unsaved));
    const chosen = offered.find(({ route_key }) => route_key === wanted) ?? offered.at(0);
    this.#offer(offered);
    if (!chosen) {
      this.route.show(undefined);
      this.#drawn.notes = "";
      fill(find("#route-notes"), el("div", { className: "empty" },
        el("h2", {}, "No workspace yet"), el("p", {}, "Choose a workspace for this client in step 1, and save the client."), button("Go to step 1", () => this.goTo("1"), "")));
      this.#draw();
    } else if (chosen.route_key !== this.#key) {
      await this.#switchTo(chosen.route_key);
    }
  }

  /**
   * Opens the one route that a page without a client edits.
   * @param {string} key
   */
  async openAlone(key) {
    await this.#switchTo(key);
    if (this.route.saved) this.#offer([this.route.saved]);
  }

  /** @param {API.Route[]} routes */
  #offer(routes) {
    const options = routes.map(({ route_key, name }) => [`${name} (${route_key})`, route_key]);
    if (JSON.stringify(options) === this.#drawn.chooser) return;
    this.#drawn.chooser = JSON.stringify(options);
    fill(chooser, ...options.map(([text, key]) => new Option(text, key, false, key === this.#key)));
  }

  /** @param {string} key */
  async #switchTo(key) {
    const turn = ++this.#switches;
    try {
      // Confirm after the read, so that anything typed during it is covered too.
      const route = await readRoute(key);
      if (turn !== this.#switches || !await mayDiscard([this.route])) return;
      this.route.show(route);
      this.route.refresh();
    } finally {
      if (turn === this.#switches) chooser.value = this.#key;
    }
  }
}

loadPage(async () => {
  if (!id && !parameter("workspace")) throw new Fault({ message: "this address does not name a client; choose one under Agent Clients" });
  const panel = new Panel();
  const advanced = id ? url`/agent-clients/${id}` : url`/routes/${parameter("workspace")}`;
  if (id) {
    await panel.client.reload();
  } else {
    Object.assign(find("#close"), { href: advanced });
    await panel.openAlone(parameter("workspace"));
  }
  fill(find("#about"), subject, " · ", el("a", { href: advanced }, "Advanced settings"));
  panel.goTo(stepInAddress());
  find("#panel").hidden = false;
});
