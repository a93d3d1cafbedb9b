// The stream of what jobs do. A browser opens only six connections to a server, so its tabs share one.

import { pause, stream } from "./api.js";

/** The monitor sends a frame every two seconds. A connection that is silent for this long is given up. */
const silence = 15e3;

/** @type {(signal: AbortSignal, hear: (frame: Frame) => void) => void} */
export function follow(signal, hear) {
  const tabs = new BroadcastChannel("live");
  tabs.onmessage = ({ data }) => hear(data);
  signal.addEventListener("abort", () => tabs.close());
  // Plain HTTP from another machine has no locks. There, each tab reads for itself while it is in view.
  const reads = () => navigator.locks || !document.hidden;

  async function read() {
    for (; !signal.aborted; await pause(1000)) {
      if (!reads()) continue;
      const connection = new AbortController();
      let timer = setTimeout(() => connection.abort(), silence);
      await stream("live", undefined, AbortSignal.any([signal, connection.signal]), (frame) => {
        clearTimeout(timer);
        timer = setTimeout(() => connection.abort(), reads() ? silence : 0);
        if (navigator.locks) tabs.postMessage(frame);
        hear(frame);
      }).catch(() => {}); // whatever the cause, the answer is to connect again
      if (signal.aborted) return; // the next tab need not wait for the lock
    }
  }

  if (navigator.locks) navigator.locks.request("live", { signal }, read).catch(() => {}); // it fails only if the page is left
  else read();
}
