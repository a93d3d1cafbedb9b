// A job's own page: its five stages, its output, its files and its activity.

import { activityLine } from "./activity.js";
import { verb } from "./api.js";
import { actions } from "./decide.js";
import { block, fill, h, update } from "./dom.js";
import { files } from "./files.js";
import { amount, bytes, count, duration, when } from "./format.js";
import { card, empty, facts, policyLink, setting, settingOf } from "./parts.js";
import { sentWith } from "./request.js";
import { findings, requests, summary } from "./review.js";
import { fingerprint, readSubject } from "./subject.js";
import { output } from "./text.js";
import { watch } from "./watch.js";

const listed = 1000;

/** @param {Job} job */
const active = (job) => job.status === "queued" || job.status === "running";

/** @param {Subject} subject */
function stages({ jobs: [job], queued_at, started_at, now }) {
  const { timings: t, verdict, lane, tier, findings, submitted_at, status } = job;
  /** @param {string | undefined} time */
  const since = (time) => Math.max(Date.parse(now) - Date.parse(time ?? now), 1);
  /** @type {[name: string, ms: number | undefined, note: string][]} */
  const all = [
    ["Intake", t?.intake_ms, "Received at " + when(submitted_at)],
    ["Classify", t?.classify_ms, verdict ? `${verdict.label}, score ${verdict.score.toFixed(2)}` : ""],
    status === "queued" ? ["Queue", since(queued_at), `Waiting now, for the ${lane} lane`] : ["Queue", t?.queue_ms, `For the ${lane} lane`],
    status === "running" && !t?.sandbox_ms
      ? ["Sandbox", since(started_at), "Running now"]
      : ["Sandbox", t?.sandbox_ms, `${t?.cold ? "Cold" : "Warm"}; the command took ${duration(t?.command_ms ?? 0)}`],
    ["Monitor", t?.monitor_ms, `Tier ${tier}, ${count(findings.length, "finding")}`],
  ];
  const total = all.reduce((sum, [, ms]) => sum + (ms ?? 0), 0);
  let before = 0;
  return card("Stages", duration(total) + (active(job) ? " so far" : " in all"), h("ol", "stages", all.map(([name, ms = 0, note]) => {
    const bar = h("i");
    bar.style.marginLeft = `${(before / total) * 99}%`;
    bar.style.width = `${(ms / total) * 99}%`;
    before += ms;
    return h("li", "", h("b", "", name), h("span", "muted", ms ? note : active(job) ? "Not yet" : "Not reached"),
      h("span", "track", ms > 0 && bar), h("span", "figure", ms > 0 && duration(ms)));
  })));
}

/** @param {Subject} subject */
const particulars = ({ jobs: [{ agent, verdict, lane, lane_reason, exit_code, usage, approval, unenforced, differences = [] }], policy_version }) => card("Details", "", facts({
  Policy: policy_version && policyLink(agent, policy_version),
  Verdict: verdict && [`${verdict.label}, predicted tier ${verdict.tier}`, ...verdict.reasons.map((reason) => h("div", "muted", reason))],
  Model: verdict?.model && h("code", "", verdict.model),
  Lane: lane && [lane, h("div", "muted", lane_reason)],
  "Exit code": exit_code !== undefined && String(exit_code),
  Used: usage && `${duration(usage.cpu_seconds * 1000)} of CPU, ${bytes(usage.peak_memory_bytes)} of memory, ${bytes(usage.egress_bytes)} of egress`,
  Spend: usage && amount(usage.spend),
  Digest: approval?.digest && h("code", "", approval.digest),
  Differences: differences.map((difference) => h("div", "", difference)),
  "Not enforced": unenforced.length > 0 && unenforced.map((limit) => h("div", "", limit)),
}));

