// Diffs and output, which may be of any size, a screenful at a time.

import { verb } from "./api.js";
import { add, block, fill, h } from "./dom.js";
import { empty } from "./parts.js";
import { watch } from "./watch.js";

const linesAtOnce = 1500;
/** How many lines are kept while output is followed. */
const linesFollowed = 5000;

/**
 * @param {(offset: number, signal: AbortSignal) => Promise<Chunk>} read
 * @param {(line: string) => HTMLElement | null} render
 * @param {string} nothing what to say if there is no text
 * @param {AbortSignal} signal
 * @param {boolean} following whether the text is still being written, so that its end is wanted
 */
function paged(read, render, nothing, signal, following = false) {
  const [start, body, end] = [h("div"), h("div", "lines"), h("div", "", empty("Loading…"))];
  /** @type {string[]} */
  let lines = [];
  let page = { data: "", next: 0, more: true };
  /** The last line while it has no end, and what shows it meanwhile. */
  let rest = "";
  /** @type {HTMLElement | null} */
  let unfinished = null;
  let busy = true;

  const atEnd = () => element.scrollHeight - element.scrollTop - element.clientHeight < 30;
  const unread = () => lines.length > 0 || page.more;

  const reading = watch(0, signal, async (mine) => {
    const pinned = following && atEnd();
    busy = true;
    fill(end, !body.firstChild && end.firstChild);
    do {
      if (!lines.length) {
        page = await read(page.next, mine);
        lines = (rest + page.data).split("\n");
        rest = lines.pop() ?? "";
        // A line that outgrows a page is shown in pieces.
        if (page.more && !lines.length) [lines, rest] = [[rest], ""];
      }
      unfinished?.remove();
      add(body, lines.splice(0, linesAtOnce).map(render), (unfinished = rest && !unread() ? render(rest) : null));
      if (pinned && body.childElementCount > linesFollowed) {
        for (const line of [...body.children].slice(0, -linesFollowed)) line.remove();
        fill(start, empty("Earlier lines are not shown here; 'airlock logs' has them all."));
      }
    } while (pinned && unread());
    fill(end, unread() && h("button", { class: "more", click: () => reading.again() }, "There is more: show it"), !body.firstChild && empty(nothing));
    if (pinned) element.scrollTop = element.scrollHeight;
    busy = false;
  });
  /** @type {HTMLElement} */
  const element = h("div", { class: "text", tabindex: 0 }, start, body, end, reading.notice);
  return {
    element,
    /** Reads what has been added, if all before it is shown. */
    follow: () => void (busy || unread() || reading.again()),
  };
}

/** @type {(id: string, stream: string, running: boolean, signal: AbortSignal) => ReturnType<typeof paged>} */
export const output = (id, stream, running, signal) =>
  paged((offset, mine) => verb("logs", { id, stream, offset }, mine), (line) => h("div", "plain", block(line)), `Nothing on ${stream}.`, signal, running);

/** Returns what draws the lines of one diff, in their order. */
export function diffLines() {
  let [inHunk, before, after] = [false, 0, 0];

  /** A file's content always has a sign before it, so it cannot pass for a heading. @param {string} line */
  function render(line) {
    const hunk = /^@@ -(\d+)(?:,\d+)? \+(\d+)/.exec(line);
    if (hunk) {
      [inHunk, before, after] = [true, Number(hunk[1]), Number(hunk[2])];
      return h("div", "hunk", line);
    }
    if (line.startsWith("diff --git ")) {
      inHunk = false;
      return h("div", "heading", /^diff --git a\/(.*) b\/\1$/.exec(line)?.[1] ?? line.slice("diff --git ".length));
    }
    if (!inHunk) return /^(---|\+\+\+|index) /.test(line) ? null : h("div", "note", line);
    const kind = { "+": "plus", "-": "minus", " ": "same" }[line[0]];
    if (!kind) return h("div", "note", line);
    return h("div", { class: "code " + kind, "data-before": kind === "plus" ? "" : before++, "data-after": kind === "minus" ? "" : after++ }, h("span", "", block(line)));
  }

  return render;
}

/** @type {(ids: string[], path: string, signal: AbortSignal) => HTMLElement} */
export const diff = (ids, path, signal) => paged((offset, mine) => verb("diff", { ids, path, offset }, mine), diffLines(), "No content differs.", signal).element;
