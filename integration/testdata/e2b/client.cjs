// E2B's own client against the HTTP front. e2b_test.go sets the two URLs and the key.
const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const http = require("node:http");
const { test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const e2b = require("e2b");

const { Sandbox } = e2b;
const api = process.env.E2B_API_URL;

function inSandbox(name, body, options) {
  test(name, async () => {
    const box = await Sandbox.create(options);
    try {
      await body(box, async (command, more) => (await box.commands.run(command, more)).stdout);
    } finally {
      await box.kill();
    }
  });
}

async function eventually(holds) {
  for (const deadline = Date.now() + 60_000; !(await holds()); await sleep(25)) {
    assert.ok(Date.now() < deadline, `it never came to pass that ${holds}`);
  }
}

inSandbox("commands", async (box, sh) => {
  assert.deepEqual(await box.commands.run("echo $HOME $PWD $A $B; echo é >&2", { envs: { B: "own" } }), {
    exitCode: 0, error: undefined, stdout: "/home/user /home/user a own\n", stderr: "é\n",
  });
  await assert.rejects(sh("echo no >&2; exit 3"), { name: "CommandExitError", exitCode: 3, stderr: "no\n", error: "exit status 3" });
  assert.equal(await sh("mkdir d && cd d && export LEFT=1"), "");
  assert.equal(await sh("echo $PWD $LEFT"), "/home/user\n", "a command leaves no shell state");
  assert.equal(await sh("pwd", { cwd: "d" }), "/home/user/d\n");
  assert.equal((await box.files.write("r", "root's", { user: "root" })).path, "/root/r");
  assert.equal(await sh("echo $HOME $PWD; cat r", { user: "root" }), "/root /root\nroot's");
  assert.equal(await sh("sudo -E C=c printenv A C"), "a\nc\n");
  await box.files.write(".profile", "export FROM=profile\n");
  assert.equal(await sh("echo $FROM $E2B_SANDBOX_ID"), `profile ${box.sandboxId}\n`);
  assert.equal((await sh("seq 200000")).length, 1288895);
  await assert.rejects(sh("pwd", { cwd: "/missing" }), e2b.InvalidArgumentError);
  await assert.rejects(sh("true", { user: "nobody" }), e2b.AuthenticationError);
  await assert.rejects(sh("sleep 60", { timeoutMs: 500 }), e2b.TimeoutError);
  await eventually(async () => (await box.commands.list()).length === 0);
}, { envs: { A: "a", B: "b" } });

inSandbox("background commands and their input", async (box, sh) => {
  const cat = await box.commands.run("cat", { background: true, stdin: true, envs: { X: "1" } });
  const sleeper = await box.commands.run("sleep 60", { background: true });
  assert.deepEqual(await box.commands.list(), [
    { pid: cat.pid, cmd: "/bin/bash", args: ["-l", "-c", "cat"], envs: { X: "1" } },
    { pid: sleeper.pid, cmd: "/bin/bash", args: ["-l", "-c", "sleep 60"], envs: {} },
  ]);
  await cat.sendStdin("first\n");
  await eventually(() => cat.stdout === "first\n");
  await cat.disconnect();
  const again = await (await Sandbox.connect(box.sandboxId)).commands.connect(cat.pid);
  await again.sendStdin("second\n");
  await again.closeStdin();
  assert.equal((await again.wait()).stdout, "second\n");

  assert.equal(await sh("echo beside"), "beside\n");
  assert.equal(await sleeper.kill(), true);
  await assert.rejects(sleeper.wait(), e2b.CommandExitError);
  assert.equal(await sleeper.kill(), false);
  await assert.rejects(box.commands.connect(999999), e2b.NotFoundError);

  for (const [sleeps, kills] of [["sleep 60", "kill"], ['eval "$(echo exec sleep 60)"', 'eval "$(echo kill)"']]) {
    const { pid } = await box.commands.run("sleep 61", { background: true });
    const victim = await box.commands.run(sleeps, { background: true });
    assert.equal(await sh(`cat /proc/${pid}/cmdline; ${kills} -0 ${victim.pid} && ${kills} ${victim.pid}`), "sleep 61");
    await assert.rejects(victim.wait(), { exitCode: 143 });
    await assert.rejects(sh(`kill -0 ${victim.pid}`), { exitCode: 1 });
    assert.equal(await box.commands.kill(pid), true);
  }

  const last = await box.commands.run("sleep 60", { background: true });
  await box.kill();
  await assert.rejects(last.wait(), { name: "TimeoutError", message: /was killed or reached its end of life/ });
});

inSandbox("terminals", async (box) => {
  let screen = "";
  const shell = await box.pty.create({ cols: 91, rows: 17, envs: { A: "1" }, onData: (data) => (screen += Buffer.from(data)) });
  const type = (keys) => box.pty.sendInput(shell.pid, Buffer.from(keys));
  await type("echo size$A $(stty size)\n");
  await eventually(() => screen.includes("size1 17 91"));
  await box.pty.resize(shell.pid, { cols: 100, rows: 30 });
  await type("stty size; exit 4\n");
  await assert.rejects(shell.wait(), { exitCode: 4 });
  assert.match(screen, /30 100/);
});

inSandbox("files", async (box, sh) => {
  const { files } = box;
  assert.deepEqual(await files.write("d/a.txt", "text"), { name: "a.txt", type: "file", path: "/home/user/d/a.txt", metadata: undefined });
  const names = ['d/e/"ü" x', "/tmp/t", "~/empty"];
  const all = await files.write(names.map((path, i) => ({ path, data: "x".repeat(2 - i) })));
  assert.deepEqual(all.map((f) => f.path), ['/home/user/d/e/"ü" x', "/tmp/t", "/home/user/empty"]);
  assert.equal(await sh("cat d/a.txt d/e/* /tmp/t empty; ln -s a.txt d/link; echo job >d/b"), "textxxx");
  assert.deepEqual([await files.read("d/b"), await files.read("d/link"), await files.read("empty")], ["job\n", "text", ""]);
  const large = randomBytes(3 << 20);
  for (const how of [{}, { useOctetStream: true }, { gzip: true }]) {
    await files.write("large", new Blob([large]), how);
    assert.ok(large.equals(await files.read("large", { format: "bytes" })));
    await files.remove("large");
  }

  assert.deepEqual((await files.list("d", { depth: 2 })).map((f) => `${f.type} ${f.name}`), ["file a.txt", "file b", "dir e", 'file "ü" x', "file link"]);
  const { modifiedTime, ...info } = await files.getInfo("d/a.txt");
  assert.deepEqual(info, {
    name: "a.txt", type: "file", path: "/home/user/d/a.txt", size: 4, mode: 0o644, permissions: "-rw-r--r--", owner: "user", group: "user",
    symlinkTarget: undefined, metadata: undefined,
  });
  assert.ok(Math.abs(modifiedTime - Date.now()) < 600_000);
  assert.equal((await files.getInfo("d/link")).symlinkTarget, "/home/user/d/a.txt");
  assert.deepEqual([await files.makeDir("m/n"), await files.makeDir("m/n")], [true, false]);
  assert.equal((await files.rename("d/b", "m/o/b")).path, "/home/user/m/o/b");
  await files.remove("d");
  assert.deepEqual([await files.exists("d"), await files.exists("m/o/b")], [false, true]);
  for (const missing of [() => files.read("d"), () => files.list("d"), () => files.getInfo("d"), () => files.rename("d", "e"), () => files.watchDir("d")]) {
    await assert.rejects(missing, e2b.FileNotFoundError);
  }
  await assert.rejects(files.read("m"), e2b.InvalidArgumentError);
  await assert.rejects(files.list("empty"), e2b.InvalidArgumentError);

  await files.write("noted", "x", { metadata: { Author: "me" } });
  assert.deepEqual((await files.rename("noted", "moved")).metadata, { author: "me" });
  await sh("echo more >>moved; mv moved again");
  await sh(`python3 -c "import os; os.setxattr('again', 'user.e2b.by', b'job')"`);
  assert.deepEqual((await files.getInfo("again")).metadata, { author: "me", by: "job" });
  await files.write("again", "y");
  assert.equal((await files.getInfo("again")).metadata, undefined);
  assert.ok((await files.getInfo("m")).size > 0);
});

inSandbox("files outside the workspace are as a job sees them", async (box, sh) => {
  assert.equal(await box.files.read("/etc/hostname"), await sh("cat /etc/hostname"));
  assert.ok((await box.files.list("/etc")).some((f) => f.path === "/etc/hosts" && f.type === "file"));
  assert.equal(await box.files.exists("/etc/shadow"), false);
  await assert.rejects(box.files.write("/usr/new", "x"), /Read-only/);
  assert.deepEqual(await box.files.list("/tmp"), []);
  assert.equal(await box.files.exists("/app"), false);
  await box.files.write("/app/main.sh", "echo ran >out");
  await sh("sh main.sh", { cwd: "/app" });
  assert.equal(await box.files.read("/app/out"), "ran\n");
});

inSandbox("a template is an image", async (box, sh) => {
  assert.equal((await box.getInfo()).templateId, "small");
  await box.files.write([{ path: "/opt/new/f", data: "root" }, { path: "own", data: "home" }]);
  assert.equal(await sh("cat /opt/given /opt/new/f ~/own; echo $FROM $PWD; echo job >/made"), "givenroothomeimage /home/user\n");
  assert.equal((await box.files.rename("/made", "/opt/moved")).size, 4);
  await box.files.remove("/opt/given");
  assert.deepEqual((await box.files.list("/opt")).map((f) => `${f.type} ${f.path}`), ["file /opt/moved", "dir /opt/new"]);
  assert.equal(await box.files.read("/opt/moved"), "job\n");
  await assert.rejects(box.files.read("/made"), e2b.FileNotFoundError);
  await box.files.write("/etc/profile", "PATH=/opt/tools; export READ=yes\n");
  assert.equal(await sh("sudo sh -c 'echo $READ $PATH $HOME'", { user: "root" }), "yes /bin:/opt/tools /root\n");
  const shell = await box.pty.create({ cols: 80, rows: 24, onData() {} });
  await box.pty.sendInput(shell.pid, Buffer.from("exit 5\n"));
  await assert.rejects(shell.wait(), { exitCode: 5 }, "an image without bash has a terminal");
}, { template: "small" });

inSandbox("watching", async (box, sh) => {
  const events = [];
  await box.files.makeDir("w");
  const watch = await box.files.watchDir("w", (e) => events.push(`${e.type} ${e.name} ${e.entry?.size}`), { recursive: true, includeEntry: true });
  await box.files.write("w/in/f", "abc");
  await eventually(() => events.includes("write in/f 3"));
  await sh("rm w/in/f");
  await eventually(() => events.includes("remove in/f undefined"));
  await watch.stop();
  await assert.rejects(box.files.watchDir("/etc"), /does not support watching/);
});

inSandbox("signed URLs", async (box) => {
  const form = new FormData();
  form.append("file", new Blob(["signed"]), "ignored");
  const uploaded = await fetch(await box.uploadUrl("s.txt"), { method: "POST", body: form });
  assert.deepEqual(await uploaded.json(), [{ name: "s.txt", type: "file", path: "/home/user/s.txt" }]);
  const url = await box.downloadUrl("s.txt", { useSignatureExpiration: 600 });
  assert.equal(await (await fetch(url)).text(), "signed");
  for (const bad of [
    fetch(url.replace("s.txt", "t.txt")), fetch(url, { method: "POST", body: "x" }), fetch(await box.downloadUrl("s.txt", { useSignatureExpiration: -10 })),
  ]) {
    assert.equal((await bad).status, 401);
  }
  await Promise.all(Array.from({ length: 600 }, (_, i) => fetch(`${api}/files?signature=${i}`).then((r) => r.text())));
  assert.equal(await (await fetch(url)).text(), "signed", "wrong signatures use up nothing");
});

// get asks the front for a host, as a resolver that knows *.localhost would.
function get(host, headers, path = "/") {
  return new Promise((resolve, reject) => {
    http.get(api + path, { headers: { host, ...headers } }, async (r) => resolve([r.statusCode, Buffer.concat(await r.toArray()).toString()])).on("error", reject);
  });
}

inSandbox("ports", async (box) => {
  await box.files.write("index.html", "served");
  assert.deepEqual(JSON.parse((await get(box.getHost(8000)))[1]), {
    code: 502, message: "The sandbox is running but port is not open", sandboxId: box.sandboxId, port: 8000,
  });
  await box.commands.run("python3 -m http.server 8000", { background: true });
  await eventually(async () => (await get(box.getHost(8000)))[0] === 200);
  assert.deepEqual(await get(box.getHost(8000)), [200, "served"]);
  assert.equal((await get(`8000-${box.sandboxId}.localhost`))[0], 403, "the id alone opens nothing");
  assert.equal((await get(box.getHost(49983)))[0], 401, "a port's address does not open the commands");
  assert.deepEqual(await get("any", { "E2b-Sandbox-Id": box.sandboxId, "E2b-Sandbox-Port": 8000, "X-API-Key": process.env.E2B_API_KEY }), [200, "served"]);

  const [open, shut] = await Promise.all([true, false].map((allowPublicTraffic) => Sandbox.create({ network: { allowPublicTraffic } })));
  assert.equal((await get(open.getHost(8000)))[0], 502, "another sandbox does not have the port");
  assert.equal((await get(shut.getHost(8000)))[0], 403);
  assert.equal((await get(shut.getHost(8000), { "E2b-Traffic-Access-Token": shut.trafficAccessToken }))[0], 502);
  assert.equal(await open.files.exists("index.html"), false);
  await Promise.all([open.kill(), shut.kill()]);
});

inSandbox("limits.disk bounds a port's bodies, and limits.background the processes", async (box, sh) => {
  await sh("truncate -s 65M sparse");
  await box.commands.run("python3 -m http.server 8000", { background: true });
  await eventually(async () => (await get(box.getHost(8000)))[0] === 200);
  assert.match((await get(box.getHost(8000), {}, "/sparse"))[1], /limits.disk/);
  assert.equal((await get(box.getHost(8000), { "Content-Length": 65 << 20 }))[0], 413);
  await box.commands.run("cat", { background: true, stdin: true });
  await box.commands.run("cat", { background: true, stdin: true });
  await assert.rejects(sh("cat", { stdin: true }), /limits.background/);
});

test("listing, time-outs and killing", async () => {
  const metadata = { "k &=": "v %20+" };
  const boxes = [await Sandbox.create({ metadata }), await Sandbox.create(), await Sandbox.create({ metadata, timeoutMs: 100_000 })];
  const pages = Sandbox.list({ query: { metadata, state: ["running"] }, limit: 1 });
  for (const box of [boxes[2], boxes[0]]) {
    assert.deepEqual((await pages.nextItems()).map((b) => [b.sandboxId, b.metadata]), [[box.sandboxId, metadata]]);
  }
  assert.equal(pages.hasNext, false);

  const box = boxes[2];
  const life = async () => box.getInfo().then((i) => Math.floor((i.endAt - i.startedAt) / 100_000));
  await box.connect({ timeoutMs: 1000 });
  assert.equal(await life(), 1, "connecting does not shorten a life");
  await box.connect();
  assert.equal(await life(), 3);
  assert.equal(await box.isRunning(), true);
  await box.setTimeout(1000);
  await eventually(async () => !(await box.isRunning()));
  await assert.rejects(box.getInfo(), e2b.SandboxNotFoundError);
  await assert.rejects(box.connect(), e2b.SandboxNotFoundError);
  await assert.rejects(box.commands.run("true"), e2b.SandboxNotFoundError);
  await assert.rejects(box.files.read("x"), e2b.TimeoutError);
  assert.deepEqual(await Promise.all(boxes.map((b) => b.kill())), [true, true, false]);
  assert.equal(await Sandbox.kill("no.such>sandbox"), false);
  assert.deepEqual(await Sandbox.list().nextItems(), []);
});

inSandbox("refusals", async (box, sh) => {
  await assert.rejects(box.pause(), /does not support POST .*pause/);
  await assert.rejects(box.getMetrics(), /does not support GET .*metrics/);
  await assert.rejects(Sandbox.create({ lifecycle: { onTimeout: "pause" } }), /does not support pausing/);
  await assert.rejects(Sandbox.create({ network: { allowOut: ["example.invalid"] } }), /does not support network.allowOut/);
  await assert.rejects(Sandbox.create("unlisted"), /unlisted/);
  await assert.rejects(Sandbox.create({ timeoutMs: 100 * 86_400_000 }), /at most/);
  await assert.rejects(Sandbox.create({ apiKey: "e2b_0000" }), e2b.AuthenticationError);
  await assert.rejects(sh("terraform destroy"), /rule/);
});
