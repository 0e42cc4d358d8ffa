"""Each diagnosis, on a set-up that has the fault and on healthy ones that look like it."""

import json
import random
import re

import numpy as np
import pytest

from stream_app.client import Sampler
from stream_app.events.native import OTHER
from stream_app.times import DAY, HOUR, MINUTE
from stream_app.web.service import Refused
from stream_app.web.warnings import WARNINGS, diagnose, warnings_of
from stream_app.web.warnings.impressions import is_share_off
from tests.manual import page_text
from tests.web.scenes import LANDING, Scene, impressions

NO_HOLDOUT = LANDING | {"holdout": 0}


def found(scene):
    return {warning.name: warning.detail for warning in warnings_of(scene.overview)}


def levels(scene):
    return {each.name: each.level for each in diagnose(scene.overview)}


def only(scene):
    (diagnosis,) = diagnose(scene.overview)
    return diagnosis


def site(pool=None, **settings):
    return Scene({"pools": {"landing": NO_HOLDOUT | (pool or {})}, **settings}, shards=1)


def visits(scene, steps, alter=lambda event: event, each=7, step=10 * MINUTE):
    """By default an hour in six steps, at 1,000 visitors a day. A fifth sign up, and then save two reports."""
    for _ in range(steps):
        draw, events = random.Random(scene.now), []
        for at in range(each):
            visitor, user = f"v{scene.now}-{at}", f"u{scene.now}-{at}"
            events.append({"type": "impression", "pool": "landing", "visitor": visitor, "lines": ["h1", "b1"]})
            if draw.random() < 0.2:
                events.append({"type": "link", "visitor": visitor, "user": user, "time": scene.now + 1})
                events += [{"type": "outcome", "user": user, "name": "report_saved", "time": scene.now + 2}] * 2
        scene.feed(filter(None, map(alter, events)), then_wait=step)
    return scene


def changed(kind, **fields):
    return lambda event: event | fields if event["type"] == kind else event


def without(kind):
    return lambda event: None if event["type"] == kind else event


def as_vendor(impression="Copy Shown", outcome="Report Saved"):
    """What a vendor's decoder makes of them, given that the settings name the default two."""

    def alter(event):
        name = {"impression": impression, "outcome": outcome}.get(event["type"])
        is_ours = name in (None, "Copy Shown", "Report Saved")
        return event | {"name": name, "type": event["type"] if is_ours else OTHER}

    return alter


def test_a_healthy_service_raises_nothing_at_any_time():
    scene = site({"outcomes": ["report_saved"], "window": "2d"})
    assert [levels(visits(scene, 1)) for _ in range(6)] == [{}] * 6
    assert [found(visits(scene, 1, each=120, step=3 * HOUR)) for _ in range(48)] == [{}] * 48


def test_a_service_without_events_raises_nothing():
    assert levels(Scene().wait(30 * DAY)) == {}


def test_a_mistyped_pool_is_named_until_the_page_is_mended():
    scene = visits(site(), 1, changed("impression", pool="landng"))
    assert found(scene) == {
        "no_impressions": "“landng” is not declared and has 7 impressions, while “landing” is declared and gets "
        "hardly any."
    }
    assert found(visits(scene, 1)) == {}
    assert list(found(visits(scene, 2, changed("impression", pool="Landing")))) == ["no_impressions"]


@pytest.mark.parametrize("other", [{"pool": "pricing"}, {"pool": "landing2"}, {"pool": "lending", "lines": ["x"]}])
def test_another_page_beside_a_pool_that_has_not_started_is_no_typo(other):
    assert levels(visits(site(), 2, changed("impression", **other))) == {}


def test_another_page_with_the_same_lines_is_only_a_notice():
    def on_pricing(event):
        return event | {"pool": "pricing", "lines": ["ab"[int(event["visitor"][-1]) % 2]]} if "pool" in event else event

    scene = Scene({"pools": {"landing": {"holdout": 0, "lines": {"a": {}, "b": {}}}}}, shards=1)
    assert levels(visits(scene, 2, on_pricing)) == {"no_impressions": "notice"}


