// The login form.

import { logIn } from "./api.js";
import { fill, h } from "./dom.js";
import { problem } from "./parts.js";

/** @type {(why: unknown, done: (who: Person) => void) => HTMLElement} */
export function loginPage(why, done) {
  const name = h("input", { id: "name", required: true, autocomplete: "username", autocapitalize: "none", spellcheck: "false" });
  const token = h("input", { id: "token", required: true, type: "password", autocomplete: "current-password" });
  const failure = h("div", "", why ? problem(why) : null);

  /** @param {SubmitEvent} event */
  function submit(event) {
    event.preventDefault();
    // People paste the whole nats_url, since that is what they were given.
    const secret = /:\/\/[^:]+:([^@]+)@/.exec(token.value)?.[1] ?? token.value;
    logIn({ name: name.value, token: secret }).then(done, (error) => fill(failure, problem(error)));
  }

  return h("main", "login", h("form", { class: "card", submit },
    h("h1", "brand", h("img", { src: "icon.svg", alt: "" }), "Airlock"),
    h("label", "", "Name", name),
    h("label", "", "Token, or the NATS address that holds it", token),
    failure,
    h("button", "primary", "Log in"),
    h("p", "muted", "If Airlock runs on your machine, ", h("code", "", "airlock console"), " prints a link that logs you in.")));
}
