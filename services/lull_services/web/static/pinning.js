// Sends the form as it is edited, and puts the answer in place. The server does all the thinking,
// so the page is the same without this script.

const PAUSE_MS = 80;
const PATIENCE_MS = 15000;
const RETRY_MS = 2000;
const form = document.getElementById("question");
const indicator = document.getElementById("live");
let latest = new AbortController();
let lastEdited = null;
// The controls that were changed after the flags, and are not in the flags yet.
const changed = new Set();

// A field that is right already is left alone, and so is its caret.
function fill(fresh) {
  for (const field of form.querySelectorAll("[name]")) {
    const twin = fresh.elements[field.name];
    if (field.type === "radio") field.checked = field.value === twin.value;
    else if (field.value.trim() !== twin.value.trim()) {
      // The flags may have a value that the list does not offer yet.
      if (field.options) field.replaceChildren(...twin.cloneNode(true).childNodes);
      field.value = twin.value;
    }
  }
  for (const part of form.querySelectorAll("[data-part]")) {
    const twin = fresh.querySelector(`#${part.id}`);
    if (!part.isEqualNode(twin)) part.replaceChildren(...twin.childNodes);
  }
}

function complain(trouble) {
  indicator.textContent = trouble && `${trouble}. The picture is out of date`;
  document.body.classList.toggle("stale", Boolean(trouble));
}

// Each question cancels the one before it, so a late answer is never shown.
async function ask(query, editing) {
  latest.abort();
  const { signal } = (latest = new AbortController());
  const retry = (trouble) => {
    complain(trouble);
    setTimeout(() => signal.aborted || ask(query, editing), RETRY_MS);
  };
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  try {
    const response = await fetch(form.action + query, {
      headers: { "Lull-Refresh": "1" },
      signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]),
    });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (signal.aborted) return;
    if (response.status === 401) return location.reload();
    if (!response.ok) return retry("No answer");
    const fresh = page.getElementById(form.id);
    fill(fresh);
    changed.clear();
    complain("");
    if (editing) remember(fresh.dataset.address, editing);
  } catch {
    if (!signal.aborted) retry("Connection lost");
  }
}

// What is typed into one field in a row is one step of the history.
function remember(address, field) {
  if (address === location.search) return;
  const goesOn = field === lastEdited && field.matches("textarea, input:not([type=radio])");
  history[goesOn ? "replaceState" : "pushState"](null, "", address);
  lastEdited = field;
}

function send(field) {
  const query = new URLSearchParams(new FormData(form));
  query.delete("shown");
  for (const { name } of form.querySelectorAll(".controls [name]")) {
    if (!changed.has(name)) query.delete(name);
  }
  ask(`?${query}`, field);
}

async function copy(button) {
  const code = button.closest("section").querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code); // plain HTTP from another machine has no clipboard
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

form.addEventListener("input", ({ target }) => {
  if (target.name === "flags") changed.clear();
  else changed.add(target.name);
  send(target);
});
form.addEventListener("click", ({ target }) => target.matches(".copy") && copy(target));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  send(document.activeElement);
});
addEventListener("popstate", () => {
  lastEdited = null;
  changed.clear();
  ask(location.search, null);
});
document.body.classList.add("scripted");
