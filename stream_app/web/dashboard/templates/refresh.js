"use strict";

const EVERY_MS = 2000;
const SLOW_MS = 6000;
const PATIENCE_MS = 30000;
const pause = document.getElementById("pause");
const stale = document.getElementById("stale");
const shown = document.getElementById("shown");
let title = document.title;
let updated = new Date();
let paused = false;
let sorting = false;
let hurry;

// Says why the page stands still, or with no reason, that it is current again.
function freeze(reason) {
  const time = updated.toLocaleTimeString([], { timeStyle: "short" });
  const words = reason && `${reason} This page is out of date: it shows ${time}.`;
  if (stale.textContent !== words) stale.textContent = words;
  document.body.classList.toggle("frozen", Boolean(reason));
  document.title = reason ? `(out of date) ${title}` : title;
}

// Changes only what differs, so that the focus, typed text, scrolling and opened details all stay.
function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.data = fresh.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || node.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
    else node.removeAttribute(name);
  }
  const kindOf = (child) => `${child.nodeName}#${child.id ?? ""}`;
  const spare = {};
  for (const child of node.childNodes) {
    spare[kindOf(child)] ??= [];
    spare[kindOf(child)].push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const old = spare[kindOf(child)]?.shift();
    if (old) patch(old, child);
    return old ?? child;
  });
  Object.values(spare).flat().forEach((child) => child.remove());
  // Moving an element would take the focus from it, so the text between elements gives way.
  let next = node.firstChild;
  for (const child of children) {
    if (child.parentNode === node && child.nodeType === Node.ELEMENT_NODE) {
      while (next !== child && next.nodeType !== Node.ELEMENT_NODE) {
        next = next.nextSibling;
        next.previousSibling.remove();
      }
    }
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

function reasonToWait() {
  if (paused) return "Paused.";
  const isSelecting = !getSelection().isCollapsed && !document.activeElement.matches("input");
  return isSelecting ? "Paused while text is selected." : "";
}

// Returns why it could not.
async function refresh() {
  const wasSorting = sorting;
  const rows = sorting ? "" : shown.dataset.rows;
  // Built from parts, since fetch refuses an address that holds a password.
  const address = `${location.origin}${location.pathname}${shown.dataset.again}&rows=${rows}`;
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return "The service no longer accepts this key. Reload the page to give the new one.";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("health")) return `The service answers with an error (${response.status}).`;
  // A new release's page may need its own style.
  if (page.querySelector("style").textContent !== document.querySelector("style").textContent) location.reload();
  if (reasonToWait() && !wasSorting) return reasonToWait();
  for (const region of document.querySelectorAll("[data-live]")) patch(region, page.getElementById(region.id));
  [title, updated] = [page.title, new Date()];
  if (wasSorting) sorting = false;
  return reasonToWait();
}

async function keepFresh() {
  if (!document.hidden) {
    const slow = setTimeout(() => stale.textContent || freeze("The service is slow to answer."), SLOW_MS);
    const waiting = !sorting && reasonToWait();
    freeze(waiting || (await refresh().catch(() => "The service does not answer. Trying again.")));
    clearTimeout(slow);
  }
  rest().then(keepFresh);
}

function rest() {
  return new Promise((wake) => {
    hurry = wake;
    setTimeout(wake, EVERY_MS);
  });
}

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  hurry();
});
shown.addEventListener("click", (event) => {
  if (!event.target.matches(".sort")) return;
  sorting = true;
  hurry();
});
document.addEventListener("visibilitychange", () => hurry());
rest().then(keepFresh);
