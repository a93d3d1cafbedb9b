// The frame around the pages: who is logged in, and which page the address names.

import { here, keepScroll } from "./address.js";
import { adminPage, policyPage } from "./admin.js";
import { Refusal, get, hasLogin, logIn, logOut } from "./api.js";
import { fill, h } from "./dom.js";
import { inboxPage } from "./inbox.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { bind, legend } from "./keys.js";
import { logPage } from "./log.js";
import { loginPage } from "./login.js";
import { overviewPage } from "./overview.js";
import { toasts } from "./parts.js";
import { sandboxPage } from "./sandbox.js";
import { sessionPage } from "./session.js";
import { watch } from "./watch.js";

/** @type {Record<string, {title: string, page: (visit: Visit) => HTMLElement}>} */
const pages = {
  inbox: { title: "Inbox", page: inboxPage },
  log: { title: "Live log", page: logPage },
  overview: { title: "Overview", page: overviewPage },
  sandbox: { title: "Sandbox", page: sandboxPage },
  jobs: { title: "Jobs", page: jobsPage },
  admin: { title: "Admin", page: adminPage },
  job: { title: "Job", page: jobPage },
  session: { title: "Session", page: sessionPage },
  policy: { title: "Policy", page: policyPage },
};
const tabs = ["inbox", "log", "overview", "jobs", "sandbox", "admin"];

/** @type {Person | null} */
let who = null;
let visit = new AbortController();

/** @param {unknown} [why] the login ended or failed */
function askForLogin(why) {
  who = null;
  visit.abort();
  fill(toasts);
  document.title = "Log in · Airlock";
  fill(document.body, loginPage(why, enter));
  document.querySelector("input")?.focus();
}

/** @param {Person} person */
function enter(person) {
  who = person;
  route();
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
  const { page: wanted, argument } = here();
  visit.abort();
  visit = new AbortController();
  if (wanted === "link") {
    history.replaceState(null, "", "#/inbox");
    return logIn({ link: argument }).then(enter, (error) => askForLogin(error instanceof Refusal ? error : "the login failed"));
  }
  if (!who && !hasLogin()) return askForLogin();
  // A monitor that does not answer is no reason to ask for the login again.
  if (!who) return fill(document.body, h("main", "login", watch(0, visit.signal, (signal) => get("me", {}, signal).then(enter)).notice));
  const name = Object.hasOwn(pages, wanted) ? wanted : "inbox";
  document.title = pages[name].title + " · Airlock";
  bind(visit.signal, "pages", Object.fromEntries(tabs.map((tab, i) => [i + 1, () => (location.hash = "#/" + tab)])));
  const page = pages[name].page({ who, argument, signal: visit.signal });
  fill(document.body, topBar(who, name), toasts, page, legend);
  keepScroll(page, visit.signal);
}

addEventListener("hashchange", route);
addEventListener("loggedout", (event) => (who || !document.querySelector("form")) && askForLogin(/** @type {CustomEvent} */ (event).detail));
// Another tab has logged in or out, and requests now go under that name.
addEventListener("storage", (event) => event.storageArea === localStorage && location.reload());
route();
