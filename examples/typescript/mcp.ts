// Starts `airlock mcp` with the official MCP client, runs each argument as a
// command in one session, and prints each tool result as a line of JSON.
//
//   npm ci && npm run build
//   node build/mcp.js 'echo hi' 'ls -l'
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const client = new Client({ name: "airlock-example", version: "1.0.0" });
// The client hands a server few variables unless told to, and AIRLOCK_HOME or AIRLOCK_URL may matter.
const env = process.env as Record<string, string>;
await client.connect(new StdioClientTransport({ command: "airlock", args: ["mcp"], env }));

// Once it has the list, the client checks each structured result against its tool's schema.
const { tools } = await client.listTools();
console.error(`tools: ${tools.map((tool) => tool.name).join(" ")}`);

for (const command of process.argv.slice(2)) {
  let result = await client.callTool({ name: "run", arguments: { command, reason: "The MCP example" } });
  for (;;) {
    const { id, status } = result.structuredContent as { id?: string; status: string };
    if (status !== "queued" && status !== "running") break;
    result = await client.callTool({ name: "wait", arguments: { id } });
  }
  console.log(JSON.stringify(result));
}
await client.close();
