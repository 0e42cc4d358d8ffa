// Puts a line in the place of an element's own words. Those are blanked and not removed, since a framework that made
// them will come back for them.

import { runsOf } from "./marking.ts";

const NOT_WORDS =
  "svg,style,script,[aria-hidden=true],[class*=material-],[hidden],.sr-only,.visually-hidden,[data-copy-keep]";
const HIGHLIGHT = "span,em,strong,b,i,u,mark";

const textsIn = (parent: Node): Text[] => [...parent.childNodes].flatMap(textsOf);

function textsOf(node: Node) {
  if (node instanceof Text) return node.data.trim() ? [node] : [];
  return node instanceof Element && !node.matches(NOT_WORDS) ? textsIn(node) : [];
}

export const wordsOf = (element: Element) =>
  textsIn(element)
    .map((text) => text.data)
    .join("")
    .trim();

export interface Replacement {
  /** False once the site has written words of its own. Missing where it had none to watch. */
  isIntact?(): boolean;
  /** While the document loads, words that have come since are the rest of the old ones. */
  undo(isEarly?: boolean): void;
}

export function replaceWords(element: Element, text: string): Replacement {
  if (element instanceof HTMLInputElement) return replaceLabel(element, text);
  const own = [...element.childNodes].filter((node) => textsOf(node).length || node.nodeName === "BR");
  // As in a link, or in a button's label beside its icon.
  if (own.length === 1 && own[0] instanceof Element && own[0].firstChild) return replaceWords(own[0], text);

  const texts = own.flatMap(textsOf);
  const words = texts.map((each) => each.data);
  const elements = own.filter((node) => node instanceof HTMLElement);
  const displays = elements.map((each) => each.style.display);
  // The spaces that part the words from an icon.
  const [before, after] = [words[0]?.match(/^\s*/)?.[0] ?? "", words.at(-1)?.match(/\s*$/)?.[0] ?? ""];
  const added = nodesOf(text, elements, element);
  if (before) added.unshift(new Text(" "));
  if (after) added.push(new Text(" "));
  // The parser adds to the last node, and a framework may look for its own right after a marker.
  if (own.length) own[0][document.readyState === "loading" ? "before" : "after"](...added);
  else element.append(...added);
  for (const each of texts) each.data = "";
  for (const each of elements) each.style.setProperty("display", "none", "important");

  return {
    // Not by the added nodes, which a browser's translation replaces.
    isIntact: texts[0] && (() => texts.every((each) => !each.data && element.contains(each))),
    undo(isEarly) {
      for (const node of added) node.remove();
      for (const [at, each] of texts.entries()) if (isEarly || !each.data) each.data = words[at] + each.data;
      for (const [at, each] of elements.entries()) each.style.display = displays[at];
    },
  };
}

function replaceLabel(input: HTMLInputElement, text: string): Replacement {
  // A field's value is the visitor's to write.
  const place = /submit|button/.test(input.type) ? "value" : "placeholder";
  const own = input[place];
  const label = runsOf(text)
    .map(({ rows }) => rows.join(" "))
    .join("");
  input[place] = label;
  return { undo: () => input[place] === label && Object.assign(input, { [place]: own }) };
}

/** Emphasis and breaks are copies of the element's own, where it has any, and so look like them. */
function nodesOf(text: string, own: HTMLElement[], parent: Element) {
  const copyOf = (selector: string, otherwise: string) => {
    const model = own.filter((each) => each.matches(selector)).at(-1);
    const copy = (model?.cloneNode(true) as Element | undefined) ?? document.createElement(otherwise);
    copy.removeAttribute("id");
    return copy;
  };
  const nodes = runsOf(text).flatMap(({ tag, rows }): ChildNode[] => {
    const words = rows.flatMap((row, at) => (at ? [copyOf("br", "br"), new Text(row)] : new Text(row)));
    if (!tag) return words;
    const highlight = copyOf(HIGHLIGHT, tag);
    const texts = textsIn(highlight);
    texts.length ? texts[0].before(...words) : highlight.append(...words);
    for (const each of [...texts, ...highlight.querySelectorAll("br")])
      if (!words.includes(each as Text)) each.remove();
    return [highlight];
  });
  if (nodes.length < 2 || own.length || !/flex|grid/.test(getComputedStyle(parent).display)) return nodes;
  // Each would be laid out as an item of its own. No style of the site's is meant for an element of this name.
  const whole = document.createElement("copy-words");
  whole.append(...nodes);
  return [whole];
}
