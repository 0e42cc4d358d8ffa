"""One plain sentence on a pool: which line is winning, and whether that pays."""

import textwrap
from typing import Literal, NamedTuple

from stream_app.web.dashboard.weights import Lift, Line, Weights
from stream_app.web.formatting import chance, counted, due, figure, percent
from stream_app.web.overview import OpenWindows

SURE, LIKELY = 0.95, 0.9
# Lines are alike once every interval lies within this part of the mean reward.
_ALIKE = 0.05
_QUOTED_LETTERS = 60


class Verdict(NamedTuple):
    tone: Literal["early", "plain", "good", "bad"]
    sentence: str


def verdict_on(weights: Weights, windows: OpenWindows, now: int) -> Verdict:
    if not weights.observations:
        return Verdict("early", f"Too early: {_first_results(windows, now)}.")
    if not weights.sd_reward:
        return Verdict(
            "early", f"Too early: rewards have not varied in {counted(weights.observations, 'observation')}."
        )
    contests = [live for lines in weights.slots().values() if len(live := [x for x in lines if not x.retired]) > 1]
    if not contests:
        return Verdict("plain", "There is nothing to compare: no slot has two live lines.")
    if contests[0][0].p_best is None:
        top = max((lines[0] for lines in contests), key=lambda line: line.weight)
        return Verdict(
            "plain", f"{_quoted(top)} has the highest weight, but the plain model cannot say how sure it is."
        )

    # Of the slots' leaders, the surest; and of those that are sure, the one that adds most.
    leader = max((line for lines in contests for line in lines), key=lambda x: (min(_chance(x), SURE), x.weight))
    gain, lift = weights.lift.sign, _lift_clause(weights.lift)
    if _chance(leader) >= LIKELY:
        is_sure = _chance(leader) >= SURE
        claim = f"{_quoted(leader)} is {'' if is_sure else 'probably '}the best {leader.slot or 'line'}"
        if gain < 0:
            return Verdict("bad", f"{claim}, but {lift}.")
        return Verdict("good" if gain or is_sure else "plain", f"{claim}, and {lift}." if gain else f"{claim}.")
    if gain:
        joint = "but" if gain > 0 else "and"
        return Verdict("good" if gain > 0 else "bad", f"It is too early to name a best line, {joint} {lift}.")
    bounds = [abs(bound) for lines in contests for line in lines for bound in line.interval or (float("inf"),)]
    if max(bounds) < _ALIKE * abs(weights.mean_reward):
        return Verdict("plain", f"The lines do about equally well: none moves the reward by {percent(_ALIKE)}.")
    odds = chance(_chance(leader))
    return Verdict("early", f"Too early: {_quoted(leader)} leads, but its chance of being best is only {odds}.")


def _first_results(windows: OpenWindows, now: int) -> str:
    if not windows.open:
        return "no window has opened yet"
    return f"the first of {counted(windows.open, 'open window')} closes {due(windows.first_due, now)}"


def _chance(line: Line) -> float:
    return line.p_best or 0.0


def _lift_clause(lift: Lift) -> str:
    size = figure(abs(lift.difference)) if lift.relative is None else percent(abs(lift.relative))
    return f"pages earn about {size} {'more' if lift.sign > 0 else 'less'} than the holdout's"


def _quoted(line: Line) -> str:
    text = " ".join((line.text or line.id).split())
    if len(text) > _QUOTED_LETTERS:
        text = textwrap.wrap(text, _QUOTED_LETTERS - 1)[0] + "…"
    # Isolates keep right-to-left copy from reordering the sentence around it.
    return f"“{text}”" if text.isascii() else f"“\u2068{text}\u2069”"
