// The inbox: what waits on the left, and the chosen batch on the right.
//
// The right side never changes by itself. What a person approves is what they
// were looking at, even if the list has moved on meanwhile.

import { address, here, remember } from "./address.js";
import { get } from "./api.js";
import { actions } from "./decide.js";
import { fill, h, update } from "./dom.js";
import { ago, clip, count, effect, worstFirst } from "./format.js";
import { bind } from "./keys.js";
import { badge, empty, field, setting, state } from "./parts.js";
import { review } from "./review.js";
import { fingerprint, readSubject } from "./subject.js";
import { watch } from "./watch.js";

/** What an item does, why it waits, and why the agent wants it. @param {Item} item */
function notes({ job, ids }) {
  const { required = 1, approvers = [] } = job.approval ?? {};
  const why = worstFirst(job.findings).find((f) => f.severity !== "low")?.detail ?? "";
  const what = [job.blocked_by && "After an earlier job", required > 1 && `${approvers.length} of ${required} approvals`, ids.length > 1 ? `Batch of ${count(ids.length, "job")}` : !why.startsWith(effect(job)) && effect(job)];
  return [what.filter(Boolean).join(" · "), why, job.reason && `“${job.reason}”`];
}

/** @param {Visit} visit */
export function inboxPage({ who, argument, signal }) {
  const list = h("nav", { class: "list", "aria-label": "Jobs" });
  const [stale, pane] = [h("div"), h("div", "pane")];
  /** @type {Inbox | undefined} */
  let box;
  /** @type {JobRow[]} */
  let decided = [];
  /** @type {Job[]} */
  let shown = [];
  let chosen = "";
  /** Its place in the list, which a decision takes it out of. */
  let place = 0;
  let reading = new AbortController();

  /** @param {string} id */
  const itemOf = (id) => box?.items.find((item) => item.ids.includes(id));
  const mine = () => box?.items.filter((item) => item.mine) ?? [];
  const links = () => [...list.querySelectorAll("a")];
  const current = () => links().find((a) => a.ariaCurrent);

  /** @type {(job: Job | JobRow, mark: string, time: string | undefined, notes: string[]) => HTMLElement} */
  function row(job, mark, time, notes) {
    /** @param {MouseEvent} event */
    function click(event) {
      // On a phone the job covers the list, so it is a page of its own, and Back leads to the list.
      if (event.ctrlKey || event.metaKey || !pane.checkVisibility()) return;
      event.preventDefault();
      choose(job.id);
    }
    return h("a", { class: "item", href: address("inbox", job.id, here().state), "data-key": job.id, "aria-current": job.id === (itemOf(chosen)?.job.id ?? chosen) && "true", click },
      h("span", "line", badge(mark), h("b", "", job.agent), h("time", "", ago(time))),
      h("code", "", clip(job.command, 200)), notes.map((note) => note && h("span", { class: "muted", title: clip(note, 500) }, clip(note, 200))));
  }

  function drawList() {
    if (!box) return;
    const item = itemOf(chosen);
    if (item?.mine) place = mine().indexOf(item);
    /** @param {Item} item */
    const waiting = (item) => row(item.job, item.tier, item.job.submitted_at, notes(item));
    /** @type {(title: string, rows: HTMLElement[], aside?: string) => HTMLElement[]} */
    const group = (title, rows, aside = "") => (rows.length ? [h("h2", { "data-key": title }, title, h("span", "", aside, rows.length)), ...rows] : []);
    update(list,
      group(who.role === "reviewer" ? "Needs you" : "Needs a reviewer", mine().map(waiting), box.critical && !filter.value ? `${box.critical} critical of ` : ""),
      !mine().length && empty(box.mine ? `The filter hides ${count(box.mine, "item")}.` : "Nothing waits for you."),
      group("Waiting for others", box.items.filter((item) => !item.mine).map(waiting)),
      box.unlisted > 0 && empty(`${count(box.unlisted, "more item")}: filter or sort to see them.`),
      group("Decided lately", decided.filter(({ id }) => !filter.value && !itemOf(id)).map((r) => row(r, state(r), r.time, [r.jobs > 1 ? `Batch of ${count(r.jobs, "job")}` : ""]))));
    document.title = `${box.mine ? `(${box.mine}) ` : ""}Inbox · Airlock`;
  }

  /** @param {string} id or "" for none */
  function choose(id) {
    remember({}, id);
    page.classList.toggle("open", id !== "");
    open(id);
    current()?.scrollIntoView({ block: "nearest" });
  }

  /** @param {string} id or "" for none */
  function open(id) {
    reading.abort();
    reading = new AbortController();
    const opened = AbortSignal.any([signal, reading.signal]);
    [chosen, shown] = [id, []];
    drawList();
    fill(stale);
    if (!id) return fill(pane);
    const back = h("a", { class: "back", href: address("inbox", "", here().state) }, "← Inbox");
    fill(pane, back, watch(0, opened, async () => {
      const subject = await readSubject(id, true, opened);
      shown = subject.jobs;
      fill(pane, back, h("div", "sheet", review(subject, opened)), actions(subject, who, opened, afterDecision));
      bind(opened, "open the job", { o: () => (location.hash = address("job", id)) });
    }).notice);
  }

  /** @param {boolean} succeeded */
  function afterDecision(succeeded) {
    const rest = mine().filter((item) => !shown.some((job) => item.ids.includes(job.id)));
    const stays = !succeeded || (shown[0].approval?.gate === "confirm" && !shown[0].approval.approvers.length);
    choose(stays ? chosen : ((rest[place] ?? rest.at(-1))?.job.id ?? ""));
    waitingList.again();
    decidedList.again();
  }

  const waitingList = watch(1500, signal, async (turn) => {
    const [first, before] = [!box, shown];
    box = /** @type {Inbox} */ (await get("inbox", { ...here().state, open: shown[0]?.id }, turn));
    drawList();
    if (first) current()?.scrollIntoView({ block: "nearest" });
    if (!chosen && mine().length && pane.checkVisibility()) return choose(mine()[0].job.id);
    if (!chosen) return update(pane, !box.mine && h("div", "calm", h("h1", "", "All clear"), h("p", "muted", "A job that needs approval will appear here.")));
    if (before !== shown || shown[0]?.status !== "awaiting_approval") return; // the answer may be older than what is shown
    const item = box.open;
    const same = item && fingerprint(item.job) === fingerprint(shown[0]) && String(item.ids) === String(shown.map((job) => job.id));
    update(stale, !same && h("p", "notice info", "This has changed since you opened it. ", h("button", { click: () => open(chosen) }, "Show it as it is now")));
  });
  const decidedList = watch(4000, signal, async (turn) => {
    decided = await get("decided", {}, turn);
    drawList();
  });

  /** @param {number} by */
  function move(by) {
    const next = links()[links().findIndex((a) => a.ariaCurrent) + by];
    if (next?.dataset.key) choose(next.dataset.key);
  }

  const filter = field("text", "Filter", waitingList.again);
  const page = h("main", argument ? "inbox open" : "inbox",
    h("div", "side", h("div", "sieve", filter, setting("sort", ["oldest", "newest", "worst"], waitingList.again), waitingList.notice), list, decidedList.notice),
    h("div", "detail", stale, pane));
  bind(signal, "next, previous", { j: () => move(1), k: () => move(-1) });
  bind(signal, "search", { s: () => filter.focus() });
  open(argument);
  return page;
}
