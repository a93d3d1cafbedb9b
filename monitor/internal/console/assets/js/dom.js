// The only place where text enters the page. Every string becomes text nodes,
// and a character that could hide or reorder others is spelled out.

/** @typedef {Node | string | number | false | null | undefined} Child */

const hidden = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/** @param {string} character */
function spell(character) {
  const named = { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[character];
  const hex = (character.codePointAt(0) ?? 0).toString(16);
  if (named) return named;
  if (hex.length <= 2) return "\\x" + hex.padStart(2, "0");
  return hex.length <= 4 ? "\\u" + hex.padStart(4, "0") : "\\U" + hex.padStart(8, "0");
}

/**
 * @param {string} text
 * @param {string} keep the characters that may stay as they are
 */
function visible(text, keep) {
  const nodes = document.createDocumentFragment();
  const pieces = text.split(new RegExp(`((?:${keep ? `(?![${keep}])` : ""}${hidden.source}){1,256})`, "u"));
  pieces.forEach((piece, i) => {
    if (i % 2 === 0) return piece && nodes.append(piece);
    const mark = nodes.appendChild(document.createElement("span"));
    mark.className = "escape";
    mark.textContent = piece.replace(hidden, spell);
  });
  return nodes;
}

/** Text that keeps its line breaks and tabs. @param {string} text */
export const block = (text) => visible(text, "\n\t");

/**
 * Adds children to an element.
 * @template {Element} E
 * @param {E} element
 * @param {(Child | Child[])[]} children
 */
export function add(element, ...children) {
  for (const child of children.flat()) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(visible(String(child), ""));
  }
  return element;
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  add(element, ...children);
}

/**
 * Makes an element's children look like these, but keeps the nodes that are there, and with them focus, selection and
 * scrolling. A child with a data-key is matched by that, and any other by its place. The children must be newly made.
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export const update = (element, ...children) => patch(element, add(document.createElement("div"), ...children));

/** @type {(old: Node, model: Node) => void} */
function patch(old, model) {
  if (!(old instanceof HTMLElement && model instanceof HTMLElement)) return void (old.nodeValue === model.nodeValue || (old.nodeValue = model.nodeValue));
  const alike = Map.groupBy([...old.childNodes].reverse(), identity);
  const pairs = [...model.childNodes].map((wanted) => ({ wanted, kept: alike.get(identity(wanted))?.pop() }));
  for (const unwanted of [...alike.values()].flat()) unwanted.remove();
  let next = old.firstChild;
  for (const { wanted, kept } of pairs) {
    if (kept instanceof HTMLElement && wanted instanceof HTMLElement) copyAttributes(kept, wanted);
    if (kept) patch(kept, wanted);
    if (next && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? wanted, next);
  }
}

/** @param {Node} node */
const identity = (node) => (node instanceof HTMLElement ? `${node.nodeName} ${node.dataset.key ?? node.className}` : node.nodeName);

/** @type {(to: HTMLElement, from: HTMLElement) => void} */
function copyAttributes(to, from) {
  for (const name of to.getAttributeNames()) if (!from.hasAttribute(name)) to.removeAttribute(name);
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) === value) continue;
    if (name === "style") to.style.cssText = value; // the content policy forbids setting it as an attribute
    else to.setAttribute(name, value);
  }
  to.onclick = from.onclick;
}

/**
 * Makes an element. A function among the attributes listens for the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string | number | boolean | ((event: any) => unknown)>} attributes or just the class
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = "", ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes || false } : attributes)) {
    if (typeof value === "function") Object.assign(element, { ["on" + name]: value });
    else if (value !== false) element.setAttribute(name, value === true ? "" : String(value).replace(hidden, spell));
  }
  return add(element, ...children);
}
