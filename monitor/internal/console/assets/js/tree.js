// The changed paths as a tree that grows page by page. It knows nothing of the DOM.

import { relative } from "./format.js";

export class Entry {
  /** @type {Map<string, Entry> | null} */
  children = null;
  /** @type {Change | null} */
  change = null;
  /** How many files at or below it each operation touches. @type {Record<string, number>} */
  counts = {};
  /** Set once a person has folded or unfolded it. @type {boolean | null} */
  unfolded = null;
  files = 0;

  /**
   * @param {string} name
   * @param {Entry | null} parent
   */
  constructor(name, parent) {
    this.name = name;
    this.parent = parent;
  }

  /** A large directory starts folded, and so does git's own, so that they cannot bury the rest. */
  get open() {
    return this.unfolded ?? ((this.files <= 40 && this.name !== ".git") || this.parent?.children?.size === 1);
  }
}

/** @typedef {{entry: Entry, depth: number}} Row */

export class Tree {
  root = new Entry("", null);

  /** @param {string} workspace paths in it are shown relative to it */
  constructor(workspace) {
    this.workspace = workspace;
  }

  /** @param {string} path */
  relative(path) {
    return relative(path, this.workspace);
  }

  /** Adds a change. A path whose kind changed comes twice, and the later one stands. @param {Change} change */
  add(change) {
    let entry = this.root;
    for (const part of this.relative(change.path).split("/")) {
      const name = part || "/";
      const children = (entry.children ??= new Map());
      const child = children.get(name) ?? new Entry(name, entry);
      children.set(name, child);
      entry = child;
    }
    tally(entry, -1);
    entry.change = change;
    tally(entry, 1);
  }

  /** The rows in view: the unfolded tree or, with a filter, a flat list of what matches. @param {string} filter */
  rows(filter) {
    /** @type {Row[]} */
    const rows = [];
    const wanted = filter.toLowerCase();
    /** @type {(parent: Entry, depth: number) => void} */
    const walk = (parent, depth) => [...(parent.children?.values() ?? [])].sort((a, b) => Number(a.name === ".git") - Number(b.name === ".git")).forEach((entry) => {
      if (!wanted) rows.push({ entry, depth });
      else if (entry.change && this.relative(entry.change.path).toLowerCase().includes(wanted)) rows.push({ entry, depth: 0 });
      if (entry.children && (wanted || entry.open)) walk(entry, depth + 1);
    });
    walk(this.root, 0);
    return rows;
  }
}

/** @type {(entry: Entry, by: number) => void} */
function tally(entry, by) {
  const { change } = entry;
  if (!change || change.kind === "directory") return;
  for (let at = /** @type {Entry | null} */ (entry); at; at = at.parent) {
    at.counts[change.op] = (at.counts[change.op] ?? 0) + by;
    at.files += by;
  }
}
