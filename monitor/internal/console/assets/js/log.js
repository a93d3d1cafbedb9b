// The live log: what all jobs do and try, the newest first. The audit is searched for the past, and the stream adds the present.

import { activityLine, keyOf } from "./activity.js";
import { get } from "./api.js";
import { fill, h, update } from "./dom.js";
import { count } from "./format.js";
import { bind } from "./keys.js";
import { follow } from "./live.js";
import { card, empty, field, setting, settingOf } from "./parts.js";
import { patience, watch } from "./watch.js";

/** How many allowed actions of the stream are kept, and how many blocked ones besides. */
const kept = 200;
const kinds = ["all", "blocked"];
/** @type {Record<string, number>} */
const hours = { "1h": 1, "24h": 24, "7d": 168 };

/** @param {Visit} visit */
export function logPage({ signal }) {
  /** @type {Activity[]} */
  let streamed = [];
  /** What the audit found, once it has answered. @type {Activity[] | undefined} */
  let found;
  const lines = h("div");
  const status = h("span", { id: "connection", class: "muted", role: "status" }, "Connecting…");
  const hold = h("button", { click: togglePause }, "Pause");
  let [paused, skipped] = [false, 0];
  const blockedOnly = () => settingOf("show", kinds) === "blocked";

  function togglePause() {
    paused = !paused;
    fill(hold, paused ? "Resume" : "Pause");
    draw();
  }

  /** The audit's search does the same. @param {Activity} a */
  function matches(a) {
    const text = [a.agent, a.job_id, a.layer, a.kind, a.target, ...a.args, a.detail].join(" ").toLowerCase();
    return (a.blocked || !blockedOnly()) && filter.value.toLowerCase().split(/\s+/).every((word) => text.includes(word));
  }

  function draw() {
    if (paused) return;
    const all = [...new Map([...streamed.filter(matches), ...(found ?? [])].map((action) => [keyOf(action), action]))].sort(([a], [b]) => (a < b ? 1 : -1));
    update(lines, h("ul", "activity", all.map(([, action]) => activityLine(action, true))),
      found && !all.length && empty(filter.value || blockedOnly() ? "No action matches in this span." : "No job has done anything in this span. Actions appear here as they happen."),
      found && found.length >= 200 && empty("Older actions match too. Filter to see them."));
  }

  const past = watch(5000, signal, async (turn) => {
    const span = String(hours[settingOf("span", Object.keys(hours))]);
    found = await get("history/activity", { text: filter.value, blocked: blockedOnly() ? "yes" : "", hours: span }, turn);
    draw();
  });

  function search() {
    found = undefined;
    if (paused) togglePause();
    draw();
    past.again();
  }

  const silent = () => update(status, h("i", "dot off"), h("b", "deleted", "Not live: the monitor does not answer"));
  let silence = setTimeout(silent, patience);
  follow(signal, (frame) => {
    clearTimeout(silence);
    silence = setTimeout(silent, patience + 1000);
    skipped += frame.skipped;
    update(status, h("i", "dot"), "Live", skipped > 0 && ` · ${count(skipped, "action")} skipped here, under load`);
    if (!frame.activity.length) return;
    streamed = [true, false].flatMap((blocked) => [...streamed, ...frame.activity].filter((action) => action.blocked === blocked).slice(-kept));
    draw();
  });

  const filter = field("text", "Filter by agent, layer or target", search);
  bind(signal, "pause", { p: togglePause });
  bind(signal, "filter", { "/": () => filter.focus() });
  return h("main", "page", h("div", "sheet",
    h("div", "toolbar", h("h1", "", "Live log"), filter, setting("show", kinds, search), setting("span", Object.keys(hours), search), hold),
    past.notice, card("Actions", status, lines)));
}
