// The buttons that decide, and the question that each asks first.

import { verb } from "./api.js";
import { fill, h } from "./dom.js";
import { caution, clip, count, effect } from "./format.js";
import { bind } from "./keys.js";
import { cause, jobLink, toast } from "./parts.js";

/** @typedef {{verb: string, key: string, label: string, tone: string, note: string}} Action */

/** Only what is worth offering: the monitor decides what is allowed. @type {(jobs: Job[], who: Person) => Action[]} */
function offered(jobs, who) {
  const [job] = jobs;
  if (who.role !== "reviewer") return [];
  if (job.change_status === "applied") return [{ verb: "undo", key: "u", label: "Undo", tone: "", note: "Restores the files, unless they have changed since." }];
  if (job.status === "queued" || job.status === "running") return [{ verb: "cancel", key: "c", label: "Cancel the job", tone: "danger", note: "Ends the job and discards its changes." }];
  if (job.status !== "awaiting_approval" || !job.approval) return [];
  const { approvers, required, kind } = job.approval;
  const all = jobs.length > 1 ? ` ${jobs.length} jobs` : "";
  const reject = { verb: "reject", key: "r", label: "Reject" + all, tone: "danger", note: "Nothing is applied." + (job.session ? " The session's later held jobs are discarded too." : "") };
  if (job.change_status === "approved" || approvers.includes(who.name)) return [reject];
  let note = kind === "network" ? "The job runs again with these requests open. That cannot be undone." : "The changes are applied to the real files.";
  if (approvers.length + 1 < required) note = "Nothing happens until a second person approves too.";
  return [reject, { verb: "approve", key: "a", label: "Approve" + all, tone: "primary", note }];
}

/** @type {(jobs: Job[], who: Person) => string} */
function standing([job], who) {
  if (who.role !== "reviewer") return "An auditor can only read.";
  if (job.status !== "awaiting_approval" || !job.approval) return "";
  const { approvers, required, digest } = job.approval;
  if (job.change_status === "approved") return "Approved. It waits for an earlier job.";
  if (approvers.includes(who.name)) return "You have approved. It waits for a second person.";
  if (required > 1) return approvers.length ? `${approvers.join(", ")} has approved. You would be the second.` : "Two people must approve.";
  return "Digest " + clip(digest, 19);
}

/**
 * Sends a verb for the jobs, with the digests that were shown.
 * @type {(name: string, jobs: Job[], comment: string) => Promise<boolean>}
 */
async function send(name, jobs, comment) {
  const link = jobLink(jobs[0].id, "Open the job"), more = { comment, wait: "30s" };
  /** @type {Job[]} */
  let outcomes = [];
  try {
    if (name === "approve") outcomes = (await verb(name, { ids: jobs.map((j) => j.id), digests: jobs.map((j) => j.approval?.digest), ...more })).jobs;
    // Rejecting a job of a chain ends those after it, so that goes from the newest back.
    else for (const { id, approval } of jobs.toReversed()) outcomes.push(await verb(name, { id, digest: approval?.digest, ...more }));
    const failed = outcomes.find((job) => job.error);
    if (failed && (name === "approve" || name === "undo")) throw new Error(failed.message);
  } catch (error) {
    toast(true, clip(cause(error), 600) + " ", link);
    return false;
  }
  toast(false, jobs.length > 1 ? `${count(jobs.length, "job")} ${name === "reject" ? "rejected" : "approved"}. ` : clip(outcomes[0].message, 300) + " ", link);
  return true;
}

/** @type {(action: Action, jobs: Job[], signal: AbortSignal, done: (succeeded: boolean) => void) => void} */
function ask(action, jobs, signal, done) {
  const comment = h("input", { id: "comment", maxlength: 1000, autocomplete: "off" });
  const confirm = h("button", { id: "confirm", class: action.tone || "primary" }, action.label, h("kbd", "", "Enter"));
  const fields = h("fieldset", "",
    h("h2", "", action.label + "?"),
    h("p", "", h("b", "", effect(jobs) + "."), " ", action.note),
    action.verb === "approve" && caution(jobs) && h("p", "notice bad", caution(jobs)),
    action.verb !== "cancel" && h("label", "", action.verb === "reject" ? "Tell the agent why (optional)" : "Comment for the audit (optional)", comment),
    h("div", "buttons", h("button", { type: "button", click: () => dialog.close() }, "Back", h("kbd", "", "Esc")), confirm));

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    fields.disabled = true;
    fill(confirm, "Working…");
    const succeeded = await send(action.verb, jobs, comment.value);
    dialog.close();
    if (!signal.aborted) done(succeeded);
  }

  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", {
    "aria-label": action.label,
    close: () => dialog.remove(),
    cancel: (event) => fields.disabled && event.preventDefault(),
  }, h("form", { submit }, fields));
  document.body.append(dialog);
  dialog.showModal();
}

/** @type {(jobs: Job[], who: Person, signal: AbortSignal, done: (succeeded: boolean) => void) => HTMLElement | false} */
export function actions(jobs, who, signal, done) {
  const buttons = offered(jobs, who).map((action) => {
    const click = () => ask(action, jobs, signal, done);
    bind(signal, action.verb, { [action.key]: click });
    return h("button", { id: action.verb, class: action.tone, click }, action.label, h("kbd", "", action.key));
  });
  const note = jobs.length > 1 && buttons.length ? "They are applied whole or not at all." : standing(jobs, who);
  return (buttons.length > 0 || note !== "") && h("div", "actions", h("span", "muted", note), buttons);
}
