// Draws a visitor's page from a policy, as docs/reference/policy.md specifies.

import type { Context, DrawOptions, Page, Policy } from "./client.d.ts";
import { drawSlot, type Entrant, keyOf, mix, ROLLS, shareOut, sum, WHOLE } from "./shares.ts";

const TOKEN = /^(\d{1,15})\.([01])\.([\da-f-]{1,896})$/;
const LOTTERIES_KEPT = 300;
// Any other kind of visitor is a position in `contexts`, or -1.
const HELD_OUT = -2;

/** A line of a page. Its share is 0 where a token did not tell. */
type Drawn = Pick<Entrant, "at" | "share">;
type Odds = Pick<Policy, "shares" | "floors" | "preferences">;

const isHeldOut = (key: number, { seed, holdout }: Policy) => mix(key, seed) < holdout * ROLLS;

export function drawPage(main: Policy, visitor: string, options: DrawOptions, now: number): Page {
  const { context = {}, keep, preview } = options;
  const { overall } = main;
  const policy = overall && !preview?.length && isHeldOut(keyOf(visitor, overall.seed), overall) ? overall : main;
  const eligible = options.eligible && new Set(options.eligible.map((id) => `${id}`.normalize()));
  const kept = readToken(policy, keep, now);
  const own = keyOf(visitor, policy.seed);
  const holdout = kept && !policy.ship ? kept.holdout : isHeldOut(own, policy);
  // The visitor's own key chose the kept lines, so it would not choose among the others at their shares.
  const key = kept ? mix(own, kept.since) : own;
  const kind = holdout ? HELD_OUT : contextOf(policy, context);
  const draw = (lottery: Entrant[][]) => {
    const won: Drawn[] = [];
    for (const slot of lottery) drawSlot(slot, key, won);
    return won;
  };

  let lines = draw(lotteryOf(policy, kind, eligible));
  if (kept) {
    const fixed = lines.filter(({ at, share }) => policy.lines[at].fixed && share === WHOLE);
    const still = kept.lines.filter(({ at }) => eligible?.has(policy.lines[at].id) ?? true);
    const page = fitting(policy, [...fixed, ...still], lines);
    const rest = page.length < lines.length ? draw(entrants(policy, kind, eligible, page)) : [];
    // A new control line is sure to be drawn, even in a slot that a kept line has filled.
    lines = fitting(policy, [...page, ...rest.sort((one, other) => one.at - other.at)], lines);
  }
  if (preview?.length) return previewed(policy, visitor, preview, lines);
  const page = pageOf(policy, visitor, lines, holdout, context, kept?.since ?? now, now);
  if (overall && holdout) page.properties.overall = page.impression.overall = policy === overall;
  if (eligible) {
    page.properties.eligible = page.impression.eligible = idsOf(policy).filter((id) => eligible.has(id));
  }
  return page;
}

export const idsOf = (policy: Policy) => policy.lines.map((line) => line.id);

const lotteries = new WeakMap<Policy, Map<string, Entrant[][]>>();

function lotteryOf(policy: Policy, kind: number, eligible?: Set<string>) {
  const known = lotteries.get(policy) ?? new Map<string, Entrant[][]>();
  const name = eligible ? `${kind}\n${[...eligible].join("\n")}` : `${kind}`;
  let found = known.get(name);
  if (!found) {
    if (known.size > LOTTERIES_KEPT) known.clear();
    found = entrants(policy, kind, eligible, []);
    lotteries.set(policy, known.set(name, found));
  }
  return found;
}

/** Each slot's eligible lines, with their shares of the places that are not `taken`. */
function entrants(policy: Policy, kind: number, eligible: Set<string> | undefined, taken: Drawn[]) {
  const { lines } = policy;
  const none = lines.map(() => 0);
  const held: Odds = { shares: policy.holdout_shares, floors: none, preferences: none };
  const { shares, floors, preferences } = kind === HELD_OUT ? held : { ...policy, ...policy.contexts[kind] };
  const all = lines.map(({ code }, at) => ({ at, code: parseInt(code, 16), share: Math.round(shares[at] * WHOLE) }));
  return [...new Set(lines.map((line) => line.slot))].map((name) => {
    const slot = all.filter(({ at }) => lines[at].slot === name);
    const free = slot.filter(({ at }) => !taken.some((line) => line.at === at));
    const open = free.filter(({ at }) => eligible?.has(lines[at].id) ?? true);
    if (open.length === slot.length) return slot;
    const rest = open.filter(({ share }) => share < WHOLE);
    const filled = slot.length - free.length + open.length - rest.length;
    const theirs = shareOut(
      sum(slot.map(({ share }) => share)) / WHOLE - filled,
      rest.map(({ at }) => Math.round(floors[at] * WHOLE)),
      rest.map(({ at }) => preferences[at]),
    );
    for (const [at, line] of rest.entries()) line.share = theirs[at];
    return open;
  });
}

