"""A page's token: when it was first drawn, whether for the holdout, and its lines: `1772618400000.0.9f3a07c13d090`.

Each line is its code, and then its propensity in millionths as five hexadecimal digits, if that is known. It is not
signed: a forger can choose among the pool's live lines and misstate propensities, as anyone who posts events can.
"""

import re
from typing import NamedTuple

from stream_app import limits
from stream_app.client.plan import Plan, Propensities
from stream_app.policy.shares import WHOLE

_TOKEN = re.compile(rf"([0-9]{{1,15}})\.([01])\.([0-9a-f-]{{1,{14 * limits.LINES_PER_PAGE}}})")


class Kept(NamedTuple):
    since: int
    holdout: bool
    lines: Propensities


def write_token(plan: Plan, kept: Kept) -> str:
    lines = (plan.policy.lines[line].code + (f"{share:05x}" if share else "") for line, share in kept.lines.items())
    return f"{kept.since}.{kept.holdout:d}.{'-'.join(lines)}"


def read_token(plan: Plan, token: object, now: int) -> Kept | None:
    """What still holds of it, if anything does."""
    if not (isinstance(token, str) and (found := _TOKEN.fullmatch(token))):
        return None
    since, lines = int(found[1]), Propensities()
    for entry in found[3].split("-"):
        if (line := plan.line_coded.get(entry[:8])) is not None:
            share = int(entry[8:], 16) if len(entry) == 13 else 0
            lines.setdefault(line, share if share <= WHOLE else 0)
    # Either way, since the clock that dated it may be ahead of this one.
    return Kept(since, found[2] == "1", lines) if lines and abs(now - since) < plan.policy.window_ms else None
