// The frame around the pages: who is logged in, and which page the address names.

import { Refusal, get, hasLogin, logIn, logOut } from "./api.js";
import { fill, h } from "./dom.js";
import { inboxPage } from "./inbox.js";
import { jobPage } from "./job.js";
import { bind, legend } from "./keys.js";
import { logPage } from "./log.js";
import { loginPage } from "./login.js";
import { overviewPage } from "./overview.js";
import { toasts } from "./parts.js";
import { sandboxPage } from "./sandbox.js";

/** @type {Record<string, {title: string, page: (visit: Visit) => HTMLElement}>} */
const pages = {
  inbox: { title: "Inbox", page: inboxPage },
  log: { title: "Live log", page: logPage },
  overview: { title: "Overview", page: overviewPage },
  sandbox: { title: "Sandbox", page: sandboxPage },
  job: { title: "Job", page: jobPage },
};
const tabs = ["inbox", "log", "overview", "sandbox"];

/** @type {Person | null} */
let who = null;
let visit = new AbortController();

/** @param {unknown} [why] the login ended or failed */
function askForLogin(why) {
  who = null;
  visit.abort();
  document.title = "Log in · Airlock";
  fill(document.body, loginPage(why, (person) => {
    who = person;
    route();
  }));
  document.querySelector("input")?.focus();
}

async function leave() {
  who = null;
  visit.abort();
  await logOut();
  askForLogin();
}

/** @type {(person: Person, current: string) => HTMLElement} */
function topBar(person, current) {
  return h("header", "top",
    h("a", { class: "brand", href: "#/inbox", "aria-label": "Airlock" }, h("img", { src: "icon.svg", alt: "" }), h("span", "", "Airlock")),
    h("nav", "", tabs.map((name) => h("a", { href: "#/" + name, "aria-current": name === current && "page" }, pages[name].title))),
    h("span", "person", person.name, h("span", "muted", " · " + person.role)),
    h("button", { id: "logout", class: "quiet", click: leave }, "Log out"));
}

async function route() {
  const [, wanted = "", argument = ""] = location.hash.split("/");
  try {
    if (wanted === "link") {
      history.replaceState(null, "", "#/inbox");
      who = await logIn({ link: argument });
      return route();
    }
    if (!who && hasLogin()) who = await get("me");
  } catch (error) {
    return askForLogin(error instanceof Refusal ? error : "the login failed");
  }
  if (!who) return askForLogin();
  visit.abort();
  visit = new AbortController();
  const name = Object.hasOwn(pages, wanted) ? wanted : "inbox";
  document.title = pages[name].title + " · Airlock";
  bind(visit.signal, "pages", Object.fromEntries(tabs.map((tab, i) => [i + 1, () => (location.hash = "#/" + tab)])));
  const page = pages[name].page({ who, argument, signal: visit.signal });
  fill(document.body, topBar(who, name), page, legend, toasts);
}

addEventListener("hashchange", route);
addEventListener("loggedout", (event) => who && askForLogin(/** @type {CustomEvent} */ (event).detail));
// Another tab has logged in or out, and requests now go under that name.
addEventListener("storage", () => location.reload());
route();
