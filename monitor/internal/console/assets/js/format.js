// Numbers, times and impacts in words.

const grouped = new Intl.NumberFormat("en");
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const date = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** @param {number} n */
export const number = (n) => grouped.format(n);

/** @param {number} n */
export const amount = (n) => rounded.format(n);

/** @type {(n: number, noun: string, plural?: string) => string} */
export const count = (n, noun, plural = noun + "s") => `${number(n)} ${n === 1 ? noun : plural}`;

/** @param {number} n */
export function bytes(n) {
  let unit = 0;
  for (; n >= 999.95 && unit < 5; unit++) n /= 1000;
  return unit ? `${n.toFixed(1)} ${" kMGTP"[unit]}B` : `${n} B`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${ms < 10 ? Number(ms.toFixed(2)) : Math.round(ms)} ms`;
  if (ms < 60e3) return `${Number((ms / 1000).toFixed(ms < 10e3 ? 1 : 0))} s`;
  if (ms < 3570e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 172800e3 ? `${Math.round(ms / 3600e3)} h` : `${Math.round(ms / 86400e3)} days`;
}

/** @param {string | undefined} time */
export function ago(time) {
  const ms = Date.now() - Date.parse(time ?? "");
  return ms >= 60e3 ? duration(ms) + " ago" : "just now";
}

/** @param {string | undefined} time */
export const clock = (time) => (time ? timeOfDay.format(new Date(time)) : "");

/** The time of day, and the date too unless it is today. @param {string | undefined} time */
export const when = (time) => (!time || new Date(time).toDateString() === new Date().toDateString() ? "" : date.format(new Date(time)) + " ") + clock(time);

/** @param {string} name such as limit_exceeded */
export const words = (name) => name.replaceAll("_", " ");

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @type {(text: string, length: number) => string} */
export const clip = (text, length) => (text.length > length ? text.slice(0, length) + "…" : text);

/** Whether a job is still running, with a request that waits in place for the answer. @param {Job} job */
export const asksNow = (job) => job.status === "awaiting_approval" && job.approval?.kind === "network" && job.exit_code === undefined;

/** What makes approving worse than its effect says, or "". @param {Subject} subject */
export function caution({ jobs, contested = [] }) {
  if (contested.length) {
    const paths = contested.slice(0, 3).map((path) => relative(path, jobs[0].workspace)).join(", ") + (contested.length > 3 ? " and more" : "");
    return `Two of these jobs change ${paths}, neither building on the other. Together they conflict: open each, and decide on it alone.`;
  }
  if (jobs.some((job) => job.approval?.repeats_writes)) return "This job has already written to the network. Approving repeats those writes.";
  return jobs.some((job) => job.no_undo) ? "This is too large to be undone." : "";
}

/** @type {(path: string, workspace: string) => string} */
export function relative(path, workspace) {
  if (path === workspace) return ".";
  return workspace && path.startsWith(workspace + "/") ? path.slice(workspace.length + 1) : path;
}

/** @type {(n: number | undefined, verb: string, noun?: string, plural?: string) => string} */
const part = (n, verb, noun = "file", plural) => (n ? `${verb} ${count(n, noun, plural)}` : "");

/** @type {(files: string[], directories: string[]) => string} */
const sentence = (files, directories) => capital((files.some(Boolean) ? files : directories).filter(Boolean).join("; ") || "changes no file's content");

/** What an impact does, the most destructive part first. @param {Partial<Impact>} i */
export const impactWords = (i = {}) => sentence([
  part(i.files_deleted, `deletes ${bytes(i.bytes_deleted ?? 0)},`), part(i.files_modified, "modifies"), i.bytes_replaced ? `replaces ${bytes(i.bytes_replaced)}` : "",
  part(i.files_renamed, "renames"), part(i.files_created, "creates"), i.bytes_written ? `writes ${bytes(i.bytes_written)}` : "",
], [part(i.directories_deleted, "deletes", "directory", "directories"), part(i.directories_created, "creates", "directory", "directories")]);

/** What taking an impact back does. @param {Partial<Impact>} i */
export const undoWords = (i = {}) => sentence([
  part(i.files_created, "removes", "new file"), part(i.files_deleted, `brings back ${bytes(i.bytes_deleted ?? 0)},`, "deleted file"),
  part(i.files_modified, "restores", "modified file"), part(i.files_renamed, "moves back", "renamed file"),
], [part(i.directories_created, "removes", "directory", "directories"), part(i.directories_deleted, "brings back", "directory", "directories")]);

/** What approving does. @type {(job: Job, impact?: Impact) => string} */
export function effect(job, impact = job.impact) {
  const requests = job.approval?.requests ?? [];
  return requests.length ? `Sends ${count(requests.length, "request")} to ${[...new Set(requests.map((r) => r.host))].join(", ")}` : impactWords(impact);
}

/** @param {string} tier */
export const rank = (tier) => ["low", "medium", "high", "critical"].indexOf(tier);

/** @param {Finding[]} findings */
export const worstFirst = (findings) => findings.toSorted((a, b) => rank(b.severity) - rank(a.severity));
