// The overview: the past from the audit, and the present from the workers and the open jobs.

import { address } from "./address.js";
import { get } from "./api.js";
import { bars, columns } from "./charts.js";
import { h, update } from "./dom.js";
import { ago, amount, count, duration, number, words } from "./format.js";
import { badge, card, choice, empty, jobLink, problem, state, table } from "./parts.js";
import { watch } from "./watch.js";

const spans = ["1h", "24h", "7d", "30d"];

/** @type {(label: string, figure: string, note: string) => HTMLElement} */
const tile = (label, figure, note) => h("div", "card tile", h("span", "muted", label), h("b", "", figure), h("span", "muted", note));

/** @param {Charts} charts */
function past(charts) {
  const { total: [total], findings, agents } = charts;
  const each = "per " + duration(charts.step * 1000);
  const priced = total.spent > 0;
  return [
    h("div", { id: "totals", class: "tiles" },
      tile("Jobs", number(total.jobs), `${number(total.gvisor)} in gVisor`),
      tile("High or critical", number(total.high + total.critical), `${number(total.critical)} critical`),
      tile("Added latency", duration(total.p50), `median; p95 ${duration(total.p95)}`),
      tile("Spend", amount(total.spent), `${duration(total.cpu * 1000)} of CPU`)),
    h("div", "pair",
      card("Volume", "jobs " + each, columns(charts, [
        { measure: "namespace", label: "namespace", tone: "soft" }, { measure: "gvisor", label: "gVisor", tone: "info" }, { measure: "not_run", label: "not run", tone: "plain" },
      ], number)),
      card("Tiers", "jobs " + each, columns(charts, [
        { measure: "low", label: "low", tone: "plain" }, { measure: "medium", label: "medium", tone: "info" },
        { measure: "high", label: "high", tone: "warn" }, { measure: "critical", label: "critical", tone: "bad" },
      ], number)),
      card("Latency", "all stages, less the command", columns(charts, [{ measure: "p50", label: "median", tone: "info" }, { measure: "p95", label: "p95", tone: "soft" }], duration, "nested")),
      priced
        ? card("Spend", each, columns(charts, [{ measure: "spent", label: "spend", tone: "info" }], amount))
        : card("Spend", "none was charged, so this is CPU time", columns(charts, [{ measure: "cpu", label: "CPU time", tone: "info" }], (s) => duration(s * 1000))),
      card("Findings", "by check, worst first", findings.length
        ? bars(findings.map((f) => ({ label: words(f.check), mark: f.worst, value: f.found, text: number(f.found) + (f.stopped === f.found ? " blocked" : f.stopped ? ` (${number(f.stopped)} blocked)` : "") })))
        : empty("No findings in this span.")),
      card("Agents", priced ? "by spend" : "by jobs", agents.length
        ? bars(agents.map((a) => ({ label: a.agent, value: priced ? a.spent : a.jobs, text: (priced ? amount(a.spent) + ", " : "") + count(a.jobs, "job") })))
        : empty("No jobs in this span."))),
  ];
}

/** @param {Fleet} fleet */
const present = ({ workers, queues }) => [
  card("Workers", "now", workers.length
    ? table(["Worker", "Pool", "Lanes", "Running", "Sandboxes"], workers.map((w) => [
      [h("code", "", w.id), w.draining && badge("draining")], w.pool, [w.lanes.join(", "), w.problem && h("div", "muted", w.problem)], `${w.running} of ${w.capacity}`, w.sandboxes,
    ]))
    : problem("no worker is running, so jobs will wait")),
  card("Queues", "now", table(["Pool", "Lane", "Queued", "Oldest", "Running", "Held"],
    queues.map((q) => [q.pool || "any", q.lane, number(q.queued), q.queued ? duration(q.oldest_ms) : "–", number(q.running), number(q.held)]))),
];

/** @param {JobRow[]} rows */
const latest = (rows) => rows.length > 0 && card("Latest jobs", h("a", { href: address("jobs") }, "All jobs"), table(["Command", "Agent", "Tier", "State", "Sent"],
  rows.map((row) => [h("code", "brief", jobLink(row.id, row.command || row.id)), row.agent, badge(row.tier), badge(state(row)), ago(row.time)]), rows.map((row) => row.id)));

/** @param {Visit} visit */
export function overviewPage({ argument, signal }) {
  const span = spans.includes(argument) ? argument : "24h";
  const [charts, fleet, jobs] = [h("div", "stack"), h("div", "pair"), h("div")];
  const local = { zone: Intl.DateTimeFormat().resolvedOptions().timeZone, offset: String(-60 * new Date().getTimezoneOffset()) };
  const audit = watch(15e3, signal, async (turn) => {
    update(charts, past(await get("charts/" + span, local, turn)));
    update(jobs, latest(await get("history/jobs", {}, turn)));
  });
  const now = watch(2000, signal, async (turn) => update(fleet, present(await get("fleet", {}, turn))));
  return h("main", "page", h("div", "sheet",
    h("div", "toolbar", h("h1", "", "Overview"), choice(spans, span, (chosen) => (location.hash = address("overview", chosen)))),
    audit.notice, charts, now.notice, fleet, jobs));
}
