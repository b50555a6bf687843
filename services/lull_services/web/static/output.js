// Fills a job's page with the ends of its files. A running job's are read every 2 seconds, and any
// other's once, and again when the job changes or the reader asks.
"use strict";

(() => {
  const EVERY_MS = 2000;
  const AFTER_TROUBLE_MS = 15000;
  const section = () => document.getElementById("output");
  const holder = () => document.getElementById("output-seen");
  const partsOf = (root) => [...root.querySelectorAll("[data-part]")];
  const namesOf = (parts) => parts.map((part) => part.dataset.part).join();
  let shownVersion = null;
  let dueAt = Infinity;
  let isReading = false;

  function note(text) {
    const line = Object.assign(document.createElement("p"), { className: "nothing" });
    Object.assign(line, { textContent: text, ariaLive: "polite" });
    holder().replaceChildren(line);
  }

  function show(fresh) {
    const [olds, freshes] = [partsOf(holder()), partsOf(fresh)];
    if (namesOf(olds) !== namesOf(freshes)) {
      holder().replaceChildren(...fresh.childNodes);
      holder().querySelectorAll("pre").forEach((text) => (text.scrollTop = text.scrollHeight));
      return;
    }
    const selection = getSelection();
    olds.forEach((old, index) => {
      const isSelected = !selection.isCollapsed && selection.containsNode(old, true);
      if (old.isEqualNode(freshes[index]) || isSelected) return;
      const wasAtEnd = old.scrollHeight - old.scrollTop - old.clientHeight < 4;
      old.replaceChildren(...freshes[index].childNodes);
      if (wasAtEnd && old.matches("pre")) old.scrollTop = old.scrollHeight;
    });
  }

  async function read() {
    const { path, version, running } = section().dataset;
    const pauseMs = (ms) => (running === undefined ? Infinity : Date.now() + ms);
    [isReading, shownVersion] = [true, version];
    if (!partsOf(holder()).length) note("Reading…");
    try {
      const html = await (await pass.post(path)).text();
      if (pass.isThere()) show(new DOMParser().parseFromString(html, "text/html").body);
      dueAt = pauseMs(EVERY_MS);
    } catch (error) {
      note(error.message);
      dueAt = pauseMs(AFTER_TROUBLE_MS);
    }
    isReading = false;
  }

  function keepUp() {
    if (!section() || isReading) return;
    if (!pass.isThere()) {
      shownVersion = null;
      holder().replaceChildren();
    } else if (!document.hidden) {
      const isNew = section().dataset.version !== shownVersion || !holder().firstChild;
      if (isNew || Date.now() >= dueAt) read();
    }
  }

  document.addEventListener("click", (event) => {
    if (event.target.id !== "output-again" || isReading) return;
    holder().replaceChildren();
    keepUp();
  });
  addEventListener("passchange", keepUp);
  setInterval(keepUp, 250);
  keepUp();
})();