def test_a_goal_that_comes_only_late_in_the_window_is_not_missed_before_a_window_has_ended():
    scene = visits(site({"window": "21d"}), 14, without("outcome"), each=2_000, step=DAY)
    assert levels(scene) == {"outcomes_stopped": "notice"}


def test_a_quiet_night_does_not_end_a_pools_warning():
    scene = visits(site({"outcomes": ["Report Saved"]}), 18, each=40)
    visits(scene, 6, without("outcome"), each=40)
    assert levels(scene) == {"outcomes_stopped": "notice", "outcome_names": "warning"}


def test_missing_links_are_named_within_the_hour_and_one_link_does_not_hide_them():
    scene = visits(site(), 6, without("link"))
    assert (only(scene).name, only(scene).level) == ("outcomes_unmatched", "notice")
    scene.feed([{"type": "link", "visitor": "me", "user": "me2"}, {"type": "outcome", "user": "me2"}])
    assert "not one visitor was linked" in found(visits(scene, 2, without("link"), each=2_000))["outcomes_unmatched"]
    assert levels(visits(scene, 2)) == {}


def test_outcomes_that_carry_their_visitor_need_no_link():
    def by_visitor(event):
        return {"type": "outcome", "visitor": event["user"].replace("u", "v")} if "name" in event else event

    assert levels(visits(site(), 2, lambda event: without("link")(by_visitor(event)), each=800)) == {}


def test_links_that_stop_while_outcomes_go_on():
    scene = visits(site().wait(2 * DAY), 30, each=100, step=HOUR)
    assert only(visits(scene, 5, without("link"), each=100, step=HOUR)).title == "Links have stopped"


def test_a_wrong_name_in_outcomes_is_not_blamed_on_links():
    scene = visits(site({"outcomes": ["Report Saved"]}), 2)
    assert only(scene).detail.startswith("“Report Saved” is expected, but “report_saved” has come")
    assert list(found(visits(scene, 3, each=300, step=DAY))) == ["outcome_names"]


def test_outcomes_without_a_name_are_not_blamed_on_links_and_matter_only_where_names_are_listed():
    scene = visits(site({"outcomes": ["report_saved"]}), 6, changed("outcome", name=None))
    assert "came with no name, and only those named “report_saved” count" in only(scene).detail
    assert list(found(visits(scene, 3, changed("outcome", name=None), each=300, step=DAY))) == ["outcome_names"]
    assert levels(visits(site(), 6, changed("outcome", name=None))) == {}


def test_one_id_for_every_visitor_is_named_within_the_hour_and_is_not_taken_for_people_who_return():
    def same(event):
        return event | {"visitor": "VISITOR_ID"} if event["type"] == "impression" else None

    scene = visits(site({"window": "1h", "grace": "0s"}), 1, same)
    assert levels(scene) == {}
    assert only(visits(scene, 4, same)).detail.startswith("35 of 35 impressions are of one person,")
    assert levels(visits(scene, 4, same, each=100, step=HOUR)) == {"repeats": "notice"}
    assert "crowd" not in only(visits(scene, 1)).title


def test_an_outcome_that_is_rare_is_only_a_notice_until_windows_have_ended_without_it():
    scene = visits(site({"outcomes": ["upgraded"], "window": "3d"}), 6)
    assert levels(scene) == {"outcome_names": "notice"}
    assert "The commonest are “report_saved”" in only(scene).detail
    assert found(visits(scene, 2, each=1_000, step=DAY)) == {}
    assert list(found(visits(scene, 3, each=1_000, step=DAY))) == ["outcome_names"]


@pytest.mark.parametrize(
    ("alter", "name", "setting"),
    [
        (as_vendor(outcome="report saved"), "outcome_names", "`events.outcomes`"),
        (as_vendor(impression="Copy shown"), "no_impressions", "`events.impression`"),
        (changed("impression", type="impresion"), "no_impressions", "`type`"),
        (changed("impression", type="track"), "no_impressions", "`format`"),
    ],
)
def test_a_misspelt_event_is_named_with_the_setting_that_applies(alter, name, setting):
    diagnosis = only(visits(site(events={"outcomes": ["Report Saved"]}), 2, alter))
    assert (diagnosis.name, diagnosis.level) == (name, "warning")
    assert setting in diagnosis.advice


