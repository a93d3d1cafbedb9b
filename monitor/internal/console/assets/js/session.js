// A session's jobs as a timeline, and going back to before one of them.

import { here } from "./address.js";
import { verb } from "./api.js";
import { ask, tick } from "./dialog.js";
import { fill, h, update } from "./dom.js";
import { signs } from "./files.js";
import { clip, count, impactWords, relative } from "./format.js";
import { jobLine } from "./jobs.js";
import { card, empty, pager, problem, toast } from "./parts.js";
import { commands } from "./review.js";
import { watch } from "./watch.js";

/** Shows what a rewind would do, and then does just that: the digest refuses it if the session has moved on. @type {(job: Job, signal: AbortSignal, done: () => void) => Promise<void>} */
async function rewind(job, signal, done) {
  /** @type {Rewind} */
  const plan = await verb("rewind", { id: job.id, dry_run: true }, signal);
  if (document.querySelector("dialog")) return; // a second click
  const [force, forceLabel] = tick("force", "Go over those changes. They are set aside, not lost.");
  force.required = true;
  const comment = h("input", { id: "comment", maxlength: 1000, autocomplete: "off" });
  ask({ label: "Rewind", tone: "", signal }, [
    h("div", "", "To before this job of ", h("b", "", job.agent), ":", commands([job])),
    h("p", "", h("b", "", impactWords(plan.impact) + "."), ` Undoes ${count(plan.undone.length, "job")}`, plan.canceled.length > 0 && ` and cancels ${plan.canceled.length}`, ", all or none."),
    plan.changes.length > 0 && h("ul", "commands paths-listed",
      plan.changes.map(({ op, path }) => h("li", "", h("span", { class: "sign " + op, title: op }, signs[op]), " ", h("code", "", relative(path, job.workspace)))),
      plan.total_changes > plan.changes.length && h("li", "muted", "and more")),
    plan.notes.map((note) => h("p", "muted", note)),
    plan.conflicts.length > 0 && [h("ul", "notice warn", plan.conflicts.map((conflict) => h("li", "", conflict))), forceLabel],
    h("label", "", "Comment for the audit (optional)", comment),
  ], async () => {
    /** @type {Rewind} */
    const outcome = await verb("rewind", { id: job.id, digest: plan.digest, force: force.checked, comment: comment.value });
    toast(clip(outcome.message, 300));
  }, done);
}

/** @param {Visit} visit */
export function sessionPage({ who, argument: agent, signal }) {
  const { name: session = "", before } = here().state;
  const [results, refusal] = [h("div", "stack"), h("div", "trouble")];

  /** @param {Job} job */
  function rewindButton(job) {
    const click = () => rewind(job, signal, timeline.again).then(() => fill(refusal), (error) => {
      fill(refusal, problem(error));
      refusal.scrollIntoView({ block: "nearest" });
    });
    return h("button", { class: "rewind", click }, "Rewind to before");
  }

  const timeline = watch(3000, signal, async (turn) => {
    /** @type {JobList} */
    const { jobs, next } = session ? await verb("jobs", { search: { agent, session, before, limit: 100 } }, turn) : { jobs: [] };
    // Going back to before a job does something only if it, or a later one, still stands.
    const standing = before ? 0 : jobs.findIndex((job) => job.change_status === "applied" || ["queued", "running", "awaiting_approval"].includes(job.status));
    const lines = jobs.flatMap((job, i) => [
      Boolean(job.turn) && job.turn !== jobs[i - 1]?.turn && h("li", { class: "turn", "data-key": "turn " + job.id }, "Prompt ", h("code", "", job.turn)),
      jobLine(job, who.role === "reviewer" && standing >= 0 && i >= standing && rewindButton(job)),
    ]);
    update(results, card("Timeline", "newest first", jobs.length ? h("ul", "jobs timeline", lines) : empty("The audit has no job of this session.")), pager(next));
  });
  return h("main", "page", h("div", "sheet", h("h1", "", `Session ${session} `, h("span", "muted", "of " + agent)), timeline.notice, refusal, results));
}
