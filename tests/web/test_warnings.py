import re
from pathlib import Path

import numpy as np
import pytest

from stream_app.times import DAY, HOUR, MINUTE
from stream_app.web.warnings import CHECKS, is_share_off, warnings_of
from tests.web.scenes import LANDING, Scene, impressions

MANUAL = Path(__file__).parents[2] / "docs" / "operating.md"


def found(scene):
    return {warning.name: warning.detail for warning in warnings_of(scene.overview)}


def test_a_healthy_service_raises_none_on_any_day():
    scene = Scene()
    assert [found(scene.days(1, visitors=300)) for _ in range(20)] == [{}] * 20


def test_a_service_without_events_raises_none():
    assert found(Scene().wait(30 * DAY)) == {}


def test_outcomes_that_stop_while_impressions_go_on():
    scene = Scene().days(9).days(2, outcome=lambda _: None)
    assert list(found(scene)) == ["outcomes_stopped"]
    assert found(scene)["outcomes_stopped"].startswith("None has come for 2 days. A usual day had 2")
    assert found(scene.days(1)) == {}


def test_a_stop_is_still_reported_when_the_account_has_forgotten_the_usual_day():
    assert "outcomes_stopped" in found(Scene().days(3, 200).days(20, 200, outcome=lambda _: None))


def test_a_busy_service_is_warned_as_soon_as_grace_has_passed():
    outcomes = [{"type": "outcome", "visitor": f"v{at}"} for at in range(10_000)]
    scene = Scene({"defaults": {"holdout": 0}}).feed(impressions(10_000) + outcomes)
    assert found(scene.wait(59 * MINUTE).feed(impressions(1))) == {}
    assert list(found(scene.wait(2 * MINUTE).feed(impressions(1)))) == ["outcomes_stopped"]


def test_a_quiet_weekend_at_a_small_site_is_no_stop():
    assert found(Scene().days(9, visitors=20).wait(DAY).days(2, visitors=1, outcome=lambda _: None)) == {}


def test_one_day_of_loaded_history_does_not_set_the_usual_rate():
    assert found(Scene().days(1, visitors=20_000).days(4, visitors=20).wait(12 * HOUR)) == {}


def test_when_everything_stops_the_outcomes_are_not_blamed():
    assert list(found(Scene().days(5).wait(2 * DAY))) == ["impressions_stopped"]


def test_outcomes_that_never_came_are_missed_once_they_have_had_time():
    scene = Scene().days(1, outcome=lambda _: None)
    assert found(scene) == {}
    assert found(scene.days(1, outcome=lambda _: None)) == {
        "outcomes_stopped": "2,000 impressions have come, and not one outcome."
    }


def test_outcomes_of_users_who_were_never_linked():
    scene = Scene().days(3, outcome=lambda event: {"type": "outcome", "user": event["visitor"]})
    assert list(found(scene)) == ["outcomes_unmatched"]


def test_a_retention_pool_is_not_blamed_before_outcomes_can_count():
    scene = Scene({"pools": {"landing": LANDING | {"after": "5d"}}}).days(5)
    assert found(scene) == {}
    assert list(found(scene.days(2))) == ["outcomes_unmatched"]


def test_outcomes_that_come_after_their_windows_closed():
    scene = Scene().days(10)
    late = [{"type": "outcome", "visitor": at, "time": scene.now - 8 * DAY} for at in range(1, 200)]
    assert found(scene.feed(late).days(2))["outcomes_late"].startswith("199 outcomes (")
    assert found(scene.days(3)) == {}


def test_outcomes_of_strangers_that_come_on_time_are_neither_late_nor_a_fault():
    scene = Scene().days(10)
    assert found(scene.feed({"type": "outcome", "visitor": f"old{at}"} for at in range(5_000)).days(2)) == {}


def test_a_holdout_that_is_not_logged():
    assert found(Scene().days(1, holdout=0)) == {
        "holdout_share": "In landing, 0% of 1,000 open windows are held out, and the settings say 10%."
    }


@pytest.mark.parametrize("share", [0.001, 0.05, 0.5, 0.95])
@pytest.mark.parametrize("windows", [1, 30, 1_000, 1_000_000])
def test_chance_alone_never_puts_the_share_off_in_ten_thousand_pools(share, windows):
    counts = np.random.default_rng(0).binomial(windows, share, 10_000)
    assert not any(is_share_off(count, windows, share) for count in set(counts.tolist()))


@pytest.mark.parametrize(
    ("held_out", "windows", "share", "is_off"),
    [
        (400, 10_000, 0.05, False),
        (300, 10_000, 0.05, True),
        (52_000, 1_000_000, 0.05, False),
        (0, 0, 0.05, False),
        (0, 10_000, 0, False),
        (3, 100, 0, False),
        (30, 100, 0, True),
        (100, 100, 1, False),
        (50, 100, 1, True),
    ],
)
def test_a_share_is_off_when_that_is_both_sure_and_large(held_out, windows, share, is_off):
    assert is_share_off(held_out, windows, share) is is_off


def test_rejections_count_by_their_share_and_are_forgotten():
    scene = Scene().days(2)
    assert found(scene.feed(impressions(10, lines=["typo"]))) == {}
    assert "a line that its pool does not declare" in found(scene.feed(impressions(10, lines=["typo"])))["rejections"]
    assert found(scene.days(3)) == {}


def test_a_first_event_that_is_rejected_is_reported():
    assert list(found(Scene().feed(impressions(1, lines=[])))) == ["rejections"]


def test_a_clock_that_is_behind_names_what_holds_it_and_blames_no_sender():
    scene = Scene().days(3)
    scene.trouble = {"now": scene.now + 2 * DAY, "holding": "outcomes, partition 3"}
    assert found(scene) == {
        "clock_behind": "The sources have been read only up to 2 days ago. It is held back by outcomes, partition 3."
    }


def test_the_manual_lists_every_warning():
    rows = re.findall(r"^\| (.+?) \| `([a-z_]+)` \|", MANUAL.read_text(), re.M)
    assert rows == [(check.title, name) for name, check in CHECKS.items()]
