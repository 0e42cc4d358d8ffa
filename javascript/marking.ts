// Emphasis and line breaks in a line's text. stream_app/wording/marking.py reads the same marking.

const EMPHASIS = /(?<![\w*\\])(\*\*?)(?![\t-\r *])([^*]*[^\t-\r *\\])\1(?![\w*])/;

/** The text in runs, each with the element that marks it, if any does. */
export function runsOf(text: string) {
  const parts = text.split(EMPHASIS);
  return parts.flatMap((words, at) => {
    const tag = at % 3 ? (parts[at - 1] === "*" ? "em" : "strong") : "";
    return at % 3 === 1 || !words ? [] : { tag, rows: words.replaceAll("\\*", "*").split(/\r?\n/) };
  });
}

const escaped = (text: string) => text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

export function html(text: string) {
  const pieces = runsOf(text).map(({ tag, rows }) => {
    const words = rows.map(escaped).join("<br>");
    return tag ? `<${tag}>${words}</${tag}>` : words;
  });
  return pieces.join("");
}
