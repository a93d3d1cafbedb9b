// The inbox: what waits on the left, and the chosen batch on the right.
//
// The right side never changes by itself. What a person approves is what they
// were looking at, even if the list has moved on meanwhile.

import { get, poll, verb } from "./api.js";
import { actions } from "./decide.js";
import { fill, h } from "./dom.js";
import { ago, clip, count, effect, netImpact } from "./format.js";
import { bind } from "./keys.js";
import { badge, empty, problem, state } from "./parts.js";
import { review } from "./review.js";

/** Changes whenever the jobs would have to be looked at again. @param {Job[]} jobs */
const fingerprint = (jobs) => JSON.stringify(jobs.map((j) => [j.id, j.status, j.change_status, j.approval?.digest, j.approval?.approvers]));

/** @param {Visit} visit */
export function inboxPage({ who, argument, signal }) {
  const list = h("nav", { class: "list", "aria-label": "Jobs" });
  const trouble = h("div");
  const stale = h("div");
  const pane = h("div", "pane");
  const page = h("main", argument ? "inbox open" : "inbox", h("div", "side", trouble, list), h("div", "detail", stale, pane));
  /** @type {Inbox} */
  let box = { batches: [], others: [], unlisted: 0 };
  /** @type {JobRow[]} */
  let decided = [];
  /** @type {Job[]} */
  let shown = [];
  let chosen = argument;
  let drawn = "";
  let reading = new AbortController();
  let asked = 0, answered = 0;
  let opened = false;

  const waiting = () => [...box.batches, ...box.others.map((job) => [job])];
  /** @param {string} id */
  const batchOf = (id) => waiting().find((batch) => batch.some((job) => job.id === id));

  /** @type {(job: Job | JobRow, mark: string, time: string | undefined, summary: string) => HTMLElement} */
  function item(job, mark, time, summary) {
    /** @param {MouseEvent} event */
    function click(event) {
      if (event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      // On a phone the job covers the list, so Back must lead to the list.
      if (page.classList.toggle("open", true) && !list.offsetParent) history.pushState(null, "", "#/inbox/" + job.id);
      open(job.id);
    }
    return h("a", { class: "item", href: "#/inbox/" + job.id, "data-id": job.id, click },
      h("span", "line", badge(mark), h("b", "", job.agent), h("time", "", ago(time))),
      h("code", "", clip(job.command, 200)), summary && h("span", "muted", summary));
  }

  /** @param {Job[]} batch */
  function batchItem(batch) {
    const [first] = batch;
    const { required = 1, approvers = [] } = first.approval ?? {};
    const prefix = required > 1 ? `${approvers.length} of ${required} approvals · ` : "";
    return item(first, first.tier, first.submitted_at, batch.length > 1 ? `Batch of ${count(batch.length, "job")}` : prefix + effect(batch));
  }

  function drawList() {
    const picture = JSON.stringify([waiting().map(fingerprint), box.unlisted, decided, Math.floor(Date.now() / 60e3)]);
    if (picture === drawn) return;
    drawn = picture;
    const open = new Set(waiting().flat().map((job) => job.id));
    /** @type {(title: string, items: HTMLElement[]) => HTMLElement[]} */
    const group = (title, items) => (items.length ? [h("h2", "", title, h("span", "", items.length)), ...items] : []);
    fill(list,
      box.batches.length ? group(who.role === "reviewer" ? "Needs you" : "Needs a reviewer", box.batches.map(batchItem)) : empty("Nothing waits for you."),
      box.unlisted > 0 && empty(`${count(box.unlisted, "newer job")} will appear as these are decided.`),
      group("Waiting for others", box.others.map((job) => batchItem([job]))),
      group("Decided lately", decided.filter((row) => !open.has(row.id)).map((row) => item(row, state(row), row.time, ""))));
    document.title = `${box.batches.length ? `(${box.batches.length}) ` : ""}Inbox · Airlock`;
    markChosen();
  }

  const items = () => [...list.querySelectorAll("a")];
  const chosenIndex = () => items().findIndex((a) => a.dataset.id === (batchOf(chosen)?.[0].id ?? chosen));

  function markChosen() {
    const index = chosenIndex();
    items().forEach((a, i) => (a.ariaCurrent = i === index ? "true" : null));
  }

  /** @param {string} id or "" for none */
  async function open(id) {
    reading.abort();
    reading = new AbortController();
    const mine = AbortSignal.any([signal, reading.signal]);
    [chosen, shown, opened] = [id, [], true];
    markChosen();
    fill(stale);
    if (!id) return fill(pane, h("div", "calm", h("h1", "", "All clear"), h("p", "muted", "A job that needs approval will appear here.")));
    fill(pane);
    try {
      const jobs = batchOf(id) ?? [await verb("show", { id }, mine)];
      if (jobs.length > 1) netImpact.set(jobs, (await verb("impact", { ids: jobs.map((job) => job.id) }, mine)).impact);
      shown = jobs;
    } catch (error) {
      return void (mine.aborted || fill(pane, problem(error)));
    }
    fill(pane,
      h("a", { class: "back", href: "#/inbox", click: back }, "← Inbox"),
      h("div", "sheet", review(shown, mine)),
      actions(shown, who, mine, afterDecision));
    bind(mine, "open the job", { o: () => (location.hash = "#/job/" + id) });
  }

  /** @param {Event} [event] */
  function back(event) {
    event?.preventDefault();
    page.classList.remove("open");
    history.replaceState(null, "", "#/inbox");
  }

  /** @param {boolean} succeeded */
  async function afterDecision(succeeded) {
    await refresh().catch((error) => signal.aborted || fill(trouble, problem(error)));
    if (signal.aborted) return;
    if (succeeded) back();
    open(succeeded ? (box.batches[0]?.[0].id ?? "") : chosen);
  }

  async function refresh() {
    const turn = ++asked;
    const answer = await get("inbox", signal);
    if (turn < answered) return; // a later answer has overtaken it
    [box, answered] = [answer, turn];
    fill(trouble);
    drawList();
  }

  function compareWithList() {
    if (!opened || (!chosen && box.batches.length)) return open(chosen || (box.batches[0]?.[0].id ?? ""));
    if (shown[0]?.status !== "awaiting_approval" || fingerprint(batchOf(chosen) ?? []) === fingerprint(shown)) return fill(stale);
    if (!stale.firstChild) fill(stale, h("p", "notice info", "This has changed since you opened it. ", h("button", { click: () => open(chosen) }, "Show it as it is now")));
  }

  /** @param {number} by */
  function move(by) {
    const next = items()[chosenIndex() + by];
    next?.scrollIntoView({ block: "nearest" });
    if (next?.dataset.id) open(next.dataset.id);
  }

  bind(signal, "next, previous", { j: () => move(1), k: () => move(-1) });
  poll(1500, signal, () => refresh().then(compareWithList), (error) => fill(trouble, problem(error)));
  // The history is a convenience: without the audit, the inbox works on.
  poll(4000, signal, async () => {
    decided = await get("history/decided", signal);
    if (drawn) drawList();
  }, () => {});
  return page;
}
