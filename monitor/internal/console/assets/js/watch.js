// Keeps a part of a page up to date, and says so when it cannot.

import { passing, pause } from "./api.js";
import { h, update } from "./dom.js";
import { clock } from "./format.js";
import { cause } from "./parts.js";

/** After this many milliseconds, the person is told that an answer is late. */
export const patience = 4000;

/**
 * Runs work now, and again after each period while the page is in view. With a period of 0 it runs until it has worked
 * once. A failure leaves what was drawn in place, under a notice. Starting again aborts the run before, so an old
 * answer never follows a newer one.
 * @param {number} period in milliseconds
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<unknown>} work
 */
export function watch(period, signal, work) {
  const notice = h("div", "trouble");
  let turn = new AbortController();
  let since = "";

  /** @type {(tone: string, text: string) => void} */
  const warn = (tone, text) => update(notice, h("p", { class: "notice " + tone, role: "alert" }, text, since && ` What you see is from ${clock(since)}.`));

  async function again() {
    turn.abort();
    turn = new AbortController();
    const mine = AbortSignal.any([signal, turn.signal]);
    for (let first = true; !mine.aborted; first = false) {
      if (first || !document.hidden) {
        const late = setTimeout(() => mine.aborted || notice.firstChild || warn("warn", "No answer yet: the monitor or its audit is slow, or has stopped."), patience);
        try {
          await work(mine);
          since = new Date().toISOString();
          update(notice);
          if (!period) return;
        } catch (error) {
          if (!mine.aborted) warn("bad", cause(error));
          if (!period && !passing(error)) return;
        } finally {
          clearTimeout(late);
        }
      }
      await pause(notice.firstChild ? 2000 : period);
    }
  }

  queueMicrotask(again); // by then the caller has made what the work draws in
  return { notice, again };
}
