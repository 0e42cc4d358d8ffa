"""What to do next about a pool, and when to come back: one answer for all its slots."""

from datetime import UTC, datetime
from typing import NamedTuple

from stream_app.snapshots import Weights
from stream_app.times import DAY, parse_time
from stream_app.wording.formatting import counted, day_name, listed, span
from stream_app.wording.verdicts import DECIDED, WON, contests, has_results

_LONG_WAIT_DAYS = 120
_REPAIRS = {
    "lost_impressions": "Mend the logging, and then leave out those days or start afresh.",
    "cached": "Stop your CDN from caching the drawn page, and then leave out those days or start afresh.",
    "propensities": "Log each page's `propensities` just as the sampler gives them.",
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
    """The first of these that applies.

    `running_since` is when the oldest running window began, or 0 if none is. The record tells only with early signs.
    """
    verdicts, now = contests(weights), parse_time(weights.time) if weights.time else 0
    if running_since is None and (weights.running or weights.early):
        running_since = parse_time(str(weights.running.dates[0])) if weights.running else 0
    is_idle = running_since == 0
    won = [each for each in verdicts if each.status in WON]
    undecided = [each for each in verdicts if each.status not in DECIDED]
    unsettled = [each for each in verdicts if each.unsettled and each.status in DECIDED]
    harms = listed(list(dict.fromkeys(metric for each in verdicts for metric in each.harms)))
    days = min((each.days_left for each in unsettled or undecided if each.days_left is not None), default=None)
    when = "" if days is None else _around(now, days)
    if weights.ship and harms and any(set(each.lines) & set(weights.ship) for each in verdicts if each.harms):
        return Advice(f"Go back to testing, unless the gain is worth the harm to {harms}.", "pool")
    if weights.ship:
        return Advice("This test is over. When you have new ideas, try them against the winner.", "next")
    if weights.archived:
        return Advice("Nothing. This test is over.")
    if repair := next((_REPAIRS[each.reason] for each in verdicts if each.reason in _REPAIRS), None):
        return Advice(repair)
    if harms:
        return Advice(f"Retire the line that harms {harms}, unless its gain is worth that.", "pool")
    if any(each.kept_off for each in verdicts):
        return Advice("Unpin that line, or visitors will not see the winner.", "pool")
    if unsettled:
        metrics = listed(list(dict.fromkeys(metric for each in unsettled for metric in each.unsettled)))
        if days is not None and days < _LONG_WAIT_DAYS and not is_idle:
            return Advice(f"Wait before shipping. Come back {when}, when more is known of {metrics}.")
        outlook = f"That should be settled {when}" if when and not is_idle else "This traffic will not settle that"
        return Advice(f"Ship only if you can risk {metrics}. {outlook}.")
    if any(each.status == "by_context" or each.among for each in verdicts if each.status in DECIDED):
        return Advice("Leave it running. Each group gets its own best line, which one page for all would lose.")
    if any(each.reason == "fading" for each in won) and not is_idle:
        return Advice(f"Wait to see whether the lead lasts. Come back {_around(now, 14)}.")
    if won and not any(each.among for each in verdicts):
        rest = f" Or come back {when}, for a verdict on {listed([x.slot or 'the rest' for x in undecided])}."
        step = "Ship it." if len(verdicts) == 1 else "Ship the winning page."
        if {line for each in won for line in each.lines} <= {*(weights.holdout.control or ())}:
            step = "Keep the control page, by shipping it or by writing bolder lines against it."
        return Advice(step + rest * bool(when and not is_idle), "ship")
    if verdicts and not undecided:
        return Advice("Keep the line that you like, or write bolder ones.", "pool")
    if not has_results(weights):
        due = f"{span(weights.window_ms)} after the first visitor"
        due = f"on {_day(running_since + weights.window_ms)}" if running_since and weights.window_ms >= DAY else due
        return Advice(f"{'Put it on your site' if is_idle else 'Wait'}. Come back {due}, for the first results.")
    if is_idle:
        return Advice("Send it more visitors. None has come lately, so waiting alone will not help.")
    if days is not None:
        step = "Wait" if days < _LONG_WAIT_DAYS else "Write bolder lines, or wait"
        return Advice(f"{step}. If the lead is as it seems, a verdict comes {when}. Come back then.")
    if not weights.sd_reward or any(each.reason or each.chance is None for each in undecided):
        return Advice(f"Wait. Come back {_around(now, 7)}, when there is more to go by.")
    return Advice("Write bolder lines. If the lead is as it seems, a verdict is over two years away.", "pool")


def _around(now: int, days: int) -> str:
    """No more exactly than it is known."""
    days = max(days, 1)
    if days >= 70:
        return f"in about {counted(round(days / 30), 'month')}, around {_day(now + days * DAY).partition(' ')[2]}"
    wait = counted(days, "day") if days < 14 else counted(round(days / 7), "week")
    return f"in about {wait}, around {_day(now + days * DAY)}"


def _day(ms: int) -> str:
    return day_name(datetime.fromtimestamp(ms / 1e3, UTC).date())
