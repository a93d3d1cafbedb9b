// Requests to the monitor. Each carries the proof that the login gave, without which the cookie opens nothing.

const proofKey = "airlock.proof";

export class Refusal extends Error {
  /** @param {{code: string, message: string}} cause */
  constructor(cause) {
    super(cause.message);
    this.code = cause.code;
  }
}

/**
 * @param {string} path
 * @param {object} [body] makes it a POST
 * @param {AbortSignal} [signal]
 */
async function request(path, body, signal) {
  const headers = { "Airlock-Proof": localStorage.getItem(proofKey) ?? "", "Content-Type": "application/json" };
  const response = await fetch("/api/" + path, { method: body ? "POST" : "GET", body: body && JSON.stringify(body), headers, signal }).catch((error) => {
    throw signal?.aborted ? error : new Refusal({ code: "unavailable", message: "the monitor does not answer; see 'airlock status'" });
  });
  if (response.ok) return response;
  const refusal = new Refusal(await response.json().catch(() => ({ code: "unavailable", message: `the server answered with status ${response.status}` })));
  if (response.status === 401) dispatchEvent(new CustomEvent("loggedout", { detail: refusal.message }));
  throw refusal;
}

/** @type {(path: string, signal?: AbortSignal) => Promise<any>} */
export const get = async (path, signal) => (await request(path, undefined, signal)).json();

/** Sends a verb of airlock.v1.job. @type {(name: string, body: object, signal?: AbortSignal) => Promise<any>} */
export const verb = async (name, body, signal) => (await request("job/" + name, body, signal)).json();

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
  await request("logout", {}).catch(() => {}); // without the proof, the cookie is useless anyway
}

/** @type {(milliseconds: number) => Promise<void>} */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Runs work now, and again after each period while the page is in view.
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} work
 * @param {(error: unknown) => void} failed
 */
export async function poll(milliseconds, signal, work, failed) {
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) await work().catch((error) => signal.aborted || failed(error));
    await pause(milliseconds);
  }
}
