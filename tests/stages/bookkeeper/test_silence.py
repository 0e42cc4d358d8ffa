import numpy as np
import pytest

from stream_app.stages.arrivals import Arrivals
from stream_app.stages.bookkeeper.silence import silence_of
from stream_app.times import DAY, HOUR, MINUTE, parse_time

MONDAY = parse_time("2026-03-02")
STEP = 10 * MINUTE
# A Monday, a Wednesday, and from a Friday to a Monday.
HOLIDAYS = (21, 37, 53, 56)
PRODUCTS = ("always", "weekdays", "office", "sessions", "hourly batch", "nightly batch")


def traffic(product, visitors, days, seed, start_hour=0):
    """Times, impressions and outcomes. Days off have a third of the visits, and an office has no outcome on them."""
    draw = np.random.default_rng(seed)
    times = np.arange(start_hour * HOUR, days * DAY, STEP)
    hour, day = times % DAY / HOUR, times // DAY
    is_off = (day % 7 >= 5) | np.isin(day, HOLIDAYS)
    rate = visitors * STEP / DAY * (1 - 0.85 * np.cos((hour - 3) * np.pi / 12)) * np.where(is_off, 0.33, 1)
    outcomes = draw.poisson(rate)
    if product == "office":
        outcomes = draw.poisson(3 * visitors * STEP / DAY * ((hour >= 9) & (hour < 17.5) & ~is_off))
    elif product == "weekdays":
        outcomes *= day % 7 < 5
    elif product == "sessions":
        sessions = draw.poisson(rate / 10)
        outcomes = draw.poisson(np.convolve(sessions, [6, 3, 1])[: len(times)])
    elif product.endswith("batch"):
        sent = times % (HOUR if product == "hourly batch" else DAY) == 0
        outcomes[sent] = np.diff(outcomes.cumsum()[sent], prepend=0)
        outcomes[~sent] = 0
    return (MONDAY + times).tolist(), draw.poisson(rate).tolist(), outcomes.tolist()


def stops(times, impressions, outcomes, look_every=6):
    """Yields the moments at which either is taken to have stopped."""
    arrivals = Arrivals()
    for at, (time, seen, used) in enumerate(zip(times, impressions, outcomes, strict=True)):
        arrivals.count({Arrivals.IMPRESSIONS: seen, Arrivals.OUTCOMES: used}, time)
        if at % look_every == look_every - 1:
            visits = arrivals.of(Arrivals.IMPRESSIONS)
            of_outcomes = silence_of(arrivals.of(Arrivals.OUTCOMES), arrivals.since, visits.last, visits)
            if any(each and each.is_stop for each in (of_outcomes, silence_of(visits, arrivals.since, time))):
                yield time


@pytest.mark.parametrize("visitors", [100, 100_000])
@pytest.mark.parametrize("product", PRODUCTS)
def test_nights_weekends_and_holidays_are_no_stop_in_ninety_days(product, visitors):
    assert list(stops(*traffic(product, visitors, 90, seed=visitors, start_hour=10), look_every=18)) == []


@pytest.mark.parametrize(
    ("product", "visitors", "day", "within"),
    [
        ("always", 1_000, 9, HOUR),
        ("always", 1_000, 1, HOUR),
        ("always", 1_000, 0, 19 * HOUR),
        ("always", 100, 9, DAY),
        ("office", 1_000, 9, HOUR),
        ("hourly batch", 1_000, 9, 4 * HOUR),
        ("nightly batch", 1_000, 9, 3 * DAY),
    ],
)
def test_outcomes_that_stop_before_noon_are_missed_soon_and_through_the_weekend(product, visitors, day, within):
    times, impressions, outcomes = traffic(product, visitors, day + 5, seed=1)
    stop = MONDAY + day * DAY + 11 * HOUR
    outcomes = [count * (time < stop) for time, count in zip(times, outcomes, strict=True)]
    first = next(stops(times, impressions, outcomes, look_every=1))
    assert stop < first <= stop + within
    assert list(stops(times, impressions, outcomes, look_every=24)) == [time for time in times[23::24] if time >= first]


def test_a_stop_on_the_first_day_is_unusual_within_the_hour_and_is_never_forgotten():
    arrivals = Arrivals()
    for time in range(MONDAY, MONDAY + 30 * DAY, STEP):
        arrivals.count({Arrivals.IMPRESSIONS: 7, Arrivals.OUTCOMES: 7 * (time < MONDAY + 5 * HOUR)}, time)
        visits = arrivals.of(Arrivals.IMPRESSIONS)
        if time == MONDAY + 6 * HOUR:
            assert not silence_of(arrivals.of(Arrivals.OUTCOMES), MONDAY, time, visits).is_stop
        elif time > MONDAY + DAY and time % (6 * HOUR) == 0:
            assert silence_of(arrivals.of(Arrivals.OUTCOMES), MONDAY, time, visits).is_stop, (time - MONDAY) / DAY


def test_one_early_outcome_sets_no_rate():
    arrivals = Arrivals()
    arrivals.count({Arrivals.OUTCOMES: 1}, MONDAY)
    assert silence_of(arrivals.of(Arrivals.OUTCOMES), MONDAY, MONDAY + 2 * DAY) is None
