// A page's state is in its address, #/page/argument?name=value, so that Back, a reload and a shared link all keep it.

/** @param {Record<string, string>} parameters those that are empty are left out */
export const query = (parameters) => String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))).replace(/^(?=.)/, "?");

/** @type {(page: string, argument?: string, state?: Record<string, string>) => string} */
export const address = (page, argument = "", state = {}) => `#/${page}${argument && "/" + encodeURIComponent(argument)}${query(state)}`;

/** Arguments are ids and names, which need no decoding. */
export function here() {
  const [, page = "", argument = "", parameters = ""] = /^#\/([^/?]*)\/?([^/?]*)[^?]*\??(.*)$/.exec(location.hash) ?? [];
  return { page, argument, state: Object.fromEntries(new URLSearchParams(parameters)) };
}

/** Changes the address of the page that is shown, without leaving it. @type {(changes: Record<string, string>, argument?: string) => void} */
export function remember(changes, argument = here().argument) {
  const { page, state } = here();
  history.replaceState(history.state, "", address(page || "inbox", argument, { ...state, ...changes }));
}

/** Scrolls a page to where it was when the person left this entry of the history, as soon as it is long enough. @type {(page: HTMLElement, signal: AbortSignal) => void} */
export function keepScroll(page, signal) {
  const pane = () => page.querySelector(".side, .pane > .sheet") ?? page;
  const { entry = String(Math.random()) } = history.state ?? {};
  history.replaceState({ entry }, "");
  const wanted = Number(sessionStorage.getItem("scroll " + entry));
  const growth = new MutationObserver(() => {
    if (pane().scrollHeight - pane().clientHeight < wanted) return;
    pane().scrollTop = wanted;
    growth.disconnect();
  });
  if (wanted) growth.observe(page, { childList: true, subtree: true });
  page.addEventListener("scroll", ({ target }) => {
    if (target !== pane()) return;
    growth.disconnect();
    sessionStorage.setItem("scroll " + entry, String(Math.floor(pane().scrollTop)));
  }, { capture: true, signal });
}
