// Release 0.2.0 published a deck of drawn pages in place of a policy, and a server may have saved one as its `fallback`.

import type { Policy } from "./client.d.ts";
import { divided, WHOLE } from "./shares.ts";

interface Deck extends Pick<Policy, "pool" | "version" | "seed" | "window_ms" | "ship" | "slots" | "lines"> {
  holdout: { share: number; hand: number };
  hands: { pages: number[][]; places: number[] }[];
}

/** A deck becomes the policy that draws each line as often as its main hand does, in every context. */
export function asPolicy(saved: Policy | Deck): Policy {
  if (!("hands" in saved)) return saved;
  const { hands, holdout, ...head } = saved;
  const sharesOf = ({ pages, places }: Deck["hands"][0]) => {
    const counts = head.lines.map(() => 0);
    for (const place of places) for (const at of pages[place]) counts[at]++;
    for (const slot of new Set(head.lines.map((line) => line.slot))) {
      const own = head.lines.flatMap((line, at) => (line.slot === slot ? at : []));
      const picks = pages[0].filter((at) => own.includes(at)).length;
      const weights = own.map((at) => counts[at]);
      for (const [n, part] of divided(picks * WHOLE, weights).entries()) counts[own[n]] = part / WHOLE || 0;
    }
    return counts;
  };
  const shares = sharesOf(hands[0]);
  const rest = { floors: shares.map(() => 0), preferences: shares.map((share) => Math.log(share + 1 / WHOLE)) };
  const held = { holdout: holdout.share, holdout_shares: sharesOf(hands[holdout.hand]) };
  return { ...head, ...rest, ...held, schema: 2, shares, variates: [], contexts: [] };
}
