// The buttons that decide, what each says first, and what came of it.

import { verb } from "./api.js";
import { ask, tick } from "./dialog.js";
import { h } from "./dom.js";
import { asksNow, caution, clip, count, effect, undoWords } from "./format.js";
import { bind } from "./keys.js";
import { badge, jobLink, state, toast } from "./parts.js";
import { commands } from "./review.js";

/** @typedef {{verb: string, key: string, label: string, tone: string, headline: string, note: string}} Action */

/** Whether this person has approved once, and their policy lets them give the second approval too. @type {(job: Job, who: Person) => boolean} */
const confirms = ({ approval }, who) => approval?.gate === "confirm" && approval.approvers.includes(who.name);

/** Only what is worth offering: the monitor decides what is allowed. @type {(subject: Subject, who: Person) => Action[]} */
function offered({ jobs, impact, archived }, who) {
  const [job] = jobs;
  const all = jobs.length > 1 ? ` ${jobs.length} jobs` : "";
  if (who.role !== "reviewer" || archived) return [];
  if (job.change_status === "applied") return [{ verb: "undo", key: "u", label: "Undo" + all, tone: "", headline: undoWords(impact), note: "If they have changed since, nothing is undone." }];
  if (job.status === "queued" || job.status === "running") {
    return [{ verb: "cancel", key: "c", label: "Cancel the job", tone: "danger", headline: "Ends the job", note: "What it has changed and not yet applied is discarded." }];
  }
  if (job.status !== "awaiting_approval" || !job.approval) return [];
  const { approvers, required, kind, gate } = job.approval;
  const reject = {
    verb: "reject", key: "r", label: "Reject" + all, tone: "danger", headline: kind === "network" ? "Nothing is sent" : "The files stay as they are",
    note: "The agent is told." + (job.session ? " The session's later held jobs are discarded too." : ""),
  };
  if (job.change_status === "approved" || (approvers.includes(who.name) && !confirms(job, who))) return [reject];
  let note = kind === "network" ? "The job runs again with these requests open. That cannot be undone." : "The changes are applied to the real files.";
  if (asksNow(job)) note = "The job is waiting to send this, and goes on at once. That cannot be undone.";
  if (job.blocked_by) note = "Nothing is applied yet: this applies after an earlier job of its session, which still waits, and is discarded if that one is.";
  if (approvers.length + 1 < required) note = gate === "confirm" ? "Nothing happens until you confirm it, in a second step." : "Nothing happens until a second person approves too.";
  return [reject, { verb: "approve", key: "a", label: (confirms(job, who) ? "Confirm" : "Approve") + all, tone: "primary", headline: effect(job, impact), note }];
}

/** @type {(subject: Subject, who: Person) => import("./dom.js").Child | import("./dom.js").Child[]} */
function standing({ jobs, archived }, who) {
  const [job] = jobs;
  if (archived) return "";
  if (who.role !== "reviewer") return "An auditor can only read.";
  if (job.status !== "awaiting_approval" || !job.approval) return "";
  const { approvers, required, digest, gate } = job.approval;
  if (job.change_status === "approved") return "Approved. It waits for an earlier job.";
  if (gate === "confirm") return confirms(job, who) ? "You have approved. It waits for you to confirm." : "This takes two steps: approve, then confirm.";
  if (approvers.includes(who.name)) return "You have approved. It waits for a second person.";
  if (required > 1) return approvers.length ? `${approvers.join(", ")} has approved. You would be the second.` : "Two people must approve.";
  if (job.blocked_by) return ["Applies after ", jobLink(job.blocked_by, "an earlier job"), ", which still waits."];
  return jobs.length > 1 ? "They are applied whole or not at all." : "Digest " + clip(digest, 19);
}

/** Sends a verb for the jobs, with the digests that were shown, and returns each as it then stands. @type {(name: string, jobs: Job[], options: object) => Promise<Job[]>} */
async function send(name, jobs, options) {
  const more = { ...options, wait: "30s" };
  if (name === "approve" || name === "undo") {
    const digests = name === "approve" ? jobs.map((j) => j.approval?.digest) : [];
    if (jobs.length === 1) return [await verb(name, { id: jobs[0].id, digest: digests[0], ...more })];
    /** @type {Job[]} */
    const outcomes = (await verb(name, { ids: jobs.map((j) => j.id), digests, ...more })).jobs;
    for (const { id } of jobs.slice(outcomes.length)) outcomes.push(await verb("show", { id })); // the answer holds only a page
    return outcomes;
  }
  /** @type {Job[]} */
  const outcomes = [];
  // Rejecting a job of a chain ends those after it, so that goes from the newest back.
  for (const { id, approval } of jobs.toReversed()) {
    outcomes.unshift(await verb(name, { id, digest: approval?.digest, ...more }).catch((error) => {
      if (error.code === "wrong_state") return verb("show", { id }); // it has ended already: by an earlier try, or otherwise
      throw error;
    }));
  }
  return outcomes;
}

