// Calls that the type check must refuse. If the types ever accept one, tsc reports its unused @ts-expect-error.

import { api } from "../static/js/api.js";

const { sessions } = await api("GET /api/v1/sessions");
// @ts-expect-error: a misspelt field of a reply
sessions[0].titel.trim();
// @ts-expect-error: an unknown path
await api("GET /api/v1/sesions");
// @ts-expect-error: a method that the path does not have
await api("PUT /api/v1/sessions");
// @ts-expect-error: a missing path parameter
await api("GET /api/v1/sessions/{id}");
// @ts-expect-error: a misspelt query parameter
await api("GET /api/v1/sessions", { limt: "1" });
// @ts-expect-error: a misspelt field of a body
await api("POST /api/v1/runs/{id}/draft", { id: "1", body: { txt: "" } });
// @ts-expect-error: a field of the wrong type
await api("POST /api/v1/approvals/{id}", { id: "1", body: { allow: "yes" } });
