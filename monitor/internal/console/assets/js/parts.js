// Small pieces that several pages use.

import { h } from "./dom.js";
import { capital, words } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {Record<string, string>} */
const tones = {
  medium: "info", high: "warn", critical: "bad", dangerous: "warn", allowed: "good", blocked: "bad", error: "warn",
  applied: "good", running: "info", queued: "info", approved: "info",
  rejected: "bad", denied: "bad", failed: "bad", conflict: "bad", limit_exceeded: "bad", interrupted: "bad",
};

/** A tier, status or outcome, in its colour. @param {string} word */
export const badge = (word) => word && h("span", `badge ${tones[word] ?? ""}`, words(word));

/** @param {string} word allowed, blocked or error */
export const outcome = (word) => h("span", `badge outcome ${tones[word] ?? ""}`, word.toUpperCase());

/** The one word that says most about a job. @param {{status: string, change_status: string}} job */
export const state = (job) => (["applied", "undone", "conflict", "failed", "approved"].includes(job.change_status) ? job.change_status : job.status);

/** @param {string} id */
export const jobLink = (id, label = id) => h("a", { href: "#/job/" + encodeURIComponent(id) }, label);

/** @param {unknown} error */
export const cause = (error) => capital(error instanceof Error ? error.message : String(error)).replace(/\.?$/, ".");

/** @param {unknown} error */
export const problem = (error) => h("p", { class: "notice bad", role: "alert" }, cause(error));

/** @param {string} text */
export const empty = (text) => h("p", "empty", text);

/** @type {(title: string, aside: Child | Child[], ...content: (Child | Child[])[]) => HTMLElement} */
export const card = (title, aside, ...content) => h("section", "card", h("header", "", h("h2", "", title), h("span", "aside", aside)), ...content);

/** Named values; those without a value are left out. @param {Record<string, Child | Child[]>} values */
export const facts = (values) =>
  h("dl", "facts", Object.entries(values).flatMap(([name, value]) => ([value].flat().some(Boolean) ? [h("dt", "", name), h("dd", "", value)] : [])));

/** @type {(headings: string[], rows: (Child | Child[])[][]) => HTMLElement} */
export const table = (headings, rows) =>
  h("div", "scroll", h("table", "",
    h("thead", "", h("tr", "", headings.map((heading) => h("th", "", heading)))),
    h("tbody", "", rows.map((cells) => h("tr", "", cells.map((cell) => h("td", "", cell)))))));

/**
 * A row of buttons of which one is pressed.
 * @param {string[]} options
 * @param {string} chosen
 * @param {(option: string) => void} choose
 */
export function choice(options, chosen, choose) {
  const buttons = options.map((option) => h("button", {
    "aria-pressed": String(option === chosen), value: option,
    click() {
      for (const button of buttons) button.ariaPressed = String(button.value === option);
      choose(option);
    },
  }, option));
  return h("span", { class: "choice", role: "group" }, buttons);
}

export const toasts = h("div", { class: "toasts", role: "status" });

/** Says something for a while. A failure stays until it is closed. @type {(failed: boolean, ...content: Child[]) => void} */
export function toast(failed, ...content) {
  /** @type {HTMLElement} */
  const note = h("div", failed ? "toast bad" : "toast", h("span", "", content), h("button", { class: "quiet", "aria-label": "Close", click: () => note.remove() }, "×"));
  toasts.replaceChildren(note);
  if (!failed) setTimeout(() => note.remove(), 8000);
}