def test_a_vendors_other_events_are_no_fault():
    scene = site(events={"outcomes": ["Report Saved"]}).feed([{"type": OTHER, "name": "Report Shared"}] * 500)
    assert found(scene) == {}
    assert levels(visits(scene, 2, as_vendor())) == {}


def test_a_wrong_field_is_named_and_is_spoken_of_in_the_past_once_mended():
    scene = visits(site(), 2, changed("impression", lines=None, line="h1"))
    assert only(scene).advice.startswith("Give each impression its `lines`.")
    assert "lines" in json.loads(only(scene).example)
    assert only(visits(scene, 3)).detail == "14 records could not be used (no lines), but that stopped 40 minutes ago."
    assert levels(scene) == {"rejections": "past"}
    assert "rejections" not in levels(visits(scene, 2, step=13 * HOUR))


def test_a_first_event_that_is_rejected_is_reported_until_one_is_not():
    scene = Scene().feed(impressions(1, lines=[]))
    assert list(found(scene)) == ["rejections"]
    assert found(scene.feed(impressions(1))) == {}


def test_a_few_junk_records_are_no_fault_but_a_fresh_fault_shows_soon_among_days_of_good_ones():
    scene = visits(site(), 8, each=1_000, step=6 * HOUR).feed(impressions(12, visitor="undefined"))
    assert "rejections" not in levels(visits(scene, 1, each=1_000))
    assert "rejections" in found(visits(scene, 1, changed("impression", lines=["typo"]), each=60))


@pytest.mark.parametrize(("cause", "setting"), [("origin", "origins"), ("key", "write_key"), ("host", "read_key")])
def test_refused_posts_are_named_until_events_get_in(cause, setting):
    scene = site()
    scene.trouble = {"refused": {cause: Refused(12, scene.now, "https://shop.example")}}
    assert "“https://shop.example”" in found(scene)["posts_refused"]
    assert f"`http.{setting}`" in only(scene).advice
    assert levels(visits(scene, 2)) == {"posts_refused": "past"}


def test_a_stranger_who_tries_the_door_raises_no_warning():
    scene = visits(site(), 1, each=1_000)
    for count in (3, 30):
        scene.trouble = {"refused": {"key": Refused(count, scene.now, "")}}
        assert found(scene) == {}


def test_outcomes_that_stop_on_the_first_day_are_named_within_the_hour():
    scene = visits(site(), 18, each=40)
    assert only(visits(scene, 6, without("outcome"), each=40)).title == "Outcomes may have stopped"


def test_outcomes_that_stop_while_impressions_go_on():
    scene = Scene().days(9, 300).days(3, 300, outcome=lambda _: None)
    assert list(found(scene)) == ["outcomes_stopped"]
    assert found(scene)["outcomes_stopped"].startswith("None has come for 3 days. Such a stretch has brought about")
    assert found(scene.days(1, 300)) == {}


def test_when_everything_stops_the_outcomes_are_not_blamed_and_an_archived_pool_may_rest():
    scene = Scene().days(9, 200).wait(4 * DAY)
    assert list(found(scene)) == ["impressions_stopped"]
    assert found(scene.change({"archived": True})) == {}


def test_one_day_of_loaded_history_does_not_set_the_usual_rate():
    assert found(Scene().days(1, visitors=5_000).days(4, visitors=20).wait(12 * HOUR)) == {}


def test_outcomes_that_never_came_are_missed_once_they_have_had_time():
    scene = Scene().days(1, outcome=lambda _: None)
    assert found(scene) == {}
    assert levels(scene.days(1, outcome=lambda _: None)) == {"outcomes_stopped": "notice"}
    assert found(scene.days(9, outcome=lambda _: None)) == {
        "outcomes_stopped": "11,000 visitors have come, and not one outcome."
    }


def test_a_first_weekend_without_outcomes_is_only_a_notice():
    scene = site({"window": "1d"})
    for level in ("notice", "warning"):
        visits(scene, 5, without("outcome"), each=1_500, step=12 * HOUR)
        assert levels(scene) == {"outcomes_stopped": level}


