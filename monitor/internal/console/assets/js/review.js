// What a reviewer reads before deciding: action, reason, impact, findings and files.

import { block, h } from "./dom.js";
import { files } from "./files.js";
import { caution, clip, count, duration, effect, words } from "./format.js";
import { badge, card, facts, jobLink, state, table } from "./parts.js";
import { sentWith } from "./request.js";

/** The impact comes first and the agent's words are bounded, so that they cannot push it out of view. @param {Job[]} jobs */
export function summary(jobs) {
  const [job] = jobs;
  const many = jobs.length > 1;
  const held = job.status === "awaiting_approval";
  const expiry = held && job.approval?.expires_at;
  const reason = job.reason ? h("div", "prose", block(job.reason)) : h("span", "muted", "None given");
  return h("section", "summary",
    h("div", "line", badge(job.tier), badge(state(job)), h("b", "", job.agent),
      h("span", "muted", many ? `a batch of ${count(jobs.length, "job")}` : jobLink(job.id))),
    h("h1", "", held ? effect(jobs) + (many ? ", in all" : "") : clip(job.message, 600)),
    held && caution(jobs) && h("p", "notice bad", caution(jobs)),
    facts({
      Action: !many && h("pre", { class: "command", tabindex: 0 }, block(job.command)),
      Actions: many && h("ol", "commands", jobs.map((j) => h("li", "", h("code", "", jobLink(j.id, clip(j.command, 400))), h("span", "muted", clip(j.reason, 200))))),
      Reason: !many && reason,
      Workspace: job.workspace && h("code", "", job.workspace),
      Session: job.session,
      "Applies after": job.blocked_by && jobLink(job.blocked_by),
      "Approved by": !many && job.approval?.approvers.join(", "),
      Comment: !many && job.approval?.comment && h("div", "prose", block(job.approval.comment)),
      Expires: expiry && "in " + duration(Math.max(Date.parse(expiry) - Date.now(), 0)),
    }));
}

/** @param {Job[]} jobs */
export function findings(jobs) {
  const ranks = ["critical", "high", "medium", "low"];
  const all = jobs.flatMap((job) => job.findings).sort((a, b) => ranks.indexOf(a.severity) - ranks.indexOf(b.severity));
  return all.length > 0 && card("Findings", "", h("ul", "findings", all.map((f) =>
    h("li", "", badge(f.severity), h("span", "", f.detail), h("span", "muted", `${words(f.check)} · ${f.blocked ? "blocked by " : ""}${f.layer}`)))));
}

/** @param {Job[]} jobs */
export function requests(jobs) {
  /** @type {(list: NetworkRequest[] | undefined, note: string) => import("./dom.js").Child[][]} */
  const rows = (list = [], note) => list.map((r) => [r.method, h("code", "", `${r.host}:${r.port}`), h("code", "", r.path), h("span", "muted", note)]);
  const all = jobs.flatMap(({ approval }) => [...rows(approval?.requests, "asked for"), ...rows(approval?.opened, "approved earlier")]);
  return all.length > 0 && card("Network", "Approval runs the job again with just these open", table(["Method", "Host", "Path", "State"], all));
}

/** @type {(jobs: Job[], signal: AbortSignal) => import("./dom.js").Child[]} */
export const review = (jobs, signal) => [summary(jobs), findings(jobs), requests(jobs), jobs.length === 1 && sentWith(jobs[0], signal), files(jobs, signal)];