/** @type {Record<string, (job: Job) => boolean>} */
const failed = {
  approve: (job) => Boolean(job.error), undo: (job) => Boolean(job.error),
  reject: (job) => job.status !== "rejected", cancel: (job) => job.status !== "canceled" && job.status !== "running",
};

/** @type {(name: string, outcomes: Job[]) => string} */
function success(name, outcomes) {
  if (outcomes.length === 1) return clip(outcomes[0].message, 300);
  const jobs = count(outcomes.length, "job");
  /** @param {string} status */
  const all = (status) => outcomes.every((job) => job.change_status === status);
  if (name === "reject") return jobs + " rejected.";
  if (name === "undo") return jobs + (all("undone") ? " undone." : " are being undone.");
  return jobs + (all("applied") ? " approved and applied." : ` approved, and not applied yet${outcomes[0].blocked_by ? ": they wait for an earlier job" : ""}.`);
}

/** The job that is to blame gives the cause, so the rest of its batch need not repeat it. @type {(job: Job, outcomes: Job[]) => string} */
function fate(job, outcomes) {
  if (job.error?.code !== "batch_failed" || outcomes.every((other) => other.error?.code === "batch_failed")) return clip(job.message, 600);
  return job.change_status === "applied" ? "Still applied, since a batch is undone whole or not at all." : "Not applied, since a batch goes whole or not at all. It still waits.";
}

/** @type {(action: Action, outcomes: Job[]) => HTMLElement[]} */
const report = (action, outcomes) => [
  h("h2", "", `${action.label}: that did not work`),
  h("ul", "outcomes", outcomes.map((job) => h("li", "", h("div", "line", badge(state(job)), h("code", "", jobLink(job.id, clip(job.command, 200)))), fate(job, outcomes)))),
];

/** @type {(action: Action, subject: Subject, who: Person, signal: AbortSignal, done: (succeeded: boolean) => void) => void} */
function decide(action, subject, who, signal, done) {
  const { jobs } = subject, [job] = jobs, name = action.verb;
  const comment = h("input", { id: "comment", maxlength: 1000, autocomplete: "off" });
  const [force, forceLabel] = tick("force", "Undo over later changes too. They are set aside, and 'airlock undo --displaced' brings them back.");
  const second = name === "approve" && confirms(job, who);
  const effects = name === "approve" && jobs.length === 1 ? (job.approval?.effects ?? []) : [];
  const remember = h("select", { id: "remember" },
    h("option", { value: "" }, "No, ask again"), job.session && h("option", { value: "session" }, "For this session"), h("option", { value: "always" }, "Always, for this agent"));
  /** @type {boolean | undefined} */
  let succeeded;
  ask({ ...action, signal }, [
    h("div", "", h("b", "", job.agent), commands(jobs)),
    h("p", "", h("b", "", action.headline + "."), " ", action.note),
    name === "approve" && caution(subject) && h("p", "notice bad", caution(subject)),
    name === "undo" && jobs.some((j) => j.error?.code === "conflict") && forceLabel,
    second && h("label", "", "Nobody else checks this. Type “confirm” to go on", h("input", { id: "word", required: true, pattern: "confirm", autocomplete: "off", autocapitalize: "none" })),
    name !== "cancel" && h("label", "", name === "reject" ? "Tell the agent why (optional)" : "Comment for the audit (optional)", comment),
    effects.length > 0 && h("label", "", `Allow from now on: ${effects.map((e) => e.description).join("; ")}`, remember),
  ], async () => {
    succeeded = false;
    const outcomes = await send(name, jobs, { comment: comment.value, force: force.checked, confirm: second || undefined, remember: remember.value || undefined });
    if (!asksNow(job) && outcomes.some(failed[name])) { // a job that goes on may end in any way
      const forcible = name === "undo" && !force.checked && outcomes.some((j) => j.error?.code === "conflict");
      return [...report(action, outcomes), forcible && h("p", "", "To go over the later changes, choose Undo again and tick the box.")];
    }
    toast(success(name, outcomes) + " ", jobLink(job.id, "Open the job"));
    succeeded = true;
  }, () => succeeded === undefined || done(succeeded));
}

/** @type {(subject: Subject, who: Person, signal: AbortSignal, done: (succeeded: boolean) => void) => HTMLElement | false} */
export function actions(subject, who, signal, done) {
  const buttons = offered(subject, who).map((action) => {
    const click = () => decide(action, subject, who, signal, done);
    bind(signal, action.verb, { [action.key]: click });
    return h("button", { id: action.verb, class: action.tone, click }, action.label, h("kbd", "", action.key));
  });
  const note = standing(subject, who);
  return (buttons.length > 0 || note !== "") && h("div", "actions", h("span", "muted", note), buttons);
}
