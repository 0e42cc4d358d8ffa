"""Pages are compared only with pages that were drawn from the same lines."""

from dataclasses import replace

import numpy as np
import pytest

from tests.model.traffic import column, ids, learned, observed, pages_of, taken


def offer(rng, count, days, kinds=1):
    """Only warm visitors, who convert three times as often, may see the last line. It does nothing for them."""
    warm = rng.random(count) < 0.3
    line, reward = rng.integers(2 + warm), rng.random(count) < 0.1 + 0.2 * warm
    sets = [(*ids(2 + at % 2), f"x{at // 2}") for at in range(2 * kinds)]
    eligible = warm + 2 * rng.integers(kinds, size=count)
    return replace(observed(line, reward, np.sort(days * rng.random(count))), eligible=eligible, eligible_sets=sets)


@pytest.mark.parametrize("days", [5, 3_000])
def test_a_line_gets_no_credit_for_who_may_see_it(days):
    batch = offer(np.random.default_rng(0), 40_000, days)
    assert abs(column(learned(batch).weights_record())).max() < 0.012
    assert column(learned(replace(batch, eligible=None)).weights_record())[2] > 0.08


def test_lines_that_appear_together_are_told_apart_within_each_set():
    rng = np.random.default_rng(1)
    warm, effects = rng.random(60_000) < 0.5, np.array([0.05, 0, -0.05, 0])
    pages = np.where(warm[:, None], pages_of(rng, 60_000, 4, 2), pages_of(rng, 60_000, 3, 2))
    batch = observed(pages, rng.random(60_000) < 0.1 + 0.3 * warm + effects[pages].sum(axis=1), 9 * rng.random(60_000))
    batch = replace(batch, eligible=warm - 1, eligible_sets=[tuple(ids(4))])
    assert column(learned(batch).weights_record()) == pytest.approx(effects, abs=0.012)


def test_a_flood_of_sets_takes_bounded_room_and_keeps_no_real_set_out():
    rng = np.random.default_rng(2)
    flood = offer(rng, 30_000, 3, kinds=15_000)
    model = learned(*(taken(flood, rows) for rows in np.split(np.arange(30_000), 6)))
    record = model.weights_record()
    assert len(model.save()) < 30_000
    assert abs(column(record)).max() < 0.05
    line = rng.integers(2, size=9_000)
    real = observed(line, rng.random(9_000) < 0.1 + 0.1 * line, day=3)
    model.learn(replace(real, eligible=0 * line, eligible_sets=[tuple(ids(2))]))
    assert np.diff(column(model.weights_record()))[0] == pytest.approx(0.1, abs=0.025)
