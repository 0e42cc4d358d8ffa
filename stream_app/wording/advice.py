"""What to do next about a pool, and when to come back: one answer for all its slots."""

from typing import NamedTuple

from stream_app.snapshots import Guardrail, Verdict, Weights
from stream_app.times import DAY, parse_time
from stream_app.wording.formatting import counted, day_name, day_of, listed, span
from stream_app.wording.verdicts import DECIDED, WON, contests, harms_of, has_results

_LONG_WAIT_DAYS = 120
# The results of fewer days often make a large lead look small, and so are no reason to give up.
_TELLING_DAYS = 28
REPAIRS = {
    "lost_impressions": "Mend the logging, or the `propensities` if they are not those that the pages were drawn with. "
    "Then leave out those days or start afresh.",
    "cached": "Stop your CDN from caching the drawn page, and then leave out those days or start afresh.",
    "propensities": "Log `propensities` just as the sampler gives them, in the order of `lines`.",
    "uncompared": "Draw the lines at random, over the same days. Waiting alone will not help.",
    "outliers": "Set `cap` to say how much of one reward counts, or leave out their days if they were mistakes.",
    "plain": "Switch `model` to `adaptive` if you want a verdict.",
    "no_rival": "Write another line.",
}


class Advice(NamedTuple):
    words: str
    """Backticks mark settings, and it quotes no copy."""
    offer: str = ""
    """The editor's page on which to follow it, if any: "ship", "next" or "pool"."""


def advice_on(weights: Weights, running_since: int | None = None) -> Advice:
    """`running_since` is when the oldest running window began, or 0 if none is.

    The record tells that only with early signs.
    """
    if running_since is None and (weights.running or weights.early):
        running_since = parse_time(str(weights.running.dates[0])) if weights.running else 0
    adviser = _Adviser(weights, running_since)
    return adviser.when_over() or adviser.to_mend() or adviser.on_winners() or adviser.to_wait()


class _Adviser:
    def __init__(self, weights: Weights, running_since: int | None) -> None:
        self._weights, self._verdicts, self._running_since = weights, contests(weights), running_since
        self._now = parse_time(weights.time) if weights.time else 0
        self._is_idle = running_since == 0
        self._undecided = [each for each in self._verdicts if each.status not in DECIDED]
        self._harms = [harm for each in self._verdicts for harm in harms_of(weights, each)]

    def when_over(self) -> Advice | None:
        ship = {*(self._weights.ship or ())}
        if harms := _metrics([each for each in self._harms if each.line in ship]):
            return Advice(f"Go back to testing, unless the gain is worth the harm to {harms}.", "pool")
        if ship:
            return Advice("This test is over. When you have new ideas, try them against the shipped page.", "next")
        return Advice("Nothing. This test is over.") if self._weights.archived else None

    def to_mend(self) -> Advice | None:
        verdicts = self._verdicts
        if repair := next((REPAIRS[each.reason] for each in verdicts if each.reason in REPAIRS), None):
            return Advice(repair)
        if harms := _metrics(self._harms):
            return Advice(f"Retire the line that harms {harms}, unless its gain is worth that.", "pool")
        if any(each.kept_off for each in verdicts):
            return Advice("Unpin that line, or visitors will not see the winner.", "pool")
        return None

    def on_winners(self) -> Advice | None:
        verdicts = self._verdicts
        decided, won = [x for x in verdicts if x.status in DECIDED], [x for x in verdicts if x.status in WON]
        if unsettled := [each for each in decided if each.unsettled]:
            metrics = listed(list(dict.fromkeys(metric for each in unsettled for metric in each.unsettled)))
            if when := self._soon(unsettled):
                return Advice(f"Wait before shipping. Come back {when}, when more is known of {metrics}.")
            return Advice(f"Ship only if you accept the risk on {metrics}, which will not be settled soon.", "pool")
        if any(each.status == "by_context" or each.among for each in decided):
            when = self._soon(self._undecided) or self._around(30)
            rest = f" Come back {when}, for what is still undecided." if self._undecided and not self._is_idle else ""
            return Advice(f"Leave it running. Each group gets its own best line, which one page would lose.{rest}")
        if any(each.reason == "fading" for each in won) and not self._is_idle:
            return Advice(f"Wait to see whether the lead lasts. Come back {self._around(14)}.")
        if won and not any(each.among for each in verdicts):
            return Advice(self._shipping(won), "ship")
        if verdicts and not self._undecided:
            return Advice("Keep the line that you like, or write bolder ones.", "pool")
        return None

    def to_wait(self) -> Advice:
        weights, days, dates = self._weights, _days_left(self._undecided), self._weights.history.dates
        if not has_results(weights):
            since, due = self._running_since, f"{span(weights.window_ms)} after the first visitor"
            due = f"after {day_name(day_of(since + weights.window_ms))}" if since and weights.window_ms >= DAY else due
            step = "Wait" if since else "Put it on your site, if it is not there yet"
            return Advice(f"{step}. Come back {due}, for the first results.")
        if not weights.sd_reward and not weights.mean_reward:
            return Advice(f"Check that the outcomes are logged. If they are, come back {self._around(7)}.")
        if self._is_idle:
            return Advice("Send it more visitors, or choose as you like. None is on the way, so waiting will not help.")
        if when := self._soon(self._undecided):
            return Advice(f"Wait. If the lead is as it seems, a verdict comes {when}. Come back then.")
        if days is None and any(each.reason not in (None, "early") or each.chance is None for each in self._undecided):
            return Advice(f"Wait. Come back {self._around(7)}, when there is more to go by.")
        wait = "over two years" if days is None else f"about {_length(days)}"
        outlook = f"If the lead is as it seems, a verdict takes {wait}"
        if dates and (dates[-1] - dates[0]).days < _TELLING_DAYS:
            return Advice(f"Wait. {outlook}, but it is too soon to go by that. Come back {self._around(14)}.")
        return Advice(f"Write bolder lines. {outlook}. If you leave it running, come back {self._around(30)}.", "pool")

    def _shipping(self, won: list[Verdict]) -> str:
        step = "Ship it." if len(self._verdicts) == 1 else "Ship the winning page."
        if {line for each in won for line in each.lines} <= {*(self._weights.holdout.control or ())}:
            step = "Keep the control page. Ship it to end the test, or write bolder lines."
        if slots := listed([each.slot or "the rest" for each in self._undecided]):
            if when := self._soon(self._undecided):
                return f"{step} Or come back {when}, for a verdict on {slots}."
            return f"{step} For {slots}, no verdict is near, so choose as you like."
        when = self._soon([each for each in won if each.status == "better"])
        return f"{step} Or come back {when}, to learn which line is the best." if when else step

    def _soon(self, verdicts: list[Verdict]) -> str:
        """When the first of them is due, if that is worth waiting for."""
        days = _days_left(verdicts)
        return "" if days is None or days >= _LONG_WAIT_DAYS or self._is_idle else self._around(days)

    def _around(self, days: int) -> str:
        """No more exactly than it is known."""
        day = day_name(day_of(self._now + max(days, 1) * DAY))
        return f"in about {_length(days)}, around {day.partition(' ')[2] if days >= 70 else day}"


def _metrics(harms: list[Guardrail]) -> str:
    return listed(list(dict.fromkeys(each.metric for each in harms)))


def _days_left(verdicts: list[Verdict]) -> int | None:
    return min((each.days_left for each in verdicts if each.days_left is not None), default=None)


def _length(days: int) -> str:
    size, unit = (30, "month") if days >= 70 else (7, "week") if days >= 14 else (1, "day")
    return counted(max(round(days / size), 1), unit)
