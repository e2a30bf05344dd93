import { api } from "../api.js";
import { find, parameter } from "../dom.js";
import { onSubmit } from "../forms.js";

onSubmit(find("#sign-in"), async ({ name, password }) => {
  await api("POST /admin/api/login", { body: { name, password } });
  // Anyone can write a link with a "next", so it is followed only within the panel.
  const next = parameter("next");
  location.replace(next.startsWith("/") ? location.origin + next : "/");
});
