"""A page's token: when it was first drawn, whether for the holdout, and its lines, as `1772618400000.0.9f3a07c1-…`.

It is not signed. All that a forger can do is choose among the pool's live lines, which a new visitor id does too.
javascript/deck.ts reads and writes the same form.
"""

import re
from typing import NamedTuple

from stream_app import limits
from stream_app.client.plan import Plan

_TOKEN = re.compile(rf"([0-9]{{1,15}})\.([01])\.([0-9a-f-]{{1,{9 * limits.LINES_PER_PAGE}}})")


class Kept(NamedTuple):
    since: int
    holdout: bool
    lines: list[str]


def write_token(plan: Plan, kept: Kept) -> str:
    return f"{kept.since}.{kept.holdout:d}.{'-'.join(map(plan.code_of.__getitem__, kept.lines))}"


def read_token(plan: Plan, token: object, now: int) -> Kept | None:
    """What still holds of it, if anything does."""
    if not (isinstance(token, str) and (found := _TOKEN.fullmatch(token))):
        return None
    since, lines = int(found[1]), [plan.line_of[code] for code in found[3].split("-") if code in plan.line_of]
    # Either way, since the clock that dated it may be ahead of this one.
    return Kept(since, found[2] == "1", lines) if lines and abs(now - since) < plan.window_ms else None
