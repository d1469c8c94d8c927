// Medplum's FHIR router behind HTTP. Prints its port. It has no paging, so pages are cut here.
globalThis.WebSocket ??= class {}; // which it names on loading, and older Nodes lack
const { createServer } = require("node:http");
const core = require("@medplum/core");
const { readJson, SEARCH_PARAMETER_BUNDLE_FILES } = require("@medplum/definitions");
const { FhirRouter, MemoryRepository } = require("@medplum/fhir-router");

const PAGE = 3;
for (const name of ["types", "resources"]) {
  core.indexStructureDefinitionBundle(readJson(`fhir/r4/profiles-${name}.json`));
}
for (const file of SEARCH_PARAMETER_BUNDLE_FILES) core.indexSearchParameterBundle(readJson(file));
const router = new FhirRouter();
const repository = new MemoryRepository();

const server = createServer(async (request, response) => {
  const body = JSON.parse(Buffer.concat(await request.toArray()).toString() || "null");
  const url = new URL(request.url, `http://${request.headers.host}`);
  const isSearch = request.method === "GET" && url.search !== "";
  if (isSearch) url.searchParams.set("_count", PAGE);
  const [outcome, result] = await router.handleRequest(
    { method: request.method, url: url.pathname + url.search, pathname: "", params: {}, query: {}, body,
      config: { transactions: true } },
    repository,
  );
  if (isSearch && result?.entry?.length === PAGE) {
    url.searchParams.set("_offset", Number(url.searchParams.get("_offset")) + PAGE);
    result.link = [{ relation: "next", url: url.href }];
  }
  response.writeHead(core.getStatus(outcome), { "Content-Type": "application/fhir+json" });
  response.end(JSON.stringify(result ?? outcome));
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
