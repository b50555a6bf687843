// Keeps the pass from `lull web --act`, and makes the buttons of controls.html work with it.
"use strict";

const pass = (() => {
  const KEY = "lull-pass";
  const caller = document.getElementById("ask")?.dataset.caller;
  let ending;

  // A browser that is told to store nothing refuses even to look.
  function stored() {
    try {
      return localStorage;
    } catch {
      return { getItem() {}, setItem() {}, removeItem() {} };
    }
  }

  function current() {
    const text = stored().getItem(KEY);
    return text?.startsWith(`${caller}:`) ? text : null;
  }

  function show() {
    const isThere = Boolean(current());
    if (isThere === document.documentElement.classList.contains("has-pass")) return;
    document.documentElement.classList.toggle("has-pass", isThere);
    dispatchEvent(new Event("passchange"));
  }

  function drop(text = stored().getItem(KEY)) {
    if (stored().getItem(KEY) === text) stored().removeItem(KEY);
    show();
  }

  // Returns the response, or throws an error whose message is for the reader.
  async function post(path) {
    const text = current();
    const options = {
      method: "POST",
      headers: { "Lull-Pass": text },
      credentials: "omit",
      referrerPolicy: "origin", // under the page's own policy, a browser may hide the Origin too
    };
    const response = await fetch(path, options).catch(() => null);
    if (response?.ok) return response;
    if (response?.status === 401) drop(text);
    const said = response ? (await response.text()).trim() : "The connection was lost.";
    const error = new Error(said.charAt(0).toUpperCase() + said.slice(1));
    throw Object.assign(error, { isAnswer: Boolean(response) });
  }

  // The server says how long the pass lasts, since this machine's clock may differ.
  async function check() {
    show();
    const text = current();
    const response = text && (await post("/api/pass").catch(() => null));
    if (!response) return;
    const leftMs = 1000 * (await response.json());
    clearTimeout(ending);
    ending = setTimeout(drop, leftMs, text);
    const format = { hour: "numeric", minute: "2-digit", timeZoneName: "short" };
    const until = new Date(Date.now() + leftMs).toLocaleTimeString([], format);
    document.getElementById("pass-end").textContent = `, can act until ${until}`;
  }

  const given = location.hash.match(/^#act=([\w.@:~-]+)$/);
  if (given) {
    stored().setItem(KEY, given[1]);
    history.replaceState(null, "", location.pathname + location.search);
  }
  document.getElementById("sign-out")?.addEventListener("submit", () => drop());
  addEventListener("storage", check);
  addEventListener("focus", check); // a timer does not run while the machine sleeps
  check();
  return { post, isThere: () => Boolean(current()) };
})();

// The page that asks to sign in goes on once another tab has done so.
if (document.getElementById("sign-in") && !/[?&](ticket|token)=/.test(location.search)) {
  addEventListener("focus", async () => {
    if ((await fetch("/api/signed-in").catch(() => null))?.ok) location.reload();
  });
}

(() => {
  const dialog = document.getElementById("ask");
  if (!dialog) return;
  const part = (name) => document.getElementById(`ask-${name}`);
  const { memory, time } = dialog.querySelector("form").elements;
  const outcome = document.getElementById("outcome");
  let asked; // a copy of the button's data, since a refresh may change the button
  let isBusy = false;

  const unique = () => crypto.getRandomValues(new Uint32Array(4)).join("");
  const element = (name, ...children) => {
    const made = document.createElement(name);
    made.append(...children);
    return made;
  };

  function tell(kind, ...paragraphs) {
    outcome.className = kind;
    outcome.firstElementChild.replaceChildren(...paragraphs.map((one) => element("p", one)));
  }

  function tellResult({ message, warnings, cluster }) {
    const link = Object.assign(element("a", `Open cluster ${cluster}`), {
      href: `/clusters/${cluster}`,
    });
    const cautions = warnings.map((text) => `Warning: ${text}`);
    tell(warnings.length ? "warned" : "done", message, ...cautions, ...(cluster ? [link] : []));
  }

  function showCommand() {
    const amount = memory.value.trim();
    const word = /^[\w.]+$/.test(amount) ? amount : `'${amount.replaceAll("'", "'\\''")}'`;
    const value = "timed" in asked ? time.value : word;
    part("command").textContent = asked.command.replace("{}", () => value);
  }

  function ask(trouble = "") {
    part("title").textContent = asked.title;
    part("effect").textContent = asked.effect;
    part("trouble").textContent = trouble;
    part("confirm").textContent = asked.label;
    part("confirm").className = `with-pass ${asked.style || "primary"}`;
    part("memory").hidden = !asked.memory;
    part("time").hidden = !("timed" in asked);
    showCommand();
    if (!dialog.open) dialog.showModal();
  }

  function setBusy(busy) {
    isBusy = busy;
    document.documentElement.classList.toggle("is-acting", busy);
    part("confirm").ariaDisabled = busy;
    if (busy) part("confirm").textContent = "Working…";
  }

  async function act() {
    const query = new URLSearchParams({ once: asked.once });
    if (asked.memory) query.set("memory", memory.value);
    if ("timed" in asked) query.set("time", time.value);
    setBusy(true);
    tell("");
    try {
      const result = await (await pass.post(`${asked.path}?${query}`)).json();
      dialog.close();
      tellResult(result);
      keepFocus();
    } catch (error) {
      // Without an answer it may have been done, so a second try keeps its number.
      if (error.isAnswer) asked.once = unique();
      if (dialog.open || !pass.isThere()) ask(error.message);
      else tell("refused", error.message);
    }
    setBusy(false);
  }

  // The refresh that shows the action's effect may take its button away.
  function keepFocus() {
    const button = document.activeElement;
    const watcher = new MutationObserver(() => {
      if (button.isConnected) return;
      watcher.disconnect();
      const rest = document.querySelector("#controls button") ?? outcome.lastElementChild;
      if (document.activeElement === document.body) rest.focus({ preventScroll: true });
    });
    watcher.observe(document.querySelector("main"), { childList: true, subtree: true });
  }

  // The second click of a double click could land on a button that has just appeared.
  const isRepeat = (event) => isBusy || event.detail > 1;

  document.addEventListener("click", (event) => {
    const button = event.target.closest("#controls button");
    if (!button || isRepeat(event)) return;
    const { dataset, textContent: label, className: style } = button;
    asked = { ...dataset, label, style, once: unique() };
    memory.value = asked.memory;
    if ("asks" in asked || !pass.isThere()) ask();
    else act();
  });
  for (const button of dialog.querySelectorAll("button")) {
    button.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  }
  dialog.addEventListener("input", showCommand);
  dialog.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!isBusy && pass.isThere()) act();
  });
  part("cancel").addEventListener("click", (event) => event.detail > 1 || dialog.close());
  outcome.lastElementChild.addEventListener("click", () => {
    tell("");
    document.querySelector("#controls button")?.focus({ preventScroll: true });
  });
})();
