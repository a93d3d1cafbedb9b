// Runs one command through Airlock with the stock NATS client, and waits for
// the reviewer if it is held.
//
//   npm ci && npm run build
//   AIRLOCK_URL=nats://NAME:TOKEN@HOST:PORT node build/run.js 'ls -l'
import { connect } from "@nats-io/transport-node";

interface Result {
  id: string;
  status: string;
  message: string;
  stdout: string;
  stderr: string;
  exit_code?: number;
}

const [address, command] = [process.env.AIRLOCK_URL, process.argv[2]];
if (!address || !command) {
  console.error("usage: AIRLOCK_URL=nats://NAME:TOKEN@HOST:PORT node build/run.js COMMAND");
  process.exit(2);
}
const { host, username: name, password } = new URL(address);
// Airlock answers only into the agent's own inbox.
const nc = await connect({ servers: host, user: name, pass: password, inboxPrefix: `_INBOX_${name}` });

async function ask(subject: string, body: object): Promise<Result> {
  const reply = await nc.request(subject, JSON.stringify({ ...body, wait: "30s" }), { timeout: 45_000 });
  const result = reply.json<Result>();
  console.error(`${result.status}: ${result.message}`);
  return result;
}

let result = await ask(`airlock.v1.run.${name}`, { command, reason: "The TypeScript example" });
while (["queued", "running", "awaiting_approval"].includes(result.status)) {
  result = await ask(`airlock.v1.job.${name}.wait`, { id: result.id });
}
await nc.close();
process.stdout.write(result.stdout);
process.stderr.write(result.stderr);
process.exitCode = result.status === "completed" ? result.exit_code : 125;
