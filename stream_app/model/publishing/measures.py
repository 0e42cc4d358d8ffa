"""What a pool's numbers stand for, in words."""

from typing import Literal

from stream_app.settings.pool import PoolSettings, Reward, Watch
from stream_app.snapshots import Measure
from stream_app.times import DAY, HOUR, MINUTE, SECOND

_MOST_NAMES = 3
_KINDS: dict[Reward, tuple[Literal["rate", "value", "outcomes", "active_days"], str]] = {
    "any": ("rate", "the share of {who}s with {an_outcome}"),
    "sum": ("value", "the total value of {outcomes} per {who}"),
    "max": ("value", "the largest value of {outcomes} per {who}"),
    "count": ("outcomes", "the number of {outcomes} per {who}"),
    "active_days": ("active_days", "the days with {an_outcome} per {who}"),
}


def measure_of(settings: PoolSettings, metric: PoolSettings | Watch) -> Measure:
    """Of the pool's goal, or of a metric that it watches.

    >>> pool = PoolSettings(reward="any", outcomes=("report_saved",), after=7 * DAY, window=28 * DAY)
    >>> measure_of(pool, pool).description
    'the share of visitors with report_saved, from 7 days to 28 days after the page'
    """
    unit, phrase = _KINDS[metric.reward]
    names = sorted(set(metric.outcomes or ()))
    listed = " or ".join(names[:_MOST_NAMES]) + f" or {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
    what = phrase.format(who=_who(settings), an_outcome=listed or "an outcome", outcomes=listed or "outcomes")
    cap = "" if metric.cap is None else f", counting at most {metric.cap:,.10g} each"
    return Measure(
        reward=metric.reward,
        outcomes=names or None,
        after_ms=int(metric.after),
        cap=metric.cap,
        unit=unit,
        currency=metric.currency if unit == "value" else None,
        description=f"{what}, {_when(metric.after, settings.window)}{cap}",
    )


def measure_of_sign_up(settings: PoolSettings) -> Measure:
    description = f"the share of {_who(settings)}s who sign up or first log in, {_when(0, settings.window)}"
    return Measure(reward="any", outcomes=None, after_ms=0, cap=None, unit="rate", description=description)


def _who(settings: PoolSettings) -> str:
    return "new " * (settings.audience == "new") + ("account" if settings.unit == "account" else "visitor")


def _when(after: int, window: int) -> str:
    return f"from {_span(after)} to {_span(window)} after the page" if after else f"within {_span(window)} of the page"


def _span(ms: int) -> str:
    units = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (SECOND, "second"), (1, "millisecond"))
    count, word = next((ms // size, word) for size, word in units if ms % size == 0)
    return f"{count} {word}{'s' * (count != 1)}"
