// Reads what a person looks at: a job or its batch from the event log, or what the audit keeps of an older job.

import { Refusal, get, verb } from "./api.js";

/** @type {(id: string, batch: boolean, signal: AbortSignal) => Promise<Subject>} */
export async function readSubject(id, batch, signal) {
  /** @type {Subject} */
  const subject = await get("subject/" + encodeURIComponent(id), { batch: batch ? "yes" : "" }, signal).catch((error) => {
    if (error.code === "not_found") return archived(id, signal);
    throw error;
  });
  const { jobs } = subject;
  if (jobs.length === 1) return { ...subject, impact: jobs[0].impact };
  return { ...subject, ...(await verb("impact", { ids: jobs.map((job) => job.id) }, signal)) };
}

/** @type {(id: string, signal: AbortSignal) => Promise<Subject>} */
async function archived(id, signal) {
  const [[row], findings, decisions, activity] = await Promise.all(["job", "job-findings", "job-decisions", "job-activity"].map((list) => get("history/" + list, { id }, signal)));
  if (!row) throw new Refusal({ code: "not_found", message: `there is no job ${id}, in the event log or in the audit; the Jobs page finds one by the start of its id` });
  // The row's columns have the names of the wire's fields, all on one level.
  const job = {
    ...row, exit_code: row.exit_code ?? undefined, impact: row, usage: row, timings: row,
    findings: findings.filter((/** @type {{attempt: number}} */ finding) => finding.attempt === row.attempt),
    verdict: row.label && { label: row.label, score: row.score, tier: row.predicted_tier, reasons: row.verdict_reasons, model: row.model_version },
  };
  return { ...row, jobs: [job], decisions, now: row.recorded_at, archived: { activity, stdout: row.stdout, stderr: row.stderr } };
}

/** A page of the subject's net changes. @type {(subject: Subject, offset: number, signal: AbortSignal) => Promise<ChangeList>} */
export async function readChanges({ jobs, archived, attempt }, offset, signal) {
  if (!archived) return verb("changes", { ids: jobs.map((job) => job.id), offset }, signal);
  const changes = await get("history/job-changes", { id: jobs[0].id, attempt: String(attempt), offset: String(offset) }, signal);
  return { changes, total: changes[0]?.total ?? 0 };
}

/** Changes whenever a job would have to be looked at again. @param {Job} job */
export const fingerprint = (job) => JSON.stringify([job.id, job.status, job.change_status, job.approval?.digest, job.approval?.approvers, job.blocked_by]);
