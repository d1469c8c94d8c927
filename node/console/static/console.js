// An element with data-live="URL" is reloaded from that URL, every data-seconds (5 by default).
// It is left as it is when the answer is 204, or while a person is using it.
"use strict";

function isInUse(element) {
  const selection = getSelection();
  const isEdited = (field) => field.value !== field.defaultValue;
  return (
    (!selection.isCollapsed && selection.containsNode(element, true)) ||
    element.querySelector("input:focus, textarea:focus, select:focus, :focus-visible") !== null ||
    [...element.querySelectorAll("textarea, input:not([type=radio], [type=checkbox])")].some(isEdited)
  );
}

function keepLive(element) {
  const later = () => setTimeout(refresh, 1000 * (element.dataset.seconds ?? 5));
  let shown;

  async function refresh() {
    const reply = await fetch(element.dataset.live, { headers: { "X-Hyoid-Poll": "1" } }).catch(() => null);
    if (reply?.status === 401) {
      // Patients' names do not stay on the screen of a session that has ended.
      location.replace(`/login?next=${encodeURIComponent(location.pathname + location.search)}`);
      return;
    }
    document.getElementById("out-of-touch").hidden = Boolean(reply?.ok);
    const html = reply?.status === 200 ? await reply.text().catch(() => shown) : shown;
    if (html !== shown && !isInUse(element)) element.innerHTML = shown = html;
    later();
  }

  later();
}

document.querySelectorAll("[data-live]").forEach(keepLive);
