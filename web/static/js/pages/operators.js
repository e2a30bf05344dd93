import { api, Fault, pagesOf } from "../api.js";
import { el, fill, find, permissions } from "../dom.js";
import { fieldIn } from "../fields.js";
import { confirmThen, showDialog } from "../forms.js";
import { row, showList } from "../list.js";
import { Editor } from "../record.js";
import { badge, button, onPress, time, toast } from "../widgets.js";

/** @typedef {API.Reply<"GET /admin/api/operators">["operators"][number]} Operator */

const mayWrite = permissions.has("operators:write");
const isSelf = (/** @type {Operator} */ operator) => operator.name === document.body.dataset.operator;

/** @param {string} name */
async function readOperator(name) {
  for await (const { operators } of pagesOf((query) => api("GET /admin/api/operators", { ...query, q: name }))) {
    const found = operators.find((operator) => operator.name === name);
    if (found) return found;
  }
  throw new Fault({ message: `someone has removed ${name}` });
}

/** @type {HTMLFormElement} */
const form = find("#edit form");
const [roleField, passwordField] = [fieldIn(form, "role"), fieldIn(form, "password")];

/** @type {Editor<Operator>} */
const editor = new Editor(form, [roleField, passwordField], {
  what: "the operator",
  topics: ["operators"],
  startsEmpty: true,
  read: (shown) => readOperator(shown?.name ?? ""),
  identity: (operator) => operator.created_at,
  replaced: "someone has removed this operator, and given their name to another",
  write({ name, revision }) {
    const body = { revision, role: String(roleField.value()), password: String(passwordField.value() ?? "") };
    return api("PUT /admin/api/operators/{name}", { name, body });
  },
  onShow: ({ name }) => fill(find("#edit-title"), `Change ${name}`),
});

/** @param {Operator} operator */
async function edit(operator) {
  const saved = await editor.showIn(find("#edit"), operator);
  if (saved && isSelf(operator)) location.reload();
  else await list.refresh();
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
  topics: ["operators"],
  search: "Search operators",
  pagerLabels: ["Previous", "Next"],
  render,
});

if (mayWrite) {
  onPress(find("#add-operator"), () => showDialog(find("#add"), async ({ name, role, password }) => {
    await api("POST /admin/api/operators", { body: { name, role, password } });
    await list.refresh();
    toast("Added. Give them the password; they can change it under Your account.");
  }));
}
