// Writes routes.d.ts: the parameters, body and reply of every route in /openapi.json.
// The document comes from a temporary host that is built from this checkout.
//
// openapi-typescript does not work here: it needs the compiler API of TypeScript 5.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** Starts a host with its data in dir, and returns its /openapi.json. */
async function readDocument(dir) {
  const binary = join(dir, "bulkhead");
  execFileSync("go", ["build", "-o", binary, "../../cmd/bulkhead"], { cwd: import.meta.dirname, stdio: "inherit" });
  // Only PATH is passed on, so that a developer's DATABASE_URL or BULKHEAD_* variables are not used.
  const flags = ["--listen", "127.0.0.1:0", "--data", dir, "--log-level", "error"];
  const host = spawn(binary, ["serve", ...flags], { env: { PATH: process.env.PATH }, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(host, "exit");
  try {
    for await (const line of createInterface({ input: host.stdout })) {
      const [address] = line.match(/http:\/\/127\.0\.0\.1:\d+/) ?? [];
      if (address) return await (await fetch(`${address}/openapi.json`)).json();
    }
    throw new Error("the host stopped before it printed its address");
  } finally {
    host.kill();
    await exited;
  }
}

const knownKeywords = new Set(["type", "properties", "required", "additionalProperties", "items", "description", "minimum", "maximum"]);

/** Returns the TypeScript type of a JSON Schema. An unknown keyword is an error, because ignoring it would weaken the type. */
function typeOf(schema) {
  const unknown = Object.keys(schema).find((keyword) => !knownKeywords.has(keyword));
  if (unknown) throw new Error(`generate.mjs does not handle the JSON Schema keyword "${unknown}"`);
  const types = [schema.type ?? "unknown"].flat();
  // The document lets every Go slice be null, so that says nothing about any one of them. The host sends [] for an empty list.
  if (types.includes("array")) return `NonNullable<${typeOf(schema.items)}>[]`;
  return types.map((type) => {
    if (type === "object") return schema.additionalProperties ? `Record<string, ${typeOf(schema.additionalProperties)}>` : objectType(schema);
    return type === "integer" ? "number" : type;
  }).join(" | ");
}

function objectType({ properties = {}, required = [] }) {
  const members = Object.entries(properties).map(([name, schema]) => `${JSON.stringify(name)}${required.includes(name) ? "" : "?"}: ${typeOf(schema)}`);
  return `{ ${members.join("; ")} }`;
}

function contentType(content) {
  if (!content) return "undefined";
  return content["application/json"] ? typeOf(content["application/json"].schema) : "Blob";
}

function routeType({ parameters, requestBody, responses }) {
  const members = parameters.map(({ name, required }) => `${JSON.stringify(name)}${required ? "" : "?"}: string`);
  if (requestBody) members.push(`body: ${contentType(requestBody.content)}`);
  const [, success] = Object.entries(responses).find(([status]) => status !== "default");
  return `{\n      request: { ${members.join("; ")} };\n      reply: ${contentType(success.content)};\n    }`;
}

const dir = mkdtempSync(join(tmpdir(), "bulkhead-types-"));
const { paths, components } = await readDocument(dir).finally(() => rmSync(dir, { recursive: true }));
const routes = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => `    "${method.toUpperCase()} ${path}": ${routeType(operation)};\n`));
writeFileSync(join(import.meta.dirname, "routes.d.ts"), `// Written by generate.mjs. Do not edit.
declare namespace API {
  type ErrorReply = ${contentType(components.responses.fault.content)};
  interface Routes {
${routes.join("")}  }
}
`);
