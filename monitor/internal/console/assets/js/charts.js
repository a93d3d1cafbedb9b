// Column and bar charts, from plain elements so that their labels keep their size at any width.

import { h } from "./dom.js";
import { number } from "./format.js";
import { badge } from "./parts.js";

/** @typedef {{measure: Measure, label: string, tone: string}} Series */

/** The least round number that is at least n, and whose half is round too. @param {number} n */
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= n) ?? 10);
}

/**
 * @param {Charts} charts
 * @param {Series[]} series from the bottom up
 * @param {(n: number) => string} format
 * @param {"stacked" | "nested"} shape nested series each include the one before, as percentiles do
 */
export function columns({ edges, step, series: rows }, series, format, shape = "stacked") {
  const times = new Intl.DateTimeFormat(undefined, step > 3600 ? { month: "short", day: "numeric" } : { timeStyle: "short", hourCycle: "h23" });
  const when = (/** @type {number} */ column) => new Date(edges[column] * 1000);
  const values = edges.map((edge) => series.map(({ measure }) => rows.find((row) => row.edge === edge)?.[measure] ?? 0));
  const heights = values.map((column) => column.map((value, i) => (shape === "nested" && i > 0 ? value - column[i - 1] : value)));
  const highest = Math.max(...heights.map((column) => column.reduce((a, b) => a + b)));
  const top = highest > 0 ? ceiling(format === number ? Math.max(highest, 2) : highest) : 2;
  const plot = heights.map((column, i) => {
    const title = `${when(i).toLocaleString()}: ${series.map(({ label }, s) => `${label} ${format(values[i][s])}`).join(", ")}`;
    return h("div", { title }, column.map((height, s) => {
      const part = h("i", series[s].tone);
      part.style.height = `${(height / top) * 100}%`;
      return height > 0 && part;
    }));
  });
  return h("figure", { class: "chart", role: "img", "aria-label": `${series.map((s) => s.label).join(", ")} over time; the highest is ${format(highest)}` },
    h("div", "scale", [top, top / 2, 0].map((n) => h("span", "", format(n)))),
    h("div", "plot", plot),
    h("div", "times", [0, edges.length >> 1, edges.length - 1].map((i) => h("span", "", times.format(when(i))))),
    h("figcaption", "", series.map(({ label, tone }) => h("span", "", h("i", tone), label))));
}

/** @param {{label: string, value: number, text: string, mark?: string}[]} rows */
export function bars(rows) {
  const top = Math.max(...rows.map((row) => row.value)) || 1;
  return h("ul", "bars", rows.map(({ label, value, text, mark = "" }) => {
    const bar = h("i");
    bar.style.width = `${(value / top) * 100}%`;
    return h("li", "", h("span", { title: label }, badge(mark), label), h("span", "track", bar), h("span", "figure", text));
  }));
}
