// Keeps the page up to date. It fetches the page again and changes only what differs, so that
// the scroll position, the focus and whatever is being typed stay as they are.
"use strict";

const PATIENCE_MS = 15000;
const REFRESH_HEADERS = { "Lull-Refresh": "1", Accept: "text/html" };
const FILTERS = "form[role=search], main[data-live] form:not([method=post])";
const ROWS = "main :is(tbody tr, li, .desks a, .map a, svg a)";
const [LIVE, GONE, PAUSED] = ["Live", "", "Paused under the pointer"];
const [SILENT, LOST] = ["The pool is not answering", "Connection lost"];
const main = document.querySelector("main");
const indicator = document.getElementById("live");
const everyMs = 1000 * (main.dataset.live || 2);
const startedAsError = main.querySelector(".problem") !== null;
let updatedAt = new Date();

// The cookie has taken the link's place.
const address = new URL(location.href);
address.searchParams.delete("token");
address.searchParams.delete("ticket");
if (address.href !== location.href) history.replaceState(null, "", address);

// Nothing of the pool stays on the screen, even if the page that asks to sign in cannot be had.
function clear() {
  document.title = "Signed out · Lull";
  document.body.replaceChildren();
  location.reload();
}

async function clearIfSignedOut() {
  const response = await fetch("/api/signed-in").catch(() => null);
  if (response?.status === 401) clear();
}

// Signing out leads to the page that asks to sign in, and that tells the other tabs to look.
const tabs = new BroadcastChannel("signed-out");
if (document.getElementById("sign-in")) tabs.postMessage(null);
if (document.getElementById("sign-out")) {
  tabs.onmessage = clearIfSignedOut;
  addEventListener("pageshow", (event) => event.persisted && clearIfSignedOut());
  addEventListener("focus", clearIfSignedOut);
}

// After Back, a browser shows what was typed last, and not what the list was made for.
addEventListener("pageshow", (event) => {
  if (event.persisted || performance.getEntriesByType("navigation")[0]?.type === "back_forward") {
    setTimeout(() => document.querySelectorAll(FILTERS).forEach((form) => form.reset()));
  }
});

// Forms hold what is being typed, and data-keep marks what a script fills.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || !(old instanceof Element)) return old.replaceWith(fresh);
  if ([old, fresh].every((one) => one.matches("form, [data-keep]"))) return;
  if (old.matches("details, dialog")) fresh.toggleAttribute("open", old.open);
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// Children are paired by their ids, and those without one by their order among their like.
function morphChildren(old, fresh) {
  const kindOf = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const unpaired = new Map([...old.childNodes].map((child) => [kindOf(child), []]));
  [...old.childNodes].reverse().forEach((child) => unpaired.get(kindOf(child)).push(child));
  const pairs = [...fresh.childNodes].map((child) => [unpaired.get(kindOf(child))?.pop(), child]);
  [...unpaired.values()].flat().forEach((child) => child.remove());
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
    if (kept) morph(kept, child);
  }
}

// A row may move, and the focus goes with its link.
function update(fresh) {
  const focused = document.activeElement;
  const target = main.contains(focused) && focused.getAttribute("href");
  morph(main, fresh);
  if (target && document.activeElement.getAttribute("href") !== target) {
    main.querySelector(`a[href="${CSS.escape(target)}"]`)?.focus({ preventScroll: true });
  }
}

let pointer = null;
addEventListener("pointermove", (event) => (pointer = [event.clientX, event.clientY]));
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

// Where the row or the tile under the pointer leads.
function aimedAt() {
  const row = pointer && document.elementFromPoint(...pointer)?.closest(ROWS);
  return (row?.matches("a") ? row : row?.querySelector("a"))?.getAttribute("href");
}

// Undoes an update that takes a row from under the pointer. Nothing is drawn in between.
function updateUnlessAimedAt(fresh) {
  const aim = aimedAt();
  const [before, scrolled, focused] = [aim && main.cloneNode(true), scrollY, document.activeElement];
  update(fresh);
  if (!aim || aimedAt() === aim) return true;
  update(before);
  scrollTo(scrollX, scrolled);
  if (focused.isConnected) focused.focus({ preventScroll: true });
  return false;
}

function show(state) {
  const time = updatedAt.toLocaleTimeString([], { timeStyle: "long" });
  const text = state === LIVE || state === GONE ? state : `${state}. As of ${time}`;
  if (indicator.textContent !== text) indicator.textContent = text;
  document.body.classList.toggle("paused", state === PAUSED);
  document.body.classList.toggle("stale", state === SILENT || state === LOST);
}

async function refresh() {
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const response = await fetch(address, { headers: REFRESH_HEADERS, signal });
    if (response.status === 401) clear();
    // What the server has taken away must not stay on the screen. It may come back, though.
    const isGone = response.status === 403 || response.status === 404;
    if (!response.ok && !isGone) return SILENT;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (isGone) update(page.querySelector("main"));
    else if (!updateUnlessAimedAt(page.querySelector("main"))) return PAUSED;
    document.title = page.title;
    updatedAt = new Date();
    return isGone ? GONE : LIVE;
  } catch {
    return LOST;
  }
}

async function keepUp() {
  show(startedAsError ? SILENT : LIVE);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, everyMs));
    while (document.hidden) {
      await new Promise((resolve) =>
        document.addEventListener("visibilitychange", resolve, { once: true }),
      );
    }
    const state = await refresh();
    // An error page may have come without the navigation.
    if (state === LIVE && startedAsError) return location.reload();
    show(state);
  }
}

if (main.hasAttribute("data-live")) keepUp();
