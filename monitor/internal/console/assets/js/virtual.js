// A list of any length, of which only the rows in view exist.

import { fill, h } from "./dom.js";

const spare = 8;

export class VirtualList {
  #rows = h("div", { class: "rows", role: "none" });
  #space = h("div", { class: "space", role: "none" }, this.#rows);
  #length = 0;
  #height = matchMedia("(pointer: coarse)").matches ? 36 : 26;
  #row;

  /**
   * @param {Record<string, any>} attributes of the element that scrolls
   * @param {(index: number) => HTMLElement} row
   */
  constructor(attributes, row) {
    this.#row = row;
    this.element = h("div", { ...attributes, scroll: () => this.draw() }, this.#space);
    this.element.style.setProperty("--row", this.#height + "px");
  }

  /** @param {number} length */
  resize(length) {
    this.#length = length;
    this.#space.style.height = length * this.#height + "px";
    this.draw();
  }

  /** @param {number} index */
  reveal(index) {
    const { scrollTop, clientHeight } = this.element;
    const top = index * this.#height;
    this.element.scrollTop = Math.min(Math.max(scrollTop, top + this.#height - clientHeight), top);
    this.draw();
  }

  draw() {
    const first = Math.max(Math.floor(this.element.scrollTop / this.#height) - spare, 0);
    const count = Math.min(Math.ceil(innerHeight / this.#height) + 2 * spare, this.#length - first);
    this.#rows.style.top = first * this.#height + "px";
    fill(this.#rows, Array.from({ length: count }, (_, i) => this.#row(first + i)));
  }
}
