// Requests to the monitor. Each carries the proof that the login gave, without which the cookie opens nothing.

import { query } from "./address.js";

const proofKey = "airlock.proof";

export class Refusal extends Error {
  /** @param {{code: string, message: string}} cause */
  constructor(cause) {
    super(cause.message);
    this.code = cause.code;
  }
}

/** A connection that fails, even in the middle of an answer, is worth another try. @type {(error: Error) => never} */
function unanswered(error) {
  throw error.name === "AbortError" ? error : new Refusal({ code: "unavailable", message: "the monitor does not answer; see 'airlock status'" });
}

/**
 * @param {string} path
 * @param {object} [body] makes it a POST
 * @param {AbortSignal} [signal]
 */
async function request(path, body, signal) {
  const headers = { "Airlock-Proof": localStorage.getItem(proofKey) ?? "", "Content-Type": "application/json" };
  const response = await fetch("/api/" + path, { method: body ? "POST" : "GET", body: body && JSON.stringify(body), headers, signal }).catch(unanswered);
  if (response.ok) return response;
  const refusal = new Refusal(await response.json().catch(() => ({ code: "unavailable", message: `the server answered with status ${response.status}` })));
  if (response.status === 401) dispatchEvent(new CustomEvent("loggedout", { detail: refusal.message }));
  throw refusal;
}

/** Parameters that are empty are left out. @type {(path: string, parameters: Record<string, string>, signal?: AbortSignal) => Promise<any>} */
export async function get(path, parameters, signal) {
  const lost = AbortSignal.timeout(90e3); // a connection can die without a word
  return (await request(path + query(parameters), undefined, signal ? AbortSignal.any([signal, lost]) : lost)).json().catch(unanswered);
}

/** Sends a verb of airlock.v1.job. @type {(name: string, body: object, signal?: AbortSignal) => Promise<any>} */
export const verb = async (name, body, signal) => (await request("job/" + name, body, signal)).json().catch(unanswered);

/**
 * Reads an answer in JSON Lines as it arrives.
 * @param {string} path
 * @param {object | undefined} body
 * @param {AbortSignal} signal
 * @param {(line: any) => void} each
 */
export async function stream(path, body, signal, each) {
  const reader = (await request(path, body, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; reader; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) each(JSON.parse(line));
  }
}

export const hasLogin = () => localStorage.getItem(proofKey) !== null;

/** @param {{name: string, token: string} | {link: string}} credentials */
export async function logIn(credentials) {
  const { proof, ...who } = await (await request("login", credentials)).json();
  localStorage.setItem(proofKey, proof);
  return /** @type {Person} */ (who);
}

export async function logOut() {
  localStorage.removeItem(proofKey);
  sessionStorage.clear();
  await request("logout", {}).catch(() => {}); // without the proof, the cookie is useless anyway
}

/** @type {(milliseconds: number) => Promise<void>} */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Whether a request may work if it is sent again. @param {unknown} error */
export const passing = (error) => error instanceof Refusal && (error.code === "unavailable" || error.code === "rate_limited");
