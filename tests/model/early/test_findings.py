from dataclasses import replace

import numpy as np
import pytest

from stream_app.times import DAY
from tests.model.early.stories import early, record_on, stories
from tests.model.traffic import date_of, pages_of

SIGNING_UP = np.array([0.08, 0.1, 0.13, 0.2])


@pytest.mark.parametrize(
    "signing_up, staying, trust, bait",
    [
        (SIGNING_UP, 0.4, "foretells", []),
        (4 * SIGNING_UP, 0.1, "foretells", []),
        (SIGNING_UP, 0.04 / SIGNING_UP, "unrelated", [3]),
        (SIGNING_UP, 0.004 / SIGNING_UP**2, "misleads", [3]),
        ([0.06, 0.1, 0.15, 0.3], [0.4, 0.4, 0.4, 0.08], "foretells", [3]),
        ([0.1] * 4, [0.2, 0.3, 0.4, 0.5], "unknown", []),
    ],
)
def test_finished_windows_tell_how_far_sign_ups_can_be_trusted(signing_up, staying, trust, bait):
    batch = stories(np.random.default_rng(1), signing_up, staying, 40_000, days=10)
    record = record_on(24, batch)
    assert (record["early"]["trust"], np.flatnonzero(early(record, "bait")).tolist()) == (trust, bait)
    before = record_on(13, batch)
    assert (before["early"]["trust"], early(before, "bait").any()) == ("unknown", False)


def test_honest_lines_are_seldom_called_bait():
    batches = (stories(np.random.default_rng(seed), SIGNING_UP, 0.4, 3_000, days=3) for seed in range(30))
    records = [record_on(24, batch) for batch in batches]
    assert (
        sum(early(each, "bait").any() or each["early"]["trust"] in ("unrelated", "misleads") for each in records) <= 1
    )


def test_each_lines_share_still_active_is_given_as_far_as_its_visitors_have_come():
    batch = stories(np.random.default_rng(1), [0.1, 0.3], [1, 0], 40_000, days=2)
    record = record_on(5, batch)
    assert record["early"]["ages_ms"] == [day * DAY for day in (0, 1, 3, 7, 14)]
    assert record["lines"][0]["early"]["active"][2:] == [None, None]
    stays, leaves = early(record_on(20, batch), "active")
    assert stays == pytest.approx([0.1, 0.05, 0.05, 0.05], abs=0.005)
    assert leaves[[0, 3]] == pytest.approx([0.3, 0], abs=0.008)


def test_a_line_that_has_lost_its_traffic_is_not_credited_with_the_winners_visitors():
    rng = np.random.default_rng(1)
    even, late = stories(rng, [0.3, 0.3], [1, 0.2], 10_000, days=2), stories(rng, [0.3], 1, 50_000, 10, 2)
    assert early(record_on(30, even, late), "active")[:, -1] == pytest.approx([0.15, 0.03], abs=0.008)


def test_the_traffic_is_shown_up_to_the_present():
    rng = np.random.default_rng(1)
    even, late = stories(rng, [0.1, 0.1], 0.4, 4_000, days=2), stories(rng, [0.1], 0.4, 4_000, 2, 18)
    record = record_on(20, even, late)
    assert record["history"]["dates"] == [date_of(0), date_of(1)]
    assert record["running"]["dates"] == [date_of(18), date_of(19)]
    assert (sum(record["running"]["windows"]), record["running"]["shares"]) == (4_000, [[1, 1], [0, 0]])
    assert [line["share"] for line in record["lines"]] == [1, 0]


def test_a_pool_without_slots_draws_pages_as_long_as_its_open_ones():
    rng = np.random.default_rng(1)
    record = record_on(1, stories(rng, 0.1, 0.4, 100, days=1, lines=pages_of(rng, 100, 8, 3)))
    assert record["slots"] == [{"name": None, "pick": 3}]


def test_the_first_sign_is_named_for_what_it_is():
    batch = stories(np.random.default_rng(1), SIGNING_UP, 0.4, 1_000, days=1)
    assert record_on(1, batch)["early"]["first_sign"] == "sign_up"
    assert record_on(1, replace(batch, signed_up=None))["early"]["first_sign"] == "activity"


def test_a_line_that_keeps_just_enough_of_its_gain_is_not_called_bait_however_often_one_looks():
    def ever_bait(seed):
        batch = stories(np.random.default_rng(seed), [0.1, 0.2], [0.4, 0.285], 12_000, days=40)
        return any(early(record_on(day, batch), "bait").any() for day in range(18, 55, 6))

    assert sum(map(ever_bait, range(12))) <= 1


def test_a_line_that_earns_the_most_is_no_bait_though_most_of_its_sign_ups_leave():
    record = record_on(24, stories(np.random.default_rng(1), [0.2, 0.5], [0.5, 0.26], 40_000, days=10))
    assert (record["verdicts"][0]["status"], record["verdicts"][0]["lines"]) == ("best", ["l001"])
    assert not early(record, "bait").any()


def test_sign_ups_that_bring_costs_mislead_and_are_steered_away_from():
    batch = stories(np.random.default_rng(1), [0.2, 0.3], 0.4, 40_000, days=10)
    record = record_on(24, replace(batch, reward=-batch.reward), reward="sum")
    assert (record["early"]["trust"], early(record, "bait").any()) == ("misleads", False)
    assert record["lines"][0]["score"] > record["lines"][1]["score"]
