// The question that comes before anything is changed.

import { fill, h } from "./dom.js";
import { problem, toasts } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * Shows a question. If its action fails, the dialog stays open with all that was typed, and says why.
 * @param {{label: string, tone: string, signal: AbortSignal}} question
 * @param {(Child | Child[])[]} content
 * @param {() => Promise<Child[] | void>} act what it returns takes the question's place
 * @param {() => void} [closed]
 */
export function ask({ label, tone, signal }, content, act, closed) {
  const failure = h("div", "trouble");
  const caption = () => [label, h("kbd", "", "Enter")];
  const confirm = h("button", { id: "confirm", class: tone || "primary" }, caption());
  /** @param {string} text */
  const back = (text) => h("button", { type: "button", click: () => dialog.close() }, text, h("kbd", "", "Esc"));
  const fields = h("fieldset", "", h("h2", "", label + "?"), ...content, failure, h("div", "buttons", back("Back"), confirm));
  // Enter must confirm, also where there is no field.
  const focus = () => /** @type {HTMLElement} */ (fields.querySelector("input:not([type=checkbox], [type=radio])") ?? fields.querySelector(".buttons > :last-child")).focus();

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    fields.disabled = true;
    fill(confirm, "Working…");
    try {
      const report = await act();
      if (!report) return dialog.close();
      fill(fields, report, h("div", "buttons", back("Close")));
    } catch (error) {
      fill(failure, problem(error));
    }
    fields.disabled = false;
    fill(confirm, caption());
    focus();
  }

  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", {
    "aria-label": label,
    close() {
      dialog.remove();
      if (!signal.aborted) closed?.();
    },
    cancel: (event) => fields.disabled && event.preventDefault(),
  }, h("form", { submit }, fields));
  fill(toasts); // an earlier outcome could pass for this one's
  document.body.append(dialog);
  dialog.showModal();
  focus();
}

/** A box to tick, with its label. @param {string} id @param {string} text @returns {[HTMLInputElement, HTMLElement]} */
export function tick(id, text) {
  const box = h("input", { id, type: "checkbox" });
  return [box, h("label", "tick", box, text)];
}
