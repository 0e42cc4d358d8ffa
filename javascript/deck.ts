// Deals a visitor's page from a deck. stream_app/client/deck.py draws the decks, and tokens.py describes the token.

import type { Context, Deck, DrawOptions, Page } from "./client.d.ts";

const TOKEN = /^(\d{1,15})\.([01])\.([\da-f-]{1,576})$/;

/** Every bit of the result depends on every bit of the input. The constants are those of MurmurHash3's last step. */
function mix(bits: number) {
  const once = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return (twice ^ (twice >>> 16)) >>> 0;
}

export function deal(deck: Deck, visitor: string, { context = {}, keep, preview }: DrawOptions, now: number): Page {
  let hash = deck.seed;
  for (let at = 0; at < visitor.length; at++) hash = mix(hash ^ visitor.charCodeAt(at));
  const falls = (roll: number, share: number) => mix(hash + roll) < share * 2 ** 32;

  const kept = readToken(deck, keep, now);
  const holdout = kept && !deck.ship ? kept.holdout : falls(1, deck.holdout.share);
  const hand = holdout ? deck.holdout.hand : falls(2, deck.uniform.share) ? deck.uniform.hand : handOf(deck, context);
  const { pages, places } = deck.hands[hand];
  let lines = pages[places[mix(hash + 3) % places.length]];
  if (kept) lines = prefer(deck, [...lines.filter((at) => deck.lines[at].fixed), ...kept.lines], lines);
  if (preview?.length) return previewed(deck, visitor, preview, lines);
  const page = pageOf(deck, visitor, lines, holdout, context, kept?.since ?? now, now);
  if (!kept && places.length > 1) {
    // Another place in the same hand. The service tells from it whether some line's impressions are lost.
    const twin = pages[places[mix(hash + 4) % places.length]];
    page.properties.twin = page.impression.twin = twin.map((at) => deck.lines[at].id);
  }
  return page;
}

function readToken(deck: Deck, token: string | undefined, now: number) {
  const found = token && TOKEN.exec(token);
  if (!found || Math.abs(now - +found[1]) >= deck.window_ms) return null;
  const lines = found[3]
    .split("-")
    .map((code) => deck.codes[code])
    .filter((at) => at >= 0);
  return lines.length ? { since: +found[1], holdout: found[2] === "1", lines } : null;
}

function handOf(deck: Deck, context: Context) {
  const places = deck.variates.map(([name, values]) => placeOf(`${context[name] ?? ""}`, values));
  return deck.segments[places.join()] ?? 0;
}

/** As `Spellings` in stream_app/names.py reads a value, so that a visitor is drawn for the context that is learned. */
function placeOf(value: string, values: string[]) {
  const exact = values.indexOf(value.normalize());
  const other = values.length - 1;
  if (exact >= 0 && exact < other) return exact;
  if (!value) return other;
  const declared = looseValues.get(values) ?? values.slice(0, other).map(loosely);
  looseValues.set(values, declared);
  const at = declared.indexOf(loosely(value));
  return at < 0 || declared.includes(declared[at], at + 1) ? other : at;
}

const looseValues = new WeakMap<string[], string[]>();
// Upper case, since that makes "ß" and "ss" alike, as Python's case folding does.
const loosely = (text: string) =>
  text.normalize("NFKC").replaceAll("\u2212", "-").toLowerCase().toUpperCase().trim().replace(/\.+$/, "");

/** A page with as many lines in each slot as `drawn`, which has the `wanted` lines as far as they fit. */
function prefer(deck: Deck, wanted: number[], drawn: number[]) {
  const room: (string | null | false)[] = drawn.map((at) => deck.lines[at].slot);
  const page: number[] = [];
  for (const at of [...wanted, ...drawn]) {
    const place = page.includes(at) ? -1 : room.indexOf(deck.lines[at].slot);
    if (place < 0) continue;
    room[place] = false;
    page.push(at);
  }
  return page.sort((a, b) => a - b);
}

function previewed(deck: Deck, visitor: string, preview: string[], drawn: number[]): Page {
  const ids = deck.lines.map((line) => line.id);
  const named = preview.map((id) => id.normalize()).flatMap((id) => (ids.includes(id) ? id : id.split(",")));
  const wanted = named.map((id) => ids.indexOf(id)).filter((at) => at >= 0);
  const page = pageOf(deck, visitor, prefer(deck, wanted, drawn), false, {}, 0, 0);
  const missing = named.find((id) => !page.lines.includes(id));
  if (missing) page.warning = `the pool '${deck.pool}' cannot show the line '${missing}'`;
  return { ...page, preview: true, token: "", properties: { preview: true }, impression: { type: "preview" } };
}

function pageOf(
  deck: Deck,
  visitor: string,
  chosen: number[],
  holdout: boolean,
  context: Context,
  since: number,
  time: number,
): Page {
  const { pool, version, eligible } = deck;
  const lines: Page["lines"] = [];
  const slots: Page["slots"] = {};
  const text: Page["text"] = {};
  let codes = "";
  for (const slot of deck.slots) slots[slot] = [];
  for (const at of chosen) {
    const line = deck.lines[at];
    lines.push(line.id);
    text[line.id] = line.text;
    codes += codes ? `-${line.code}` : line.code;
    if (line.slot !== null) slots[line.slot].push(line.id);
  }
  const properties: Page["properties"] = { pool, lines, version, holdout, ...context };
  const impression: Page["impression"] = { type: "impression", time, visitor, pool, lines, version, holdout, context };
  if (eligible) properties.eligible = impression.eligible = eligible;
  const token = `${since}.${+holdout}.${codes}`;
  return { pool, version, visitor, holdout, lines, slots, text, token, preview: false, properties, impression };
}
