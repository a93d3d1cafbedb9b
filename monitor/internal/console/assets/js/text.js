// Diffs and output, which may be of any size, a screenful at a time.

import { verb } from "./api.js";
import { add, block, fill, h } from "./dom.js";
import { empty, problem } from "./parts.js";

const linesAtOnce = 1500;

/**
 * @param {(offset: number) => Promise<Chunk>} read
 * @param {(line: string) => HTMLElement | null} render
 * @param {string} nothing what to say if there is no text
 */
function paged(read, render, nothing) {
  const body = h("div", "lines");
  const end = h("div", "", empty("Loading…"));
  /** @type {string[]} */
  let lines = [];
  let page = { data: "", next: 0, more: true };
  let rest = "";
  let busy = false;

  async function more() {
    busy = true;
    try {
      if (!lines.length) {
        page = await read(page.next);
        lines = (rest + page.data).split("\n");
        rest = lines.pop() ?? "";
        // A line that outgrows a page is shown in pieces.
        if (rest && (!page.more || !lines.length)) [lines, rest] = [[...lines, rest], ""];
      }
      add(body, lines.splice(0, linesAtOnce).map(render));
      fill(end, (lines.length > 0 || page.more) && h("button", { class: "more", click }, "There is more: show it"), !body.firstChild && empty(nothing));
    } catch (error) {
      fill(end, problem(error));
    }
    busy = false;
  }

  function click() {
    fill(end, empty("Loading…"));
    more();
  }

  more();
  return {
    element: h("div", { class: "text", tabindex: 0 }, body, end),
    /** Reads what has been added, if all before it is shown. */
    follow: () => void (busy || lines.length || page.more || more()),
  };
}

/** @type {(id: string, stream: string, signal: AbortSignal) => ReturnType<typeof paged>} */
export const output = (id, stream, signal) =>
  paged((offset) => verb("logs", { id, stream, offset }, signal), (line) => h("div", "plain", block(line)), `Nothing on ${stream}.`);

/** @type {(ids: string[], path: string, signal: AbortSignal) => HTMLElement} */
export function diff(ids, path, signal) {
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

  return paged((offset) => verb("diff", { ids, path, offset }, signal), render, "No content differs.").element;
}
