"use strict";

// Patients' names do not stay on the screen of a session that has ended.
function logInAgain() {
  location.replace(`/login?next=${encodeURIComponent(location.pathname + location.search)}`);
}

function isInUse(element) {
  const selection = getSelection();
  const isEdited = (field) => field.value !== field.defaultValue;
  return (
    (!selection.isCollapsed && selection.containsNode(element, true)) ||
    element.querySelector("input:focus, textarea:focus, select:focus, :focus-visible") !== null ||
    [...element.querySelectorAll("textarea, input:not([type=radio], [type=checkbox])")].some(isEdited)
  );
}

// An element with data-live="URL" is reloaded from that URL, every data-seconds (5 by default).
// It is left as it is when the answer is 204, or while a person is using it.
function keepLive(element) {
  const later = () => setTimeout(refresh, 1000 * (element.dataset.seconds ?? 5));
  let shown;

  async function refresh() {
    const reply = await fetch(element.dataset.live, { headers: { "X-Hyoid-Poll": "1" } }).catch(() => null);
    if (reply?.status === 401) return logInAgain();
    document.getElementById("out-of-touch").hidden = Boolean(reply?.ok);
    const html = reply?.status === 200 ? await reply.text().catch(() => shown) : shown;
    if (html !== shown && !isInUse(element)) element.innerHTML = shown = html;
    later();
  }

  later();
}

// What is typed into a form with data-draft goes to the node, which puts it back into the form.
const unsaved = new Set();
let saving = null;

async function saveDrafts() {
  for (const form of unsaved) {
    unsaved.delete(form);
    const body = new URLSearchParams({ action: form.getAttribute("action") });
    for (const field of form.querySelectorAll("textarea, select, input:not([type=hidden], [type=checkbox])")) {
      body.append("names", field.name);
      body.append("values", field.value);
    }
    const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content };
    const reply = await fetch("/drafts", { method: "POST", headers, body, keepalive: true }).catch(() => null);
    if (reply?.status === 401) logInAgain();
  }
  saving = null;
}

document.addEventListener("input", ({ target }) => {
  if (!target.form?.hasAttribute("data-draft")) return;
  unsaved.add(target.form);
  saving ??= saveDrafts();
});

// A form is posted once, however often its button is pressed, and only after the drafts are kept.
const posted = new Set();
addEventListener("pageshow", () => posted.clear());
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.method !== "post") return;
  if (posted.has(form) || saving) event.preventDefault();
  if (saving) return void saving.then(() => form.requestSubmit(event.submitter));
  posted.add(form);
  setTimeout(() => posted.delete(form), 10000); // in case the page stays, as when the node is down
});

// A button with data-copy="ID" copies that field's text.
document.addEventListener("click", async ({ target }) => {
  const field = document.getElementById(target.dataset?.copy);
  if (!field) return;
  // The clipboard is offered only over HTTPS, and on the node's own machine.
  const isCopied = await navigator.clipboard?.writeText(field.textContent).then(() => true, () => false);
  if (!isCopied) getSelection().selectAllChildren(field);
  target.nextElementSibling.textContent = isCopied ? "Copied" : "It is selected. Press Ctrl+C.";
});

document.querySelectorAll("[data-live]").forEach(keepLive);
