"use strict";

const EVERY_MS = 2000;
const PATIENCE_MS = 20000;
const FOCUSABLE = "a, input, [tabindex]";
const pause = document.getElementById("pause");
const stale = document.getElementById("stale");
let paused = false;

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
});

function isInUse(region) {
  const selection = getSelection();
  const typing = region.contains(document.activeElement) && document.activeElement.matches("input");
  return typing || (!selection.isCollapsed && selection.containsNode(region, true));
}

function replace(region, fresh) {
  const focused = [...region.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrolled = [...region.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  region.replaceChildren(...fresh.childNodes);
  region.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
  region.querySelectorAll(".scroll").forEach((box, at) => (box.scrollLeft = scrolled[at] ?? 0));
}

async function refresh() {
  // Built from parts, since fetch refuses an address that holds a password.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("health")) throw new Error(`status ${response.status}`);
  // A new release's page may need its own style.
  if (page.querySelector("style").textContent !== document.querySelector("style").textContent) location.reload();
  document.title = page.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (!paused && !isInUse(region) && !region.isEqualNode(fresh)) replace(region, fresh);
  }
}

async function keepFresh() {
  if (!paused && !document.hidden) {
    try {
      await refresh();
      stale.textContent = "";
    } catch {
      stale.textContent ||= "The service does not answer, so this page is out of date. It keeps trying.";
    }
  }
  setTimeout(keepFresh, EVERY_MS);
}

setTimeout(keepFresh, EVERY_MS);
