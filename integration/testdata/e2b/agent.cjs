// A sandbox agent of OpenAI's SDK, with a scripted model, through that SDK's E2B back end.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { run, setTracingDisabled } = require("@openai/agents");
const { Manifest, SandboxAgent, file, shell } = require("@openai/agents/sandbox");
const { ScriptedModel, assistantMessage, functionCall } = require("@openai/agents/testing");
const { E2BSandboxClient } = require("@openai/agents-extensions/sandbox/e2b");

setTracingDisabled(true);

test("an agent works in a sandbox", async () => {
  const session = await new E2BSandboxClient().create(new Manifest({ entries: { "notes/a.txt": file({ content: "given\n" }) } }));
  const model = new ScriptedModel([
    [functionCall("exec_command", { cmd: "pwd; tr a-z A-Z <notes/a.txt | tee b.txt" }, { callId: "1" })],
    [functionCall("exec_command", { cmd: "test -t 0 && echo terminal-$((6*7)); kill -KILL $PPID", tty: true, yield_time_ms: 30_000 }, { callId: "2" })],
    [assistantMessage("done")],
  ]);
  const result = await run(new SandboxAgent({ name: "worker", model, capabilities: [shell()] }), "go", { sandbox: { session } });
  assert.equal(result.finalOutput, "done");
  const [piped, typed] = result.newItems.filter((item) => item.type === "tool_call_output_item").map((item) => item.output);
  assert.match(piped, /\/workspace\nGIVEN\n/);
  assert.match(typed, /terminal-42/);
  assert.equal(Buffer.from(await session.readFile({ path: "b.txt" })).toString(), "GIVEN\n");
  assert.ok(Buffer.from(await session.persistWorkspace()).includes("GIVEN"));
  await session.close();
  assert.equal(await session.sandbox.isRunning(), false);
});