function readToken(policy: Policy, token: string | undefined, now: number) {
  const found = token && TOKEN.exec(token);
  if (!found || Math.abs(now - +found[1]) >= policy.window_ms) return null;
  const lines = found[3].split("-").flatMap((entry) => {
    const code = entry.slice(0, 8);
    const at = policy.lines.findIndex((line) => line.code === code);
    const share = entry.length === 13 ? parseInt(entry.slice(8), 16) : 0;
    return at < 0 ? [] : { at, share: share > WHOLE ? 0 : share };
  });
  return lines.length ? { since: +found[1], holdout: found[2] === "1", lines } : null;
}

/** Its position in `contexts`, or -1. */
function contextOf({ variates, contexts }: Policy, context: Context) {
  const own = variates.map(({ name, values }) => values[placeOf(`${context[name] ?? ""}`, values)]);
  return contexts.findIndex(({ values }) => values.every((value, at) => value === own[at]));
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

/** The first of the `wanted` lines of each slot, up to as many as `drawn` has. */
function fitting(policy: Policy, wanted: Drawn[], drawn: Drawn[]) {
  const room: (string | null | false)[] = drawn.map(({ at }) => policy.lines[at].slot);
  const page: Drawn[] = [];
  for (const line of wanted) {
    const place = page.some(({ at }) => at === line.at) ? -1 : room.indexOf(policy.lines[line.at].slot);
    if (place < 0) continue;
    room[place] = false;
    page.push(line);
  }
  return page;
}

function previewed(policy: Policy, visitor: string, preview: string[], drawn: Drawn[]): Page {
  const ids = idsOf(policy);
  const named = preview.map((id) => id.normalize()).flatMap((id) => (ids.includes(id) ? id : id.split(",")));
  const wanted = [...named.map((id) => ids.indexOf(id)).filter((at) => at >= 0), ...drawn.map(({ at }) => at)];
  const chosen = wanted.map((at) => ({ at, share: 0 }));
  const page = pageOf(policy, visitor, fitting(policy, chosen, drawn), false, {}, 0, 0);
  const missing = named.find((id) => !page.lines.includes(id));
  if (missing) page.warning = `the pool '${policy.pool}' cannot show the line '${missing}'`;
  return { ...page, preview: true, token: "", properties: { preview: true }, impression: { type: "preview" } };
}

function pageOf(
  policy: Policy,
  visitor: string,
  chosen: Drawn[],
  holdout: boolean,
  context: Context,
  since: number,
  time: number,
): Page {
  const { pool, version } = policy;
  const lines: Page["lines"] = [];
  const slots: Page["slots"] = {};
  const text: Page["text"] = {};
  let entries = "";
  for (const slot of policy.slots) slots[slot] = [];
  for (const { at, share } of chosen.sort((one, other) => one.at - other.at)) {
    const line = policy.lines[at];
    lines.push(line.id);
    text[line.id] = line.text;
    entries += `${entries && "-"}${line.code}${share ? share.toString(16).padStart(5, "0") : ""}`;
    if (line.slot !== null) slots[line.slot].push(line.id);
  }
  const known = chosen.length && chosen.every(({ share }) => share);
  const propensities = known ? chosen.map(({ share }) => share / WHOLE) : null;
  const properties: Page["properties"] = { pool, lines, version, holdout, ...context };
  const impression: Page["impression"] = { type: "impression", time, visitor, pool, lines, version, holdout, context };
  if (propensities) properties.propensities = impression.propensities = propensities;
  const token = `${since}.${+holdout}.${entries}`;
  const preview = false;
  return { pool, version, visitor, holdout, lines, propensities, slots, text, token, preview, properties, impression };
}
