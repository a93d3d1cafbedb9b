// What a reviewer reads before deciding: action, reason, impact, findings and files.

import { block, h } from "./dom.js";
import { files } from "./files.js";
import { asksNow, caution, clip, count, duration, effect, rank, when, words, worstFirst } from "./format.js";
import { badge, card, facts, jobLink, sessionLink, state, table } from "./parts.js";
import { sentWith } from "./request.js";

/** The jobs of a batch, or just one. @param {Job[]} jobs */
export const commands = (jobs) =>
  h("ol", "commands", jobs.map((j) => h("li", "", h("code", "", jobLink(j.id, clip(j.command, 400))), h("span", "muted", clip(j.reason, 200)))));

/** @type {Record<string, string>} */
const decided = { approve: "Approved by", reject: "Rejected by", cancel: "Canceled by", undo: "Undo asked by", expire: "Expired by", auto: "Passed by" };

/** @param {Decision} d */
const decision = (d) =>
  h("div", "decision", `${decided[d.decision] ?? d.decision} `, h("b", "", d.reviewer), h("span", "muted", " " + when(d.time)), d.comment && h("div", "prose", block(d.comment)));

/** The impact comes first and the agent's words are bounded, so that they cannot push it out of view. @param {Subject} subject */
export function summary(subject) {
  const { jobs, impact, decisions } = subject;
  const [job] = jobs;
  const many = jobs.length > 1;
  const held = job.status === "awaiting_approval";
  const expiry = held && job.approval?.expires_at;
  const reason = job.reason ? h("div", "prose", block(job.reason)) : h("span", "muted", "None given");
  const failure = (held || many) && jobs.find((j) => j.error)?.error?.message;
  const running = job.status === "running" && !job.timings?.sandbox_ms && subject.started_at;
  const told = running ? "Running for " + duration(Math.max(Date.parse(subject.now) - Date.parse(running), 0)) : clip(job.message, 600);
  return h("section", "summary",
    h("div", "line", badge(jobs.map((j) => j.tier).reduce((a, b) => (rank(b) > rank(a) ? b : a))), badge(state(job)), h("b", "", job.agent),
      h("span", "muted", many ? `a batch of ${count(jobs.length, "job")}` : jobLink(job.id))),
    h("h1", "", held || many ? effect(job, impact) + (many ? ", in all" : "") : told),
    failure && h("p", "notice warn", "At the last try, " + clip(failure, 600)),
    held && caution(subject) && h("p", "notice bad", caution(subject)),
    facts({
      Action: !many && h("pre", { class: "command", tabindex: 0 }, block(job.command)),
      Actions: many && commands(jobs),
      Reason: !many && reason,
      Workspace: job.workspace && h("code", "", job.workspace),
      Session: sessionLink(job),
      "Applies after": held && job.blocked_by && jobLink(job.blocked_by),
      Decisions: decisions.map(decision),
      Expires: expiry && "in " + duration(Math.max(Date.parse(expiry) - Date.parse(subject.now), 0)),
    }));
}

/** @param {Job[]} jobs */
export function findings(jobs) {
  const all = worstFirst(jobs.flatMap((job) => job.findings));
  return all.length > 0 && card("Findings", "", h("ul", "findings", all.map((f) =>
    h("li", "", badge(f.severity), h("span", "", f.detail), h("span", "muted", `${words(f.check)} · ${f.blocked ? "blocked by " : ""}${f.layer}`)))));
}

/** @param {Job[]} jobs */
export function requests(jobs) {
  /** @type {(list: NetworkRequest[] | undefined, note: string) => import("./dom.js").Child[][]} */
  const rows = (list = [], note) => list.map((r) => [r.method, h("code", "", `${r.host}:${r.port}`), h("code", "", r.path), h("span", "muted", note)]);
  const all = jobs.flatMap(({ approval }) => [...rows(approval?.requests, "asked for"), ...rows(approval?.opened, "approved earlier")]);
  return all.length > 0 && card("Network", asksNow(jobs[0]) ? "The job is waiting for the answer" : "Approval runs the job again with just these open", table(["Method", "Host", "Path", "State"], all));
}

/** @type {(subject: Subject, signal: AbortSignal) => import("./dom.js").Child[]} */
export function review(subject, signal) {
  const { jobs, archived } = subject;
  return [summary(subject), findings(jobs), requests(jobs), ...(jobs.length > 1 || archived ? [] : sentWith(jobs[0], signal)), files(subject, signal)];
}
