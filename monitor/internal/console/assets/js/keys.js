// Single-key shortcuts. The footer lists exactly those that work at the moment.

import { fill, h } from "./dom.js";

/** @typedef {{label: string, actions: Record<string, () => void>}} Binding */

/** @type {Set<Binding>} */
const bindings = new Set();

export const legend = h("footer", { class: "legend", "aria-label": "Keyboard shortcuts" });

function draw() {
  fill(legend, [...bindings].map(({ label, actions }) => h("span", "", Object.keys(actions).map((key) => h("kbd", "", key)), label)));
}

/** @type {(signal: AbortSignal, label: string, actions: Binding["actions"]) => void} */
export function bind(signal, label, actions) {
  if (signal.aborted) return;
  const binding = { label, actions };
  bindings.add(binding);
  signal.addEventListener("abort", () => {
    bindings.delete(binding);
    draw();
  });
  draw();
}

addEventListener("keydown", (event) => {
  const field = event.target instanceof HTMLElement && event.target.matches("select, input:not([type=checkbox])") ? event.target : null;
  if (document.querySelector("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (field) {
    if (event.key !== "Escape") return;
    event.preventDefault(); // the browser would empty a filter, and tell nobody
    return field.blur();
  }
  const action = [...bindings].findLast(({ actions }) => Object.hasOwn(actions, event.key))?.actions[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});
