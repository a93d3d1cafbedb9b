// Numbers, times and impacts in words.

const grouped = new Intl.NumberFormat("en");
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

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

/** @param {string} name such as limit_exceeded */
export const words = (name) => name.replaceAll("_", " ");

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @type {(text: string, length: number) => string} */
export const clip = (text, length) => (text.length > length ? text.slice(0, length) + "…" : text);

/** What each batch that is open for review does as a whole. @type {WeakMap<Job[], Impact>} */
export const netImpact = new WeakMap();

/** @type {(jobs: Job[], key: keyof Impact) => number} */
export const sum = (jobs, key) => (jobs.length > 1 ? netImpact.get(jobs) : jobs[0].impact)?.[key] ?? 0;

/** What makes approving the jobs worse than their effect says, or "". @param {Job[]} jobs */
export function caution(jobs) {
  if (jobs.some((job) => job.approval?.repeats_writes)) return "This job has already written to the network. Approving repeats those writes.";
  return jobs.some((job) => job.no_undo) ? "This is too large to be undone." : "";
}

/** What approving the jobs does, the most destructive part first. @param {Job[]} jobs */
export function effect(jobs) {
  const requests = jobs.flatMap((job) => job.approval?.requests ?? []);
  if (requests.length) return `Sends ${count(requests.length, "request")} to ${[...new Set(requests.map((r) => r.host))].join(", ")}`;
  /** @type {(verb: string, key: keyof Impact, noun?: string, plural?: string) => string} */
  const part = (verb, key, noun = "file", plural) => (sum(jobs, key) ? `${verb} ${count(sum(jobs, key), noun, plural)}` : "");
  const written = sum(jobs, "bytes_written"), replaced = sum(jobs, "bytes_replaced");
  const files = [
    part(`deletes ${bytes(sum(jobs, "bytes_deleted"))},`, "files_deleted"),
    part("modifies", "files_modified"), replaced ? `replaces ${bytes(replaced)}` : "",
    part("renames", "files_renamed"), part("creates", "files_created"), written ? `writes ${bytes(written)}` : "",
  ];
  const directories = [part("deletes", "directories_deleted", "directory", "directories"), part("creates", "directories_created", "directory", "directories")];
  return capital((files.some(Boolean) ? files : directories).filter(Boolean).join("; ") || "changes no file's content");
}
