// Calls to the JSON API. The types of requests and replies come from /openapi.json; see web/types.

/** An error to show to the operator. Its field is the dotted path of the input that caused it, or "". */
export class Fault extends Error {
  /** @param {Partial<API.ErrorReply>} body */
  constructor({ error = "", message, field = "" }) {
    super(message);
    this.code = error;
    this.field = field;
  }
}

/**
 * A template tag that encodes each value in a link: url`/things/${id}`.
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export function url(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * Parses JSON. An integer too large for JavaScript, such as a chat's id in
 * a setting, keeps its digits when it is serialized again.
 * @param {string} text
 * @returns {unknown}
 */
export function parseJSON(text) {
  const { rawJSON } = /** @type {{rawJSON?: (source: string) => unknown}} */ (/** @type {unknown} */ (JSON));
  return JSON.parse(text, (_key, value, /** @type {{source?: string} | undefined} */ context = undefined) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && rawJSON && context?.source ? rawJSON(context.source) : value;
  });
}

/**
 * Calls the API and returns its reply, or throws a Fault. A parameter that the path does not name goes in the query:
 *
 *     api("GET /api/v1/sessions/{id}/runs", { id, limit: "10" })
 *     api("POST /api/v1/approvals/{id}", { id, body: { allow: true } })
 *
 * @template {API.Endpoint} E
 * @param {E} endpoint
 * @param {API.Arguments<E>} request
 */
export async function api(endpoint, ...request) {
  const { body, headers, ...parameters } = /** @type {{body?: unknown, headers?: Record<string, string>}} */ (request[0] ?? {});
  const [method, pattern] = endpoint.split(" ");
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== undefined).map(([name, value]) => [name, String(value)]));
  const path = pattern.replace(/\{(\w+)\}/g, (_match, name) => {
    const value = query.get(name) ?? "";
    query.delete(name);
    return encodeURIComponent(value);
  });
  return /** @type {API.Reply<E>} */ (await send(method, query.size > 0 ? `${path}?${query}` : path, body, headers));
}

/**
 * Sends a Blob as it is, and any other body as JSON.
 * @param {string} method
 * @param {string} path
 * @param {unknown} body
 * @param {Record<string, string>} [headers]
 */
async function send(method, path, body, headers) {
  const request = body === undefined || body instanceof Blob
    ? { method, headers, body }
    : { method, headers: { ...headers, "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const { content: text } = await exchange(path, request, (response) => response.text());
  return text ? parseJSON(text) : undefined;
}

/**
 * Downloads a file from the host, or throws a Fault.
 * @param {string} path
 */
export function fetchFile(path) {
  return exchange(path, {}, (response) => response.blob());
}

/** The number of requests that have begun, and that of the latest one to be answered. */
const requests = { begun: 0, answered: 0 };

/**
 * Makes a request and reads a successful reply. Anything else becomes a Fault.
 * @template Content
 * @param {string} path
 * @param {RequestInit} request
 * @param {(response: Response) => Promise<Content>} read
 */
async function exchange(path, request, read) {
  const signedOut = document.getElementById("signed-out");
  const number = ++requests.begun;
  let response, text;
  try {
    response = await fetch(path, request);
    // A slow answer from before a sign-out must not hide the notice of it.
    if (signedOut && number > requests.answered) signedOut.hidden = response.status !== 401;
    requests.answered = Math.max(requests.answered, number);
    if (response.ok) return { content: await read(response), headers: response.headers };
    text = await response.text();
  } catch {
    throw new Fault({ error: "unreachable", message: "the host did not answer; check that it is running, and try again" });
  }
  if (signedOut && response.status === 401) throw new Fault({ error: "unauthorized", message: "you have been signed out" });
  if (response.headers.get("Content-Type")?.startsWith("application/json")) throw new Fault(JSON.parse(text));
  throw new Fault({ error: "unreachable", message: `a proxy in front of the host answered with status ${response.status}` });
}

/**
 * Yields the reply for each page of a list.
 * @template {{next: string}} Page
 * @param {(query: {limit: string, after: string}) => Promise<Page>} read
 */
export async function* pagesOf(read) {
  let after = "";
  do {
    const page = await read({ limit: "1000", after });
    yield page;
    after = page.next;
  } while (after);
}
