"""A deck: pages that were drawn in advance, so that a client in another language can draw without the sampler.

The client hashes its visitor to a hand, and to a place in that hand. Each place holds the page of one made-up visitor,
the same from one snapshot to the next, so few places change. A deck shows how often each page is drawn, and no weight.
javascript/client.d.ts declares its fields.
"""

from collections.abc import Set
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.client.plan import Odds, Plan, bits_of, fixed_page

SCHEMA = 1
MADE_UP_VISITORS = 20_000
# A pool that is wide, and differs by context too, gets shorter hands, to bound the deck's size and the work.
_FEWEST_PLACES, _MOST_PICKS, _MOST_VALUES = 256, 1_000_000, 50_000_000
_VALUES_AT_ONCE = 250_000


def made_up_visitor(number: int) -> str:
    return f"made up {number}"


def deck_of(plan: Plan, eligible: Set[str] | None) -> dict[str, Any]:
    # By identity, since the holdout may share the uniform odds, and with `ship` all do.
    every = {id(odds): odds for odds in (plan.shared, plan.uniform, plan.held_out, *plan.segments.values())}
    hand_of = {identity: number for number, identity in enumerate(every)}
    keys = _keys(plan, sum(not fixed_page(odds, eligible) for odds in every.values()), eligible)
    return {
        "schema": SCHEMA,
        "pool": plan.pool,
        "version": plan.version,
        "seed": plan.seed >> 32,
        "window_ms": plan.window_ms,
        "ship": plan.is_shipped,
        "eligible": None if eligible is None else [line for line in plan.ids if line in eligible],
        "slots": plan.slot_names,
        "lines": [
            {
                "id": line,
                "slot": plan.slot_of.get(line),
                "text": plan.text.get(line),
                "code": code,
                "fixed": line in plan.fixed,
            }
            for line, code in plan.code_of.items()
        ],
        "codes": {
            code: plan.order[line] for code, line in plan.line_of.items() if eligible is None or line in eligible
        },
        "holdout": {"share": plan.holdout, "hand": hand_of[id(plan.held_out)]},
        "uniform": {"share": plan.uniform_share, "hand": hand_of[id(plan.uniform)]},
        "variates": plan.variates,
        "segments": {_segment_key(plan, values): hand_of[id(odds)] for values, odds in plan.segments.items()},
        "hands": [_hand(plan, odds, keys, eligible) for odds in every.values()],
    }


def _keys(plan: Plan, hands: int, eligible: Set[str] | None) -> NDArray[np.uint64]:
    picks = hands * len(plan.choose(plan.uniform, 1, eligible))
    affordable = min(_MOST_PICKS // max(picks, 1), _MOST_VALUES // max(hands * len(plan.ids), 1))
    places = min(max(affordable, _FEWEST_PLACES), MADE_UP_VISITORS)
    # A short hand may lack a line, so each snapshot deals it other visitors, and over time every line gets its share.
    first = 0 if places == MADE_UP_VISITORS else plan.version * places
    return _made_up_keys(plan.seed, first, places)


@lru_cache(maxsize=32)
def _made_up_keys(seed: int, first: int, places: int) -> NDArray[np.uint64]:
    bits = (bits_of(made_up_visitor(number), seed) % 2**64 for number in range(first, first + places))
    return np.fromiter(bits, np.uint64, places)


def _hand(plan: Plan, odds: Odds, keys: NDArray[np.uint64], eligible: Set[str] | None) -> dict[str, Any]:
    """Its distinct `pages`, and which of them lies at each of its `places`."""
    numbers: dict[tuple[int, ...], int] = {}
    places = [
        numbers.setdefault(page, len(numbers))
        for some in np.array_split(keys, len(keys) * len(plan.ids) // _VALUES_AT_ONCE + 1)
        for page in map(tuple, plan.choose_many(odds, some, eligible).tolist())
    ]
    return {"pages": list(numbers), "places": places if len(numbers) > 1 else [0]}


def _segment_key(plan: Plan, values: tuple[str, ...]) -> str:
    return ",".join(str(known.index(value)) for (_, known), value in zip(plan.variates, values, strict=True))
