// The file tree beside its diff.

import { fill, h } from "./dom.js";
import { bytes, count, number, words } from "./format.js";
import { bind } from "./keys.js";
import { card, empty } from "./parts.js";
import { readChanges } from "./subject.js";
import { diff } from "./text.js";
import { Tree } from "./tree.js";
import { VirtualList } from "./virtual.js";
import { watch } from "./watch.js";

/** @type {Record<string, string>} */
export const signs = { created: "+", modified: "~", renamed: "→", deleted: "−" };

/** The whole diff comes unasked only where the worker can write it in a moment. @param {Impact} i */
const small = (i) => i.bytes_written + i.bytes_deleted < 2e6 && i.files_created + i.files_modified + i.files_renamed + i.files_deleted <= 200;

/** @param {import("./tree.js").Entry} entry */
function measure({ children, counts, change }) {
  if (children) return Object.keys(signs).map((op) => counts[op] > 0 && h("span", op, signs[op] + number(counts[op])));
  return change?.kind === "file" && bytes(change.op === "deleted" ? change.old_size : change.size);
}

/** @type {(change: Change, tree: Tree) => string} */
function describe(change, tree) {
  const remoded = change.op === "modified" && change.mode !== change.old_mode;
  return [
    `${change.kind} ${change.op}`, change.old_path && "from " + tree.relative(change.old_path), change.link_target && "points to " + change.link_target,
    remoded && `mode ${change.old_mode.toString(8)} → ${change.mode.toString(8)}`, ...change.marks.map(words),
  ].filter(Boolean).join(" · ");
}

/** @type {(subject: Subject, signal: AbortSignal) => HTMLElement | false} */
export function files(subject, signal) {
  const { jobs, impact, archived } = subject;
  if (jobs.every((job) => job.change_status === "none" && !Object.values(job.impact ?? {}).some(Boolean))) return false;
  const ids = jobs.map((job) => job.id);
  const tree = new Tree(jobs[0].workspace);
  const filter = h("input", { id: "filter", type: "search", placeholder: "Filter paths", "aria-label": "Filter paths", input: () => layOut() });
  const progress = h("span", { id: "progress" });
  const viewer = h("div", "viewer");
  const list = new VirtualList({ class: "tree", role: "tree", tabindex: 0, "aria-label": "Changed files", keydown, click }, row);
  /** @type {import("./tree.js").Row[]} */
  let rows = [];
  let cursor = -1;
  let viewing = new AbortController();

  function layOut() {
    const current = rows[cursor]?.entry;
    rows = tree.rows(filter.value);
    cursor = current ? rows.findIndex(({ entry }) => entry === current) : -1;
    list.resize(rows.length);
  }

  /** @param {number} index */
  function row(index) {
    const { entry, depth } = rows[index];
    const { change } = entry;
    const folds = entry.children !== null && !filter.value;
    const name = filter.value && change ? tree.relative(change.path) : entry.name;
    const element = h("div", {
      id: "path-" + index, class: "row", role: "treeitem", "data-index": index, title: name,
      "aria-level": depth + 1, "aria-selected": String(index === cursor), "aria-expanded": folds && String(entry.open),
    },
      h("span", "fold", folds && (entry.open ? "▾" : "▸")),
      change ? h("span", { class: "sign " + change.op, title: change.op }, signs[change.op]) : h("span", "sign"),
      h("code", "", name + ((folds || change?.kind === "directory") && name !== "/" ? "/" : "")),
      h("span", "measure", measure(entry)));
    element.style.setProperty("--depth", String(Math.min(depth, 12)));
    return element;
  }

  /** @param {Change} [change] or all of them */
  function view(change) {
    viewing.abort();
    viewing = new AbortController();
    fill(viewer,
      change && h("div", "caption", h("span", "", h("code", "", tree.relative(change.path)), h("span", "muted", describe(change, tree))), !archived && h("button", { click: () => view() }, "All files")),
      !archived && diff(ids, change?.path ?? "", AbortSignal.any([signal, viewing.signal])));
    // On a phone the diff is below the tree.
    viewer.classList.toggle("chosen", Boolean(change));
    if (change) viewer.scrollIntoView({ block: "nearest" });
  }

  /** @param {number} index */
  function point(index) {
    cursor = Math.max(Math.min(index, rows.length - 1), 0);
    list.element.setAttribute("aria-activedescendant", "path-" + cursor);
    list.reveal(cursor);
  }

  /** @param {boolean} [unfolded] or the opposite of what it is */
  function activate(unfolded) {
    const entry = rows[cursor]?.entry;
    const folds = entry?.children && !filter.value;
    if (folds) {
      entry.unfolded = unfolded ?? !entry.open;
      layOut();
    }
    // A directory that took the place of a file has a diff of its own.
    if (entry?.change && unfolded !== false && (!folds || entry.change.kind !== "directory" || entry.change.op === "modified")) view(entry.change);
  }

  /** @param {MouseEvent} event */
  function click(event) {
    const index = event.target instanceof Element && event.target.closest(".row")?.getAttribute("data-index");
    if (!index) return;
    point(Number(index));
    activate();
  }

  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const action = {
      ArrowDown: () => point(cursor + 1), ArrowUp: () => point(cursor - 1), PageDown: () => point(cursor + 15), PageUp: () => point(cursor - 15),
      Home: () => point(0), End: () => point(rows.length), ArrowRight: () => activate(true), ArrowLeft: () => activate(false), Enter: () => activate(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  // A batch's tree is its net change. After a failure, loading goes on from where it was.
  let offset = 0;
  const loading = watch(0, signal, async () => {
    for (let more = true; more; ) {
      const page = await readChanges(subject, offset, signal);
      for (const change of page.changes) tree.add(change);
      offset += page.changes.length;
      more = page.changes.length > 0 && offset < page.total;
      fill(progress, more ? `Loaded ${number(offset)} of ${number(page.total)}…` : count(offset, "change"));
      layOut();
    }
  });
  if (archived) fill(viewer, empty("The audit keeps the paths, but not their content."));
  else if (!impact || small(impact)) view();
  else fill(viewer, empty("This change set is large. Choose a file to see its diff."));
  bind(signal, "files (then arrows and Enter)", {
    f() {
      list.element.focus();
      point(cursor);
    },
  });
  bind(signal, "filter", { "/": () => filter.focus() });
  return card("Files", progress, loading.notice, h("div", "files", h("div", "paths", filter, list.element), viewer));
}
