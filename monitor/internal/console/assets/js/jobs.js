// The search of all jobs that the audit has.

import { here, remember } from "./address.js";
import { verb } from "./api.js";
import { h, update } from "./dom.js";
import { clip, count, impactWords, when, words } from "./format.js";
import { bind } from "./keys.js";
import { badge, card, empty, field, jobLink, pager, sessionLink, state } from "./parts.js";
import { watch } from "./watch.js";

const statuses = [
  "awaiting_approval", "queued", "running", "completed", "applied", "undone", "conflict",
  "rejected", "denied", "canceled", "expired", "limit_exceeded", "interrupted", "failed", "invalid",
];

/** @type {(job: Job, ...more: import("./dom.js").Child[]) => HTMLElement} */
export const jobLine = (job, ...more) => h("li", { "data-key": job.id },
  h("time", "", when(job.submitted_at)),
  h("div", "did", h("code", "", jobLink(job.id, clip(job.command, 300) || job.id)),
    h("span", "muted", [Object.values(job.impact ?? {}).some(Boolean) && impactWords(job.impact), job.exit_code && `Exit code ${job.exit_code}`, job.reason && `“${clip(job.reason, 200)}”`].filter(Boolean).join(" · "))),
  h("span", "marks", job.tier !== "low" && badge(job.tier), badge(state(job))), more);

/** A time field holds local time. @param {string | undefined} local */
const instant = (local) => (local && !Number.isNaN(Date.parse(local)) ? new Date(local).toISOString() : undefined);

/** @param {Visit} visit */
export function jobsPage({ signal }) {
  const results = h("div", "stack");
  const search = watch(10e3, signal, async (turn) => {
    const { text, path, agent, session, status, since, until, before } = here().state;
    const named = { text: text?.trim(), path, agent: agent?.trim(), session };
    /** @type {JobList} */
    const { jobs, next } = await verb("jobs", { search: { ...named, status, since: instant(since), until: instant(until), before, limit: 50 } }, turn);
    results.ariaBusy = null;
    update(results,
      card("Newest first", jobs.length > 0 && count(jobs.length, "job") + (next ? " on this page" : ""),
        jobs.length ? h("ul", "jobs", jobs.map((job) => jobLine(job, h("span", "whose", h("b", "", job.agent), sessionLink(job))))) : empty("No job matches.")),
      pager(next));
  });

  function changed() {
    results.ariaBusy = "true";
    search.again();
  }

  const text = field("text", "Command, reason or id", changed);
  const status = h("select", { name: "status", "aria-label": "Status" },
    h("option", { value: "" }, "Any status"), statuses.map((value) => h("option", { value, selected: value === here().state.status }, words(value))));
  status.onchange = () => {
    remember({ status: status.value, before: "" });
    changed();
  };
  bind(signal, "search", { "/": () => text.focus() });
  return h("main", "page", h("div", "sheet",
    h("h1", "", "Jobs"),
    h("div", { class: "search", role: "search" }, text, field("path", "Changed path", changed), field("agent", "Agent", changed), field("session", "Session", changed), status,
      h("label", "", "From", field("since", "From", changed, "datetime-local")), h("label", "", "To", field("until", "To", changed, "datetime-local"))),
    search.notice, results));
}
