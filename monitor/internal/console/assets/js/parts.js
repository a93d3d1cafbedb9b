// Small pieces that several pages use.

import { address, here, remember } from "./address.js";
import { h } from "./dom.js";
import { capital, words } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {Record<string, string>} */
const tones = {
  medium: "info", high: "warn", critical: "bad", dangerous: "warn", allowed: "good", blocked: "bad", error: "warn",
  applied: "good", running: "info", queued: "info", approved: "info",
  rejected: "bad", denied: "bad", failed: "bad", conflict: "bad", limit_exceeded: "bad", interrupted: "bad", revoked: "bad", paused: "warn",
};

/** A tier, status or outcome, in its colour. @param {string} word */
export const badge = (word) => word && h("span", `badge ${tones[word] ?? ""}`, words(word));

/** @param {string} word allowed, blocked or error */
export const outcome = (word) => h("span", `badge outcome ${tones[word] ?? ""}`, word.toUpperCase());

/** The one word that says most about a job. @param {{status: string, change_status: string}} job */
export function state({ status, change_status }) {
  const telling = ["applied", "undone", "conflict", "failed", "approved", status === "completed" && "discarded"];
  return telling.includes(change_status) ? change_status : status;
}

/** @param {string} id */
export const jobLink = (id, label = id) => h("a", { href: address("job", id) }, label);

/** @param {{agent: string, session?: string}} job */
export const sessionLink = ({ agent, session }) => session && h("a", { href: address("session", agent, { name: session }) }, session);

/** @type {(agent: string, version: string) => HTMLElement} */
export const policyLink = (agent, version) => h("a", { href: address("policy", agent, { version }) }, h("code", "", version.replace("sha256:", "").slice(0, 12)));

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

/** Keys tell the rows apart when the table is updated. @type {(headings: string[], rows: (Child | Child[])[][], keys?: string[]) => HTMLElement} */
export const table = (headings, rows, keys = []) =>
  h("div", "scroll", h("table", "",
    h("thead", "", h("tr", "", headings.map((heading) => h("th", "", heading)))),
    h("tbody", "", rows.map((cells, i) => h("tr", { "data-key": keys[i] ?? false }, cells.map((cell) => h("td", "", cell)))))));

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

/** A choice that is kept in the address. The first option is the default. @type {(name: string, options: string[], changed: () => void) => HTMLElement} */
export const setting = (name, options, changed) => choice(options, settingOf(name, options), (option) => {
  remember({ [name]: option === options[0] ? "" : option, before: "" });
  changed();
});

/** @type {(name: string, options: string[]) => string} */
export const settingOf = (name, options) => options.find((option) => option === here().state[name]) ?? options[0];

/** A field that is kept in the address, and takes effect once typing pauses. @type {(name: string, label: string, changed: () => void, type?: string) => HTMLInputElement} */
export function field(name, label, changed, type = "search") {
  let timer = 0;
  const input = h("input", { name, type, placeholder: label, "aria-label": label, autocapitalize: "none", spellcheck: "false" });
  input.value = here().state[name] ?? "";
  input.oninput = () => {
    remember({ [name]: input.value, before: "" });
    clearTimeout(timer);
    timer = setTimeout(changed, 200);
  };
  return input;
}

/** Links to the next page of a list, if it has a cursor, and back to the first. @param {string | false | undefined} before */
export function pager(before) {
  const { page, argument, state } = here();
  /** @type {(label: string, before: string) => HTMLElement} */
  const link = (label, before) => h("a", { href: address(page, argument, { ...state, before }) }, label);
  return Boolean(before || state.before) && h("p", "pager", state.before && link("← Newest", ""), before && link("Older →", before));
}

export const toasts = h("div", { class: "toasts", role: "status" });

/** Says for a while what was done. @param {Child[]} content */
export function toast(...content) {
  /** @type {HTMLElement} */
  const note = h("div", "toast", h("span", "", content), h("button", { class: "quiet", "aria-label": "Close", click: () => note.remove() }, "×"));
  toasts.replaceChildren(note);
  setTimeout(() => note.remove(), 8000);
}