def test_outcomes_of_other_users_than_the_links_name():
    scene = visits(site(), 3, changed("outcome", user="someone@example.com"), each=300, step=DAY)
    assert only(scene).name == "outcomes_unmatched"
    assert "`user` of a link" in only(scene).advice


def test_a_retention_pool_is_not_blamed_before_outcomes_can_count():
    scene = Scene({"pools": {"landing": LANDING | {"after": "5d"}}}).days(5, 1_000)
    assert levels(scene) == {}
    assert "5 days or more after the page" in found(scene.days(6, 1_000))["outcome_names"]


def test_outcomes_that_come_after_their_windows_closed():
    scene = Scene({"pools": {"landing": LANDING | {"grace": "1h", "window": "2d"}}}).days(5, 300)
    late = [{"type": "outcome", "visitor": at, "time": scene.now - 4 * DAY} for at in range(1, 200)]
    scene.feed(late)
    seen = [found(scene.days(1, 300)).get("outcomes_late") for _ in range(6)]
    assert "199 outcomes came too late to count." in seen
    assert seen[-1] is None


def test_outcomes_of_strangers_that_come_on_time_are_neither_late_nor_a_fault():
    scene = Scene().days(10, 100)
    assert found(scene.feed({"type": "outcome", "visitor": f"old{at}"} for at in range(2_000)).days(5, 100)) == {}


@pytest.mark.parametrize(("revisit", "expected"), [("180d", "notice"), ("0s", None)])
def test_a_page_that_the_same_people_see_every_day_names_revisit(revisit, expected):
    scene = site({"window": "1h", "grace": "1h", "revisit": revisit})
    for _ in range(12):
        scene.feed(impressions(50), then_wait=DAY)
    assert levels(scene).get("repeats") == expected


def test_a_holdout_that_is_not_logged():
    assert found(Scene().days(1, holdout=0)) == {
        "holdout_share": "0% of 1,000 open windows are held out, and the settings say 10%."
    }


def test_each_declared_pool_has_its_own_holdout_and_the_discovered_ones_share_one():
    scene = Scene({"pools": {"a": {}, "b": {}}}, shards=1)
    scene.feed([each for at, pool in enumerate("abcd") for each in impressions(500 + at, pool)], then_wait=MINUTE)
    assert [each.pool for each in warnings_of(scene.overview)] == ["a", "b", "d"]


@pytest.mark.parametrize("change", [{"holdout": 0.5}, {"ship": ["h2", "b1"]}])
def test_a_holdout_that_was_changed_on_purpose_is_no_fault(change):
    assert found(Scene().days(1).change(change).days(1, holdout=0)) == {}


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


def test_a_clock_that_is_behind_names_what_holds_it_and_blames_no_sender():
    scene = Scene().days(3)
    scene.trouble = {"now": scene.now + 2 * DAY, "holding": "outcomes, partition 3"}
    assert found(scene) == {
        "clock_behind": "The sources have been read only up to 2 days ago. It is held back by outcomes, partition 3."
    }


def test_a_restart_calls_nobody():
    scene = Scene().days(3)
    scene.trouble = {"now": scene.now + 8 * HOUR, "holding": "a stop", "is_resuming": True}
    assert (only(scene).title, only(scene).level) == ("Catching up after a stop", "notice")


def test_a_line_whose_impressions_are_lost_is_named():
    scene = site()
    sampler = Sampler(json.loads(scene.board.snapshot("landing")))
    pages = [sampler.draw(at) for at in range(1_000)]
    scene.feed([page.impression(scene.now) for at, page in enumerate(pages) if at % 3 == 0 or "h2" not in page.lines])
    scene.wait(MINUTE)
    assert re.match(r"The line h2 was logged about \d\d% .* on 2026-03-01", found(scene)["lost_impressions"])


def test_the_manual_lists_every_diagnosis():
    assert re.findall(r"^\| [^|]+ \| `([a-z_]+)` \|", page_text("operating.md"), re.M) == [
        *WARNINGS,
        "probation",
        "repeats",
    ]
