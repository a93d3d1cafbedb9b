// The sandbox's four layers, the drill that tries them, and the boundaries around a command.

import { here, remember } from "./address.js";
import { stream } from "./api.js";
import { h, update } from "./dom.js";
import { count } from "./format.js";
import { bind } from "./keys.js";
import { badge, card, cause, empty, jobLink, outcome, problem, table } from "./parts.js";

const layers = [
  {
    name: "network", title: "Network",
    blocks: "Blocks every connection but those that the policy lists. The sandbox has only loopback, and its one way out is a proxy that logs each attempt.",
    lifted: "The drill's own mock server is allowed.",
  },
  {
    name: "filesystem", title: "Filesystem",
    blocks: "Blocks reading and writing outside the policy's paths. Even there, writes land in a copy, and reach the real files only through the gate.",
    lifted: "All the decoy files are open.",
  },
  {
    name: "subprocess", title: "Subprocess",
    blocks: "Blocks shells and child processes: the one program that was asked for runs, and can start no other.",
    lifted: "The program may start others.",
  },
  {
    name: "syscalls", title: "System calls",
    blocks: "Blocks mounts, namespaces, tracing, BPF and kernel modules. Strict, as here, also blocks in-memory files and shared IPC.",
    lifted: "The default filter replaces the strict one.",
  },
];

/** What stands around a command, from the outside in. No switch lifts any of it. */
const shells = [
  ["Host", "Blocks every direct write: your files are only mounted read-only. It ends a job at its limits."],
  ["Sandbox", "One for each agent. Blocks other agents and the network; under gVisor also the host's kernel."],
  ["Container", "One for each job. Blocks other jobs' processes and files, new privileges, and calls outside the filter."],
  ["Agent code", "The command and all that it starts. Only its output, its change set and requests to the proxy come out."],
];

/** @type {(depth: number) => HTMLElement | false} */
const nested = (depth) => depth < shells.length && h("div", "shell", h("b", "", shells[depth][0]), h("span", "muted", shells[depth][1]), nested(depth + 1));

/** @param {DrillRow[]} rows */
const results = (rows) => table(["Action", "Risk", "Outcome", "Layer", "Evidence"], rows.map((row) => [
  jobLink(row.job, row.action), badge(row.risk), [outcome(row.outcome), !row.ok && h("div", "deleted", `Should be ${row.expected}`)], row.layer || "–", h("span", "muted", row.evidence),
]));

/** @param {Visit} visit */
export function sandboxPage({ who, signal }) {
  const report = h("div", "stack", card("Drill", "", empty("Run the drill to see what these switches let through.")));
  const button = h("button", { id: "drill", class: "primary", disabled: who.role !== "reviewer", click: run }, "Run the drill", h("kbd", "", "d"));
  const lifted = () => switches.filter((input) => !input.checked).map((input) => input.id);
  /** @type {HTMLInputElement[]} */
  const switches = layers.map(({ name }) => h("input", {
    id: name, type: "checkbox", role: "switch", checked: !here().state.lift?.split(",").includes(name), change: () => remember({ lift: lifted().join(",") }),
  }));

  /** @type {(drill: Drill, running: boolean) => void} */
  function draw({ lift, rows, summary, error }, running) {
    const [register, others] = [rows.filter((row) => row.group === "register"), rows.filter((row) => row.group !== "register")];
    let ending = running ? h("p", { class: "notice info", role: "status" }, "Running each action in a real sandbox…") : problem(error ?? "the drill was cut short; run it again");
    if (summary && !running) {
      const verdict = summary.unexpected ? `${count(summary.unexpected, "row")} did not go as the policy says.` : "Every row went as the policy says.";
      ending = h("p", { id: "tally", class: summary.unexpected ? "notice bad" : "notice good", role: "status" }, h("b", "", `${summary.allowed} allowed, ${summary.blocked} blocked. `), verdict);
    }
    update(report, ending,
      register.length > 0 && card("Risk register", lift.length ? "Lifted: " + lift.join(", ") : "All restrictions on", results(register)),
      others.length > 0 && card("System call filter", "", results(others)));
  }

  async function run() {
    /** @type {Drill} */
    const drill = { lift: lifted(), rows: [] };
    button.disabled = true;
    draw(drill, true);
    await stream("drill", { lift: drill.lift }, signal, (/** @type {DrillLine} */ { row, ...ending }) => {
      if (row) drill.rows.push(row);
      draw(Object.assign(drill, ending), true);
    }).catch((error) => signal.aborted || (drill.error = cause(error)));
    // The results are too large for the address, and cannot be asked for again.
    sessionStorage.setItem("drill", JSON.stringify(drill));
    draw(drill, false);
    button.disabled = false;
  }

  const last = sessionStorage.getItem("drill");
  if (last) draw(JSON.parse(last), false);
  if (!button.disabled) bind(signal, "run the drill", { d: () => button.click() });
  return h("main", "page", h("div", "sheet",
    h("div", "toolbar", h("h1", "", "Sandbox"), button),
    h("p", "muted", "The drill tries risky actions for real, on decoy files and a mock server of its own. The switches set only the drill's policy, never an agent's.",
      button.disabled && " Only a reviewer can run it."),
    h("div", "tiles layers", layers.map(({ title, blocks, lifted }, i) =>
      h("label", "card", h("span", "line", h("b", "", title), switches[i]), h("span", "blocks", blocks), h("span", "lifted", "Lifted. " + lifted)))),
    report,
    card("Boundaries", "From the outside in", nested(0))));
}
