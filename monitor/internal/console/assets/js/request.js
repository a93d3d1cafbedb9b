// What a job was sent with, beyond what its result repeats. It is part of what runs, so a reviewer must see it.

import { verb } from "./api.js";
import { block, fill, h } from "./dom.js";
import { card, facts } from "./parts.js";
import { watch } from "./watch.js";

/** @type {(id: string, signal: AbortSignal) => Promise<JobRequest>} */
async function read(id, signal) {
  let json = "";
  for (let page = { data: "", next: 0, more: true }; page.more; json += page.data) page = await verb("request", { id, offset: page.next }, signal);
  return JSON.parse(json);
}

/** @param {string} base64 */
const decode = (base64) => new TextDecoder().decode(Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)));

/** @param {string | false | undefined} text */
const box = (text) => text && h("pre", { class: "command", tabindex: 0 }, block(text));

/** A card that stays empty for a request with nothing more. @type {(job: Job, signal: AbortSignal) => HTMLElement[]} */
export function sentWith(job, signal) {
  const place = h("div", "sent");
  const { notice } = watch(0, signal, async () => {
    const { command, code, argv = [], cwd, env = {}, stdin, stdin_base64 = "", files = {} } = await read(job.id, signal);
    const list = facts({
      "In full": box(job.command.endsWith("…") && (command || code || argv.map((word) => JSON.stringify(word)).join(" "))),
      Directory: cwd && cwd !== job.workspace && h("code", "", cwd),
      Variables: Object.entries(env).map(([name, value]) => h("div", "", h("code", "", `${name}=${value}`))),
      Input: box(stdin || decode(stdin_base64)),
      Files: Object.entries(files).map(([path, content]) => h("div", "", h("code", "", path), box(content))),
    });
    fill(place, list.firstChild && card("Sent with", "", list));
  });
  return [notice, place];
}
