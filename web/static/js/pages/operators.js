import { api } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { confirmThen, showDialog } from "../forms.js";
import { row, showList } from "../list.js";
import { badge, button, onPress, time, toast } from "../widgets.js";

/** @typedef {API.Reply<"GET /admin/api/operators">["operators"][number]} Operator */

const mayWrite = permissions.has("operators:write");
const isSelf = (/** @type {Operator} */ operator) => operator.name === document.body.dataset.operator;

/** @type {Map<string, Operator>} */
let current = new Map();

/** @param {Operator} operator */
async function edit(operator) {
  let { revision } = operator;
  fill(find("#edit-title"), `Change ${operator.name}`);
  const saved = showDialog(find("#edit"), async ({ role, password }) => {
    try {
      await api("PUT /admin/api/operators/{name}", { name: operator.name, body: { revision, role, password } });
    } finally {
      // Take the new revision, so that saving again after a reported conflict overwrites the other edit.
      // Someone else who has been given the name is never overwritten.
      await list.refresh();
      const latest = current.get(operator.name);
      if (latest?.created_at === operator.created_at) revision = latest.revision;
    }
  });
  Object.assign(find("#new-role"), { value: operator.role });
  if (!(await saved)) return;
  if (isSelf(operator)) location.reload();
  else toast("Saved.");
}

/** @param {Operator} operator */
function remove(operator) {
  const question = { title: `Remove ${operator.name}?`, text: ["Their sign-ins, tokens, linked chat accounts and local agents stop working at once."], verb: "Remove", danger: true };
  return confirmThen(question, async () => {
    try {
      await api("DELETE /admin/api/operators/{name}", { name: operator.name, revision: operator.revision });
    } catch (error) {
      await list.refresh();
      throw error;
    }
    if (isSelf(operator)) location.assign("/sign-in");
    else await list.refresh();
  });
}

/** @param {Operator} operator */
function render(operator) {
  return row(
    el("span", {}, operator.name, " ", isSelf(operator) && badge("You")),
    operator.role,
    time(operator.created_at),
    mayWrite && el("div", { className: "actions" }, button("Change", () => edit(operator)), button("Remove", () => remove(operator), "small danger")));
}

const list = showList(find("#operators"), {
  read: (query) => api("GET /admin/api/operators", query),
  entries: ({ operators }) => operators,
  search: "Search operators",
  pagerLabels: ["Previous", "Next"],
  render,
  onShow: (operators) => { current = new Map(operators.map((operator) => [operator.name, operator])); },
});

if (mayWrite) {
  onPress(find("#add-operator"), () => showDialog(find("#add"), async ({ name, role, password }) => {
    await api("POST /admin/api/operators", { body: { name, role, password } });
    await list.refresh();
    toast("Added. Give them the password; they can change it under Your account.");
  }));
}
