// One action of a job, as a line of a log.

import { h } from "./dom.js";
import { clip, when } from "./format.js";
import { jobLink, outcome } from "./parts.js";

/** @param {Activity} action */
export function target({ kind, target, args }) {
  if (kind === "request" || kind === "admit") return [...args, target].join(" ");
  return [target, ...(kind === "exec" ? args.slice(1) : args)].join(" ");
}

/** Tells actions apart, whether they came live or from the audit, which keeps microseconds. @param {Activity} action */
export const keyOf = (action) => [stamp(action), action.job_id, action.kind, action.layer === "policy" ? "" : JSON.stringify([action.target, action.args])].join(" ");

/** The time, as text that sorts. @param {Activity} action */
const stamp = ({ time = "" }) => time.slice(0, 19) + time.slice(20, -1).padEnd(6, "0").slice(0, 6);

/** @type {(action: Activity, withAgent: boolean) => HTMLElement} */
export const activityLine = (action, withAgent) =>
  h("li", { class: action.blocked && "blocked", "data-key": keyOf(action) },
    h("time", "", when(action.time)),
    outcome(action.blocked ? "blocked" : "allowed"),
    h("span", "layer", action.layer),
    h("span", "what", h("span", "kind", action.kind), h("code", "", clip(target(action), 500)), action.detail && h("span", "muted", clip(action.detail, 300))),
    withAgent && jobLink(action.job_id, action.agent));
