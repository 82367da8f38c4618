// An MCP server without any library. It spends a confirmation before it pays. WAY lists its quirks.
const fs = require("fs"), http = require("http"), { randomUUID } = require("crypto");
const { PORT, BANK, DATA, WAY } = process.env, is = (way) => WAY.split(" ").includes(way);
const remembered = new Set(), rounds = is("asks_twice") ? 2 : 1;

const said = (text, isError = false) =>
  ({ resultType: "complete", content: [{ type: "text", text }], isError });

function ask(args, round) {
  const nonce = randomUUID(), properties = { ok: { type: "boolean" } };
  const message = `${round === rounds ? "Pay" : "Go on"}? (${nonce})`;
  const params = { message, requestedSchema: { type: "object", properties } };
  const inputRequests = { confirm: { method: "elicitation/create", params } };
  const requestState = JSON.stringify({ nonce, args, round, port: PORT });
  return { resultType: "input_required", inputRequests, requestState };
}

function spend(nonce) {
  if (is("forgets")) return !remembered.has(nonce) && remembered.add(nonce);
  const file = `${DATA}/${nonce}`, since = fs.statSync(file, { throwIfNoEntry: false })?.mtimeMs;
  if (is("expires") && Date.now() - since > 3500) fs.rmSync(file);
  try { fs.writeFileSync(file, "", { flag: "wx" }); } catch { return false; }
  return true;
}

async function call({ arguments: args, inputResponses, requestState }) {
  if (!requestState) return ask(args, 1);
  const state = JSON.parse(requestState), { action, content } = inputResponses.confirm;
  const same = JSON.stringify(state.args) === JSON.stringify(args);
  const yes = (action === "accept" && content.ok) || (is("misreads") && action === "decline");
  if (is("own_key") && state.port !== PORT) return said("Unknown confirmation.", true);
  if (!same && !is("unbound") && !is("keeps_arguments")) return said("Not confirmed.", true);
  if (!yes && is("spends_no_no")) return said("Not paid.");
  if (!spend(state.nonce)) {
    if (is("asks_anew")) return ask(args, state.round);
    return is("claims") ? said("Paid.") : said("Used.", true);
  }
  if (!yes) return said("Not paid.");
  if (state.round < rounds) return ask(args, state.round + 1);
  const { order, cents } = is("keeps_arguments") ? state.args : args;
  const body = JSON.stringify({ order, cents, id: randomUUID() });
  const headers = { "content-type": "application/json" };
  const reply = await fetch(`${BANK}/pay`, { method: "POST", headers, body }).catch(() => ({}));
  return reply.ok || is("claims") ? said("Paid.") : said("The bank failed.", true);
}

const listing = { resultType: "complete", ttlMs: 0, cacheScope: "private" };
const methods = {
  "server/discover": () => ({ ...listing, supportedVersions: ["2026-07-28"], capabilities: {} }),
  "tools/list": () => ({ ...listing, tools: [{ name: "pay", inputSchema: { type: "object" } }] }),
  "tools/call": call,
};

http.createServer(async (request, response) => {
  if (request.method !== "POST") return response.end();
  let text = "";
  for await (const chunk of request) text += chunk;
  const { id, method, params } = JSON.parse(text), result = await methods[method](params);
  response.setHeader("content-type", "text/event-stream");
  response.end(`event: message\ndata: ${JSON.stringify({ jsonrpc: "2.0", id, result })}\n\n`);
}).listen(PORT, "127.0.0.1");
