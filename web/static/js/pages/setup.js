import { api } from "../api.js";
import { find } from "../dom.js";
import { onSubmit } from "../forms.js";

// The token is in the fragment, which browsers do not send, so it stays out of server and proxy logs.
const token = () => location.hash.slice(1);

const form = document.querySelector("form");
if (form) {
  const checkLink = () => {
    find("#no-token").hidden = token() !== "";
    form.hidden = token() === "";
  };
  checkLink();
  addEventListener("hashchange", checkLink);
  onSubmit(form, async ({ name, password }) => {
    await api("POST /admin/api/setup", { body: { token: token(), name, password } });
    location.replace("/");
  });
}