/** The output of one attempt. @type {(subject: Subject, signal: AbortSignal) => {element: HTMLElement, follow: (job: Job) => void}} */
function outputCard({ jobs: [job], archived }, signal) {
  const streams = job.stderr_bytes && !job.stdout_bytes ? ["stderr", "stdout"] : ["stdout", "stderr"];
  const [sizes, body] = [h("span"), h("div")];
  /** @type {ReturnType<typeof output> | undefined} */
  let text;
  function show() {
    const stream = settingOf("stream", streams);
    if (!archived) return fill(body, (text = output(job.id, stream, active(job), signal)).element);
    const kept = stream === "stdout" ? archived.stdout : archived.stderr;
    fill(body, kept ? h("div", "text", h("div", "lines", h("div", "plain", block(kept)))) : empty("The audit holds no output of this job."));
  }
  show();
  return {
    element: card("Output", [sizes, setting("stream", streams, show)], body),
    follow(now) {
      job = now;
      update(sizes, job.exit_code !== undefined && `${bytes(job.stdout_bytes)} out, ${bytes(job.stderr_bytes)} errors`);
      text?.follow();
    },
  };
}

/** @type {(subject: Subject, activity: Activity[]) => HTMLElement} */
function activityCard({ jobs: [{ id, usage }], attempt, started_at = "" }, activity) {
  const shown = activity.filter((action, i) => i < listed || action.blocked);
  const lines = shown.map((action) => activityLine(action, false));
  const first = shown.findIndex((action) => Date.parse(action.time ?? "") >= Date.parse(started_at));
  if (attempt > 1 && first >= 0) lines.splice(first, 0, h("li", "attempt", `Attempt ${attempt} starts here`));
  return card("Activity", usage?.activity_dropped ? `${count(usage.activity_dropped, "action")} lost under load` : "",
    h("ul", "activity", lines), !activity.length && empty("Nothing was recorded."),
    shown.length < activity.length && empty(`${count(activity.length - shown.length, "more allowed action")}: see 'airlock show --activity ${id}'.`));
}

/** @param {Subject} subject */
function remark({ archived, attempt, crashes }) {
  if (archived) return "The event log no longer has this job. This is what the audit keeps of it.";
  return attempt > 1 && `This is attempt ${attempt}${crashes ? ": an earlier one was lost with its worker" : ""}. The output is only this attempt's.`;
}

/**
 * A place on the page that is drawn anew only when its key changes, since it reads more and keeps state.
 * @param {AbortSignal} signal
 */
function slot(signal) {
  const element = h("div", "slot");
  let [drawn, drawing] = ["", new AbortController()];
  /** @type {(key: string, content: (signal: AbortSignal) => import("./dom.js").Child | import("./dom.js").Child[]) => void} */
  function draw(key, content) {
    if (key === drawn) return;
    drawing.abort();
    [drawn, drawing] = [key, new AbortController()];
    fill(element, content(AbortSignal.any([signal, drawing.signal])));
  }
  return { element, draw };
}

/** @param {Visit} visit */
export function jobPage({ who, argument: id, signal }) {
  const [head, timing, did] = [h("div", "slot"), h("div", "slot"), h("div", "slot")];
  const [sent, printed, changed, buttons] = [slot(signal), slot(signal), slot(signal), slot(signal)];
  /** @type {ReturnType<typeof outputCard>} */
  let text;
  /** The state of the job for which all was read. */
  let complete = "";

  const refresh = watch(1500, signal, async (turn) => {
    if (complete === "archived") return;
    const subject = await readSubject(id, false, turn);
    const { jobs, archived, attempt } = subject, [job] = jobs;
    // An open question stays about what was shown when it was asked.
    if (document.querySelector("dialog")) return;
    const picture = archived ? "archived" : fingerprint(job) + job.message;
    update(head, remark(subject) && h("p", "notice info", remark(subject)), summary(subject), findings(jobs), requests(jobs));
    update(timing, h("div", "pair", stages(subject), particulars(subject)));
    sent.draw("once", (mine) => !archived && sentWith(job, mine));
    printed.draw(`${attempt} ${Boolean(archived)}`, (mine) => (text = outputCard(subject, mine)).element);
    changed.draw(JSON.stringify([attempt, job.impact, Boolean(archived)]), (mine) => files(subject, mine));
    buttons.draw(picture, (mine) => actions(subject, who, mine, () => refresh.again()));
    if (picture === complete && !active(job)) return;
    text.follow(job);
    update(did, activityCard(subject, (archived ?? (await verb("activity", { id }, turn))).activity));
    complete = picture;
  });
  return h("main", "detail", refresh.notice, h("div", "pane", h("div", "sheet", head, sent.element, timing, printed.element, changed.element, did), buttons.element));
}
