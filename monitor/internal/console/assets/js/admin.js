// What operators and reviewers have set up, and the record of it.

import { address, here } from "./address.js";
import { get, verb } from "./api.js";
import { ask } from "./dialog.js";
import { block, h, update } from "./dom.js";
import { amount, clip, number, when, words } from "./format.js";
import { bind } from "./keys.js";
import { badge, card, choice, empty, field, jobLink, pager, policyLink, sessionLink, table, toast } from "./parts.js";
import { diffLines } from "./text.js";
import { watch } from "./watch.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {(turn: AbortSignal, visit: Visit, again: () => void) => Promise<Child[]>} Section */

/** The same as the query's limit. */
const eventsAtOnce = 100;

/** Whether a row of a list that came whole has each word of the filter. @param {unknown[]} values */
const wanted = (...values) => (here().state.text ?? "").toLowerCase().split(/\s+/).every((word) => values.join(" ").toLowerCase().includes(word));

/** @type {Section} */
async function events(turn) {
  const { text, before } = here().state;
  /** @type {AdminEvent[]} */
  const rows = await get("history/admin", { text, before }, turn);
  /** @param {AdminEvent} e */
  const subject = (e) => [e.job_id && e.subject === e.job_id ? jobLink(e.job_id) : e.subject, e.policy_version && [" ", policyLink(e.subject, e.policy_version)]].flat();
  return [
    card("What people did", "newest first", rows.length
      ? table(["Time", "Actor", "Action", "Subject", "Detail"],
        rows.map((e) => [h("time", "", when(e.time)), e.actor, words(e.action) + (e.count > 1 ? ` × ${number(e.count)}` : ""), subject(e), h("span", "muted", clip(e.detail, 300))]),
        rows.map((e) => e.time))
      : empty("No event matches.")),
    pager(rows.length === eventsAtOnce && rows[eventsAtOnce - 1].time),
  ];
}

/** @type {Section} */
async function users(turn) {
  const rows = /** @type {User[]} */ (await get("users", {}, turn)).filter((u) => wanted(u.name, u.role, u.revoked && "revoked", u.paused && "paused"));
  return [card("Users", "", rows.length
    ? table(["Name", "Role", "State", "Spent today"], rows.map((u) => [
      u.policy ? h("a", { href: address("jobs", "", { agent: u.name }), title: "Its jobs" }, u.name) : u.name, u.role,
      [badge(u.revoked ? "revoked" : u.paused ? "paused" : "active"), h("div", "muted", u.paused)], u.policy && amount(u.spent),
    ]), rows.map((u) => u.name))
    : empty("No user matches."))];
}

/** @type {Section} */
async function policies(turn) {
  const rows = /** @type {User[]} */ (await get("users", {}, turn)).filter((u) => u.policy && wanted(u.name, u.policy));
  return [card("Policies", "each with its history", rows.length
    ? table(["Agent", "In force"], rows.map((u) => [h("a", { href: address("policy", u.name) }, u.name), policyLink(u.name, u.policy)]), rows.map((u) => u.name))
    : empty("No agent matches."))];
}

/** @type {Section} */
async function grants(turn, { who, signal }, again) {
  /** @type {Grant[]} */
  const all = [];
  for (let more = true; more; ) {
    const page = await verb("grants", { offset: all.length }, turn);
    more = all.push(...page.grants) < page.total && page.grants.length > 0;
  }
  /** @param {Grant} g */
  const revoke = (g) => ask({ label: "Revoke", tone: "danger", signal }, [h("p", "", h("b", "", g.agent), ` will need approval again for: ${g.effect?.description}.`)], async () => {
    await verb("revoke", { id: g.id });
    toast("The grant is revoked.");
  }, again);
  const rows = all.filter((g) => wanted(g.id, g.agent, g.session, g.author, g.effect?.description));
  return [card("Remembered approvals", "", rows.length
    ? table(["Agent", "May", "Scope", "Given by", "Given", ""], rows.map((g) => [
      g.agent, g.effect?.description, [g.session ? ["session ", sessionLink(g)] : "always", g.expires_at && h("div", "muted", "until " + when(g.expires_at))].flat(),
      g.author, jobLink(g.job_id, when(g.created_at)), who.role === "reviewer" && h("button", { class: "danger", click: () => revoke(g) }, "Revoke"),
    ]), rows.map((g) => g.id))
    : empty(all.length ? "No grant matches." : "No approval is remembered. A reviewer can choose that when approving."))];
}

/** @type {Record<string, Section>} */
const sections = { events, users, policies, grants };

/** @param {Visit} visit */
export function adminPage(visit) {
  const name = Object.hasOwn(sections, visit.argument) ? visit.argument : "events";
  const results = h("div", "stack");
  const reading = watch(5000, visit.signal, async (turn) => update(results, await sections[name](turn, visit, () => reading.again())));
  const filter = field("text", "Filter", reading.again);
  bind(visit.signal, "filter", { "/": () => filter.focus() });
  return h("main", "page", h("div", "sheet",
    h("div", "toolbar", h("h1", "", "Administration"), filter, choice(Object.keys(sections), name, (chosen) => (location.hash = address("admin", chosen)))),
    reading.notice, results));
}

/** @param {string} text */
const listing = (text) => h("div", { class: "text", tabindex: 0 }, h("div", "lines", h("div", "plain", block(text))));

/** An agent's policy, and each change to it. The address may name the version to show whole. @param {Visit} visit */
export function policyPage({ argument: agent, signal }) {
  const [shown, past] = [h("div", "stack"), h("div", "stack")];
  const path = "policy/" + encodeURIComponent(agent);
  const reading = watch(10e3, signal, async (turn) => {
    /** @type {{version: string, text: string}} */
    const current = await get(path, {}, turn);
    const { version = current.version } = here().state;
    // The policy in force needs no audit, so it is drawn first.
    if (version === current.version) update(shown, card("In force", policyLink(agent, version), listing(current.text)));
    /** @type {PolicyVersion[]} */
    const versions = await get(path + "/history", {}, turn);
    const text = versions.find((v) => v.version === version)?.text;
    if (version !== current.version) {
      update(shown, card("An earlier version", [policyLink(agent, version), h("a", { href: address("policy", agent) }, "See the one in force")],
        text ? listing(text) : empty("It is not in the history here; try 'airlock policy show' with its hash.")));
    }
    update(past, card("History", "newest first", !versions.length && empty("No change is on record."), versions.map((v) => h("div", { class: "version", "data-key": v.time },
      h("p", "", h("time", "", when(v.time)), " ", h("b", "", v.actor), " set ", policyLink(agent, v.version), v.diff === "" && h("span", "muted", ", with no change")),
      v.diff && h("div", "text", h("div", "lines", v.diff.trimEnd().split("\n").map(diffLines())))))));
  });
  return h("main", "page", h("div", "sheet", h("h1", "", "Policy of " + agent), reading.notice, h("div", "pair", past, shown)));
}
