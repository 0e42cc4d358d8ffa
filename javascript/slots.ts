// The document's side: the elements that are marked as slots.

import type { Page } from "./client.d.ts";
import { type Replacement, replaceWords, wordsOf } from "./words.ts";

const LOOK_AGAIN_MS = 100;

interface Filling {
  page: Page;
  line: string;
  /** The element's own words, and the line's. If the site writes either again, the line comes back. */
  usual: string[];
  /** What the element said at the last look. */
  words: string;
  /** The parser may yet add to the element. */
  isEarly: boolean;
  /** Missing while the site has put other words there, such as "Saving…". */
  replacement?: Replacement;
}

const filled = new Map<Element, Filling>();

export const markedElements = () => [...document.querySelectorAll("[data-copy-slot]")];
export const slotOf = (element: Element) => element.getAttribute("data-copy-slot") as string;
export const poolOf = (element: Element) => element.closest("[data-copy-pool]")?.getAttribute("data-copy-pool");
export const isLoading = () => document.readyState === "loading";

/** Each element that stands for one of the page's lines, with that line and all the lines of its slot. */
export function elementsOf(page: Page) {
  const found = new Map<Element, { line: string; lines: string[] }>();
  const counts: Record<string, number> = {};
  for (const element of markedElements()) {
    const slot = slotOf(element);
    const lines = slot ? page.slots[slot] : page.lines;
    const pool = poolOf(element) ?? page.pool;
    // Two pools may both claim an element by mistake. The first keeps it, or they would overwrite each other for ever.
    const owner = filled.get(element)?.page ?? page;
    if (!lines?.[0] || pool !== page.pool || owner !== page) continue;
    // A slot may be on the page twice, as for two widths of screen.
    counts[slot] = (counts[slot] ?? -1) + 1;
    found.set(element, { line: lines[counts[slot] % lines.length], lines });
  }
  return found;
}

/** Sets the copy of each slot before it can be painted, for as long as the document lasts. */
export function fill(page: Page) {
  let address = location.href;
  watch(() => {
    const isNewView = address !== location.href;
    address = location.href;
    const elements = elementsOf(page);
    for (const [element, was] of filled) {
      if (was.page !== page || elements.get(element)?.line === was.line) continue;
      was.replacement?.undo();
      filled.delete(element);
    }
    for (const [element, { line }] of elements) {
      const [text, was] = [page.text[line], filled.get(element)];
      if (text === null || (was && isAsLeft(element, was))) continue;
      was?.replacement?.undo(was.isEarly);
      const own = wordsOf(element);
      const usual = was?.isEarly || isNewView ? undefined : was?.usual;
      const replacement = usual && !usual.includes(own) ? undefined : replaceWords(element, text);
      const words = wordsOf(element);
      filled.set(element, { page, line, usual: usual ?? [own, words], words, isEarly: isLoading(), replacement });
    }
  });
}

function isAsLeft(element: Element, { words, isEarly, replacement }: Filling) {
  const isSame = wordsOf(element) === words;
  return isEarly ? isLoading() && isSame : (replacement?.isIntact?.() ?? isSame);
}

/**
 * Calls back with the lines of each slot as it is first seen. Returns a function that calls this off.
 * A slot is seen whole: which of its lines comes first is not left to chance, so it must not decide which is logged.
 */
export function whenSeen(page: Page, seen: (lines: string[]) => void) {
  const unseen = new Set(page.lines);
  const observed = new WeakMap<Element, string>();
  let isOff = false;
  const observer = new IntersectionObserver((entries) => {
    const [elements, found] = [elementsOf(page), new Set<string>()];
    for (const { target, isIntersecting, intersectionRect } of entries) {
      const lines = elements.get(target)?.lines.filter((line) => unseen.has(line)) ?? [];
      if (!isIntersecting || !lines.length) continue;
      if (showsItsLine(target, intersectionRect)) for (const line of lines) found.add(line);
      // No event says when a style lets it be seen.
      else setTimeout(observeAnew, LOOK_AGAIN_MS, target);
    }
    if (found.size && !isOff) seen(page.lines.filter((line) => found.has(line) && unseen.delete(line)));
    if (!unseen.size) stop();
  });
  const unwatch = watch(() => {
    for (const [element, { line }] of elementsOf(page)) {
      if (observed.get(element) !== line) observeAnew(element);
      observed.set(element, line);
    }
  });
  function observeAnew(element: Element) {
    observer.unobserve(element);
    if (!isOff) observer.observe(element);
  }
  function stop() {
    isOff = true;
    unwatch();
    observer.disconnect();
  }
  return stop;
}

const showsItsLine = (element: Element, { width, height }: DOMRectReadOnly) =>
  // What only touches an edge intersects too, as does a carousel's next slide or a folded panel.
  Math.min(width, height) > 1 &&
  (!filled.has(element) || filled.get(element)?.replacement) &&
  // A page in a background tab, or one that is being prerendered, is hidden.
  !document.hidden &&
  getComputedStyle(element).visibility === "visible" &&
  (element.checkVisibility?.({ checkOpacity: true }) ?? true);

let banner: HTMLElement | undefined;

/** Without `text`, what was said before stays. */
export function announcePreview(end: () => void, text?: string) {
  if (banner && !text) return;
  banner ??= document.createElement("div");
  banner.setAttribute("role", "status");
  banner.style.cssText = "position:fixed;inset:auto 0 0;z-index:99999;padding:8px;background:#222;color:#fff";
  const button = Object.assign(document.createElement("button"), { textContent: "End preview", onclick: end });
  banner.replaceChildren(`Preview, nothing is logged${text ? `: ${text}` : ""} `, button);
  document.documentElement.append(banner);
}

/** Calls back now, and whenever the document changes. Returns a function that stops it. */
export function watch(look: () => void) {
  const observer = new MutationObserver(look);
  const attributeFilter = ["data-copy-slot", "data-copy-pool"];
  observer.observe(document, { childList: true, characterData: true, subtree: true, attributeFilter });
  document.addEventListener("readystatechange", look);
  look();
  return () => {
    document.removeEventListener("readystatechange", look);
    observer.disconnect();
  };
}
