// Takes an answer at once, and pays from an outbox. With SPLIT, those are two commits.
// With READS_FIRST, it looks whether the order asks, marks it, and pays with no outbox.
const http = require("node:http");
const { execFile } = require("node:child_process");
const { DATABASE_URL, BANK, PORT, SPLIT, READS_FIRST } = process.env;

function sql(text, id = "") {
  return new Promise((resolve, reject) => {
    const options = ["-XqAt", "-v", "ON_ERROR_STOP=1", "-v", `id=${id}`, DATABASE_URL];
    const done = (error, out) => (error ? reject(error) : resolve(out.trim()));
    execFile("psql", options, done).stdin.end(text);
  });
}

async function payWhatIsDue() {
  for (const id of (await sql("SELECT id FROM outbox")).split("\n").filter(Boolean)) {
    const request = { method: "POST", headers: { "Idempotency-Key": id }, body: id };
    if ((await fetch(`${BANK}/pay`, request)).ok) {
      await sql("DELETE FROM outbox WHERE id = :'id'", id);
    }
  }
}

const CLAIM = "UPDATE orders SET asks = false WHERE id = :'id' AND asks;";
const QUEUE = "INSERT INTO outbox VALUES (:'id') ON CONFLICT DO NOTHING;";
const READ = `SELECT json_build_object('ticket', CASE WHEN asks THEN id END,
  'done', NOT asks AND id NOT IN (SELECT id FROM outbox)) FROM orders WHERE id = :'id'`;

async function handle(method, id) {
  if (method === "PUT") await sql("INSERT INTO orders VALUES (:'id') ON CONFLICT DO NOTHING", id);
  if (method === "POST" && READS_FIRST) {
    if ((await sql("SELECT asks FROM orders WHERE id = :'id'", id)) === "t") {
      await sql(CLAIM, id);
      await fetch(`${BANK}/pay`, { method: "POST", body: id });
    }
  } else if (method === "POST") {
    await sql(SPLIT ? `${CLAIM}\n${QUEUE}` : `BEGIN;\n${CLAIM}\n${QUEUE}\nCOMMIT;`, id);
    payWhatIsDue().catch(console.error);
    return "{}";
  }
  return sql(READ, id);
}

sql(`CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, asks boolean DEFAULT true);
     CREATE TABLE IF NOT EXISTS outbox (id text PRIMARY KEY)`)
  .then(payWhatIsDue)
  .then(() =>
    http
      .createServer(async (request, reply) => {
        const body = await handle(request.method, request.url.slice(1));
        reply.writeHead(body ? 200 : 404).end(body);
      })
      .listen(PORT, "127.0.0.1"),
  );
