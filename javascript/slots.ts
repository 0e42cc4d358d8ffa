// The document's side: the elements that are marked as slots.

import type { Page } from "./client.d.ts";

// Two pools may both claim an element by mistake. The first keeps it, or they would overwrite each other for ever.
const filledFrom = new WeakMap<Element, Page>();

/** Each element that stands for one of the page's lines, with that line. */
export function elementsOf(page: Page) {
  const found = new Map<Element, string>();
  for (const [slot, lines] of Object.entries({ "": page.lines, ...page.slots })) {
    let count = 0;
    for (const element of document.querySelectorAll(`[data-copy-slot="${CSS.escape(slot)}"]`)) {
      const pool = element.closest("[data-copy-pool]")?.getAttribute("data-copy-pool") ?? page.pool;
      if (pool !== page.pool || (filledFrom.get(element) ?? page) !== page) continue;
      // A slot may be on the page twice, as for two widths of screen.
      if (lines.length) found.set(element, lines[count++ % lines.length]);
    }
  }
  return found;
}

/** Sets the copy of each slot, and of any that comes later, before it can be painted. */
export function fill(page: Page) {
  const finished = new WeakSet();
  watch(() => {
    for (const [element, line] of elementsOf(page)) {
      const text = page.text[line];
      if (text === null || finished.has(element)) continue;
      filledFrom.set(element, page);
      if (element instanceof HTMLInputElement) element.value = text;
      else if (element.textContent !== text) element.textContent = text;
      // Until now the parser could add more of the page's own text. From now on, changes are the site's own.
      if (document.readyState !== "loading") finished.add(element);
    }
  });
}

/** Calls back once, when one of the page's slots is in view. Returns a function that calls this off. */
export function whenSeen(page: Page, seen: () => void) {
  const inView = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    stop();
    seen();
  });
  const unwatch = watch(() => {
    // A page in a background tab, or one that is being prerendered, is hidden.
    if (document.hidden) return;
    const elements = elementsOf(page);
    const mayBeMore = document.readyState === "loading" && new Set(elements.values()).size < page.lines.length;
    if (!mayBeMore) for (const element of elements.keys()) inView.observe(element);
  });
  function stop() {
    unwatch();
    inView.disconnect();
  }
  return stop;
}

export function announcePreview(text: string) {
  const banner = document.createElement("div");
  banner.role = "status";
  banner.textContent = `Preview, nothing is logged: ${text}`;
  banner.style.cssText = "position:fixed;inset:auto 0 0;z-index:99999;padding:8px;background:#222;color:#fff";
  document.documentElement.append(banner);
}

/** Calls back now, and whenever the document changes. Returns a function that stops it. */
function watch(look: () => void) {
  const listening = new AbortController();
  const observer = new MutationObserver(look);
  observer.observe(document, { childList: true, characterData: true, subtree: true });
  for (const type of ["readystatechange", "visibilitychange"]) {
    document.addEventListener(type, look, { signal: listening.signal });
  }
  look();
  return () => {
    listening.abort();
    observer.disconnect();
  };
}
