// A job's own page: its five stages, its output, its files and its activity.

import { activityLine } from "./activity.js";
import { poll, verb } from "./api.js";
import { actions } from "./decide.js";
import { fill, h } from "./dom.js";
import { files } from "./files.js";
import { amount, bytes, clock, count, duration } from "./format.js";
import { card, choice, empty, facts, problem } from "./parts.js";
import { sentWith } from "./request.js";
import { findings, requests, summary } from "./review.js";
import { output } from "./text.js";

const listed = 1000;

/** @param {Job} job */
function stages({ timings: t, verdict, lane, tier, findings, submitted_at, status }) {
  /** @type {[name: string, ms: number | undefined, note: string][]} */
  const all = [
    ["Intake", t?.intake_ms, "Received at " + clock(submitted_at)],
    ["Classify", t?.classify_ms, verdict ? `${verdict.label}, score ${verdict.score.toFixed(2)}` : ""],
    ["Queue", t?.queue_ms, `For the ${lane} lane`],
    ["Sandbox", t?.sandbox_ms, `${t?.cold ? "Cold" : "Warm"}; the command took ${duration(t?.command_ms ?? 0)}`],
    ["Monitor", t?.monitor_ms, `Tier ${tier}, ${count(findings.length, "finding")}`],
  ];
  const total = all.reduce((sum, [, ms]) => sum + (ms ?? 0), 0);
  let before = 0;
  return card("Stages", duration(total) + " in all", h("ol", "stages", all.map(([name, ms = 0, note]) => {
    const bar = h("i");
    bar.style.marginLeft = `${(before / total) * 99}%`;
    bar.style.width = `${(ms / total) * 99}%`;
    before += ms;
    return h("li", "", h("b", "", name), h("span", "muted", ms ? note : status === "queued" || status === "running" ? "Not yet" : "Not reached"),
      h("span", "track", ms > 0 && bar), h("span", "figure", ms > 0 && duration(ms)));
  })));
}

/** @param {Job} job */
const particulars = ({ verdict, lane, lane_reason, exit_code, usage, approval, unenforced }) => card("Details", "", facts({
  Verdict: verdict && [`${verdict.label}, predicted tier ${verdict.tier}`, ...verdict.reasons.map((reason) => h("div", "muted", reason))],
  Model: verdict?.model && h("code", "", verdict.model),
  Lane: lane && [lane, h("div", "muted", lane_reason)],
  "Exit code": exit_code !== undefined && String(exit_code),
  Used: usage && `${duration(usage.cpu_seconds * 1000)} of CPU, ${bytes(usage.peak_memory_bytes)} of memory, ${bytes(usage.egress_bytes)} of egress`,
  Spend: usage && amount(usage.spend),
  Digest: approval?.digest && h("code", "", approval.digest),
  "Not enforced": unenforced.length > 0 && unenforced.map((limit) => h("div", "", limit)),
}));

/** @type {(job: Job, signal: AbortSignal) => [HTMLElement, () => void]} the card, and what brings it up to date */
function outputCard(job, signal) {
  const first = job.stderr_bytes && !job.stdout_bytes ? "stderr" : "stdout";
  let text = output(job.id, first, signal);
  const body = h("div", "", text.element);
  /** @param {string} stream */
  function show(stream) {
    text = output(job.id, stream, signal);
    fill(body, text.element);
  }
  const sizes = job.exit_code !== undefined && `${bytes(job.stdout_bytes)} out, ${bytes(job.stderr_bytes)} errors`;
  return [card("Output", [sizes, choice(["stdout", "stderr"], first, show)], body), () => text.follow()];
}

/** @type {(job: Job, signal: AbortSignal) => [HTMLElement, () => void]} */
function activityCard({ id, usage }, signal) {
  const body = h("div");
  const show = () => verb("activity", { id }, signal).then((/** @type {{activity: Activity[]}} */ { activity }) => {
    const shown = activity.filter((action, i) => i < listed || action.blocked);
    fill(body, h("ul", "activity", shown.map((action) => activityLine(action, false))), !activity.length && empty("Nothing was recorded."),
      shown.length < activity.length && empty(`${count(activity.length - shown.length, "more allowed action")}: see 'airlock show --activity ${id}'.`));
  }, (error) => fill(body, problem(error)));
  show();
  return [card("Activity", usage?.activity_dropped ? `${count(usage.activity_dropped, "action")} lost under load` : "", body), show];
}

/** @param {Visit} visit */
export function jobPage({ who, argument: id, signal }) {
  const trouble = h("div");
  const pane = h("div", "pane");
  let drawn = "";
  let drawing = new AbortController();
  let whileRunning = () => {};

  async function refresh() {
    /** @type {Job} */
    const job = await verb("show", { id }, signal);
    const picture = JSON.stringify([job.status, job.change_status, job.message, job.approval?.digest, job.approval?.approvers]);
    fill(trouble);
    // An open question stays about what was shown when it was asked.
    if (picture === drawn || document.querySelector("dialog[open]")) return job.status === "running" && whileRunning();
    drawn = picture;
    drawing.abort();
    drawing = new AbortController();
    const mine = AbortSignal.any([signal, drawing.signal]);
    const [[printed, readOutput], [did, readActivity]] = [outputCard(job, mine), activityCard(job, mine)];
    whileRunning = () => [readOutput, readActivity].forEach((read) => read());
    fill(pane,
      h("div", "sheet", summary([job]), findings([job]), requests([job]), sentWith(job, mine), h("div", "pair", stages(job), particulars(job)), printed, files([job], mine), did),
      actions([job], who, mine, () => refresh().catch(failed)));
  }

  /** @param {unknown} error */
  const failed = (error) => fill(trouble, problem(error));
  poll(2000, signal, refresh, failed);
  return h("main", "detail", trouble, pane);
}
