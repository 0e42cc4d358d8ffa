// Sharing out a slot's places in whole millionths, and drawing by those shares, as docs/reference/policy.md specifies.

export const WHOLE = 1e6;
export const ROLLS = 2 ** 32;
const CEILING = 998_000;
const TOP_WEIGHT = 1e4;

export const sum = (numbers: number[]) => numbers.reduce((total, each) => total + each, 0);

export function mix(one: number, other: number) {
  const bits = Math.imul(one ^ other, 0x85ebca6b);
  return Math.imul(bits ^ (bits >>> 16), 0xc2b2ae35) >>> 0;
}

export function keyOf(visitor: string, seed: number) {
  let crc = -1;
  // Encoding costs more than the rest of a draw, and most ids are ASCII.
  const bytes = /[^ -~]/.test(visitor) && new TextEncoder().encode(visitor);
  for (let at = 0; at < (bytes || visitor).length; at++) {
    crc ^= bytes ? bytes[at] : visitor.charCodeAt(at);
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (-(crc & 1) & 0xedb88320);
  }
  return mix(~crc, seed);
}

/** Each line gets its floor, and what is left goes by `exp(preference)`. */
export function shareOut(places: number, floors: number[], preferences: number[]) {
  if (places <= 0 || places >= floors.length) return floors.map(() => (places > 0 ? WHOLE : 0));
  let shares = floors.map((floor) => Math.min(Math.max(floor, 1), CEILING));
  if (sum(shares) > places * WHOLE) return divided(places * WHOLE - shares.length, shares).map((part) => part + 1);
  while (sum(shares) < places * WHOLE) {
    const wanted = preferences.map((each, at) => (shares[at] < CEILING ? each : -Infinity));
    const top = Math.max(...wanted);
    const weights = wanted.map((each) => Math.round(TOP_WEIGHT * Math.exp(each - top)));
    shares = divided(places * WHOLE - sum(shares), weights).map((part, at) => Math.min(shares[at] + part, CEILING));
  }
  return shares;
}

export function divided(amount: number, weights: number[]) {
  const total = sum(weights);
  const upTo = (weight: number) => Math.floor((amount * weight) / total);
  let before = 0;
  return weights.map((weight) => {
    before += weight;
    return upTo(before) - upTo(before - weight);
  });
}

/** A line with its code as a number, and its share in millionths. `at` is its position in the policy. */
export type Entrant = { at: number; code: number; share: number };

/** Adds to `won` those of one slot's lines that this key draws. */
export function drawSlot(lines: Entrant[], key: number, won: Pick<Entrant, "at" | "share">[]) {
  let contested = 0;
  let leader = lines[0];
  let best = -Infinity;
  for (const line of lines) {
    if (line.share === WHOLE) won.push(line);
    if (!isRival(line)) continue;
    contested += line.share;
    const pace = Math.log((mix(key, line.code) + 1) / ROLLS) / line.share;
    if (pace > best) [best, leader] = [pace, line];
  }
  if (contested === WHOLE) won.push(leader);
  if (contested <= WHOLE) return;
  const rivals = lines.filter(isRival);
  let point = Math.floor((mix(mix(key, rivals[0].code), rivals[0].code) * WHOLE) / ROLLS);
  for (const line of rivals.sort((one, other) => mix(key, one.code) - mix(key, other.code))) {
    point -= line.share;
    if (point >= 0) continue;
    won.push(line);
    point += WHOLE;
  }
}

const isRival = ({ share }: Entrant) => share > 0 && share < WHOLE;
