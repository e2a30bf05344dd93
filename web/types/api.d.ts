// Names for the API's types. They are derived from routes.d.ts, which generate.mjs writes from /openapi.json.
// Only what that document does not describe is written out here.

declare namespace API {
  /** A method and a path, as in "GET /api/v1/sessions/{id}". */
  type Endpoint = keyof Routes;

  /** An endpoint's path and query parameters by name, with its body and any headers. */
  type Request<E extends Endpoint> = { headers?: Record<string, string> } &
    // A catalog is sent as the operator's file has it, so that the host reports its syntax errors.
    (E extends "POST /admin/api/catalog" | "POST /admin/api/catalog/preview" ? Omit<Routes[E]["request"], "body"> & { body: Blob } : Refined<Routes[E]["request"]>);
  type Arguments<E extends Endpoint> = {} extends Request<E> ? [request?: Request<E>] : [request: Request<E>];
  type Body<E extends Endpoint> = Routes[E]["request"] extends { body: infer T } ? Refined<T> : never;
  type Reply<E extends Endpoint> = E extends "GET /openapi.json" ? OpenAPIDocument : Refined<Routes[E]["reply"]>;

  type Approval = Reply<"GET /api/v1/approvals">["approvals"][number];
  type Chat = Reply<"GET /api/v1/chats/{id}">;
  type Client = Reply<"GET /admin/api/clients/{app_id}">;
  type Connection = Reply<"GET /admin/api/connections">["connections"][number];
  type ConnectorVersion = Reply<"GET /admin/api/connectors">["connectors"][number]["versions"][number];
  type Entry = Reply<"GET /api/v1/sessions/{id}/entries">["entries"][number];
  type Message = Reply<"GET /api/v1/messages">["messages"][number];
  type OutboxEntry = Reply<"GET /api/v1/outbox/{id}">;
  type Plugin = Reply<"GET /admin/api/connections">["plugins"][number];
  type Route = Reply<"GET /admin/api/routes/{route_key}">;
  type RouteSetup = Reply<"GET /admin/api/routes/{route_key}/agent-setup">;
  type Run = NonNullable<Reply<"GET /api/v1/runs/{id}">>;
  type Session = Reply<"GET /api/v1/sessions/{id}">;

  /** The data of each event of GET /api/v1/events. */
  interface Events {
    open: unknown;
    change: string;
    entry: Entry;
    run: Run;
    text: { session_id: string; text: string; restart?: boolean };
  }

  /** The fields that /openapi.json describes only as objects. */
  interface OpenFields {
    schema: Schema;
    tool_sources: { provider: string; allow: string[]; subject_field?: string; readonly_tools?: string[] }[];
  }
  type Refined<T> = T extends Blob ? T : T extends object ? { [K in keyof T]: K extends keyof OpenFields ? OpenFields[K] : Refined<T[K]> } : T;

  /** A JSON Schema, with the hints that shape its form. */
  type Schema = {
    type?: string | string[];
    title?: string;
    description?: string;
    default?: unknown;
    enum?: unknown[];
    minimum?: number;
    items?: Schema;
    properties?: Record<string, Schema>;
    additionalProperties?: Schema | boolean;
    required?: string[];
    $ref?: string;
    writeOnly?: boolean;
    contentMediaType?: string;
    "x-order"?: number;
    "x-group"?: string;
    "x-when"?: Record<string, unknown>;
  };

  interface OpenAPIDocument {
    servers: { url: string }[];
    paths: Record<string, Record<string, OpenAPIOperation>>;
    components: { responses: { fault: OpenAPIBody } };
  }
  interface OpenAPIOperation {
    summary: string;
    "x-permission": string;
    parameters: { name: string; in: string }[];
    requestBody?: OpenAPIBody;
    responses: Record<string, OpenAPIBody>;
  }
  interface OpenAPIBody {
    description?: string;
    content?: Record<string, { schema?: Schema }>;
  }
}
