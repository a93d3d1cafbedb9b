// One action of a job, as a line of a log.

import { h } from "./dom.js";
import { clip, clock } from "./format.js";
import { jobLink, outcome } from "./parts.js";

/** @param {Activity} action */
export function target({ kind, target, args }) {
  if (kind === "request" || kind === "admit") return [...args, target].join(" ");
  return [target, ...(kind === "exec" ? args.slice(1) : args)].join(" ");
}

/** @type {(action: Activity, withAgent: boolean) => HTMLElement} */
export const activityLine = (action, withAgent) =>
  h("li", action.blocked ? "blocked" : "",
    h("time", "", clock(action.time)),
    outcome(action.blocked ? "blocked" : "allowed"),
    h("span", "layer", action.layer),
    h("span", "what", h("span", "kind", action.kind), h("code", "", clip(target(action), 500)), action.detail && h("span", "muted", clip(action.detail, 300))),
    withAgent && jobLink(action.job_id, action.agent));
