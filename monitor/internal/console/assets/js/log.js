// The live log: what all jobs do and try, the newest first.

import { activityLine, target } from "./activity.js";
import { get, pause, stream } from "./api.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { bind } from "./keys.js";
import { card, choice, empty } from "./parts.js";

/** How many allowed actions are kept, and how many blocked ones besides. */
const kept = 400;

/** @typedef {{action: Activity, at: number, line?: HTMLElement}} Held */

/** @param {Visit} visit */
export function logPage({ signal }) {
  /** @type {Map<string, Held>} */
  const held = new Map();
  const lines = h("ul", "activity");
  const none = h("div");
  const status = h("span", { id: "connection", class: "muted", role: "status" }, "Connecting…");
  const filter = h("input", { type: "search", placeholder: "Filter by agent, layer or target", "aria-label": "Filter", input: draw });
  const hold = h("button", { click: togglePause }, "Pause");
  let [only, paused, skipped] = ["all", false, 0];

  function togglePause() {
    paused = !paused;
    fill(hold, paused ? "Resume" : "Pause");
    if (!paused) draw();
  }

  const newestFirst = () => [...held].reverse().sort(([, a], [, b]) => b.at - a.at);

  function draw() {
    const wanted = filter.value.toLowerCase();
    const matching = newestFirst().map(([, entry]) => entry).filter(({ action }) =>
      (only === "all" || action.blocked) && [action.agent, action.job_id, action.layer, action.kind, target(action)].join(" ").toLowerCase().includes(wanted));
    fill(lines, matching.map((entry) => (entry.line ??= activityLine(entry.action, true))));
    fill(none, !matching.length && empty(held.size ? "No action matches." : "No job has done anything lately. Actions appear here as they happen."));
  }

  /** @param {Activity[]} actions */
  function take(actions) {
    for (const action of actions) {
      // The audit repeats what came live, with a coarser time.
      const at = Date.parse(action.time ?? "");
      const key = JSON.stringify([action.job_id, at, action.kind, action.target]);
      if (!held.has(key)) held.set(key, { action, at });
    }
    const seen = [0, 0];
    for (const [key, { action }] of newestFirst()) if (++seen[Number(action.blocked)] > kept) held.delete(key);
    if (!paused) draw();
  }

  /** The audit is up to two seconds behind, so a second look closes the gap. Without it, the log starts empty. */
  async function catchUp() {
    for (const wait of [0, 3000]) await pause(wait).then(() => get("history/activity", signal)).then(take, () => {});
  }

  async function follow() {
    while (!signal.aborted) {
      let first = true;
      await stream("live", undefined, signal, (frame) => {
        skipped += frame.skipped;
        fill(status, h("i", "dot"), "Live", skipped > 0 && ` · ${count(skipped, "action")} skipped here, under load`);
        if (frame.activity.length) take(frame.activity);
        if (first) catchUp();
        first = false;
      }).catch(() => {}); // whatever the cause, the answer is to connect again
      fill(status, "Reconnecting…");
      await pause(1000);
    }
  }

  draw();
  follow();
  bind(signal, "pause", { p: togglePause });
  bind(signal, "filter", { "/": () => filter.focus() });
  const which = choice(["all", "blocked"], only, (option) => {
    only = option;
    draw();
  });
  return h("main", "page", h("div", "sheet", h("div", "toolbar", h("h1", "", "Live log"), filter, which, hold), card("Actions", status, lines, none)));
}
