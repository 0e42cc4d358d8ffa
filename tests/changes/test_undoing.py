"""The history, and taking changes back."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from stream_app.changes.proposal import Patch, Refused, Remove, Reset, Undo
from tests.changes.site import Site, file
from tests.changes.test_files import refusal


def test_the_history_says_what_changed_by_whom_and_why_after_a_restart(site):
    patch = {"lines": {"h1": {"retired": True}, "h3": {"retired": None}}, "ship": ["h2"], "exclude": ["2026-03-04"]}
    site.do(Patch({"pools": {"landing": patch}, "events": {"ignore_users": ["u-7"]}}), note="Done", author="Ada")
    site.checkpoint()
    site.start()
    entry, first = site.history.entries()
    assert (entry.version, entry.time, entry.via, entry.note, entry.author) == (2, site.now, "edit", "Done", "Ada")
    assert entry.changes == [
        "events.ignore_users is set to a list of 1",
        "landing: retires the line “Reports, done”",
        "landing: brings back the line h3",
        "landing: ships “Ship on Friday” to everyone",
        "landing: leaves out 2026-03-04",
    ]
    assert (entry.can_undo, first.can_undo, entry.touches("landing"), entry.touches("other")) == (
        True,
        False,
        True,
        False,
    )


def test_undo_walks_back_and_a_number_keeps_later_changes(site):
    site.edit(holdout=0.1)
    site.edit(half_life="30d")
    site.edit(holdout=0.2)
    assert refusal("conflict", site.do, Undo(2)).problems[0].key == ("pools", "landing", "holdout")
    undo = site.do(Undo(3)).version
    assert site.settings == file(holdout=0.2)
    site.do(Undo(undo))
    assert site.settings == file(holdout=0.2, half_life="30d")
    for _ in range(3):
        site.do(Undo())
    assert site.settings == file()
    assert "no earlier settings" in str(refusal("invalid", site.do, Undo()))


def test_a_mended_typo_can_be_undone(site):
    site.edit(lines={"h1": {"text": "Reports: done", "keep_evidence": True}})
    site.do(Undo())
    assert site.settings == file()


def test_an_undone_reset_goes_back_to_the_first_phase_and_its_windows(site):
    site.do(Reset("landing"))
    assert (site.observations(), site.weights()["salt"]) == (0, 2)
    site.edit(slots={"headline": {"lines": ["h1", "h2", "h3", "h4"]}})
    site.show(4, lines=["h4"])
    site.wait(29)
    site.checkpoint()
    site.start(file())
    assert site.observations() == 4
    undo = site.do(Undo(2)).version
    assert (site.observations(), site.weights()["salt"]) == (5, 0)
    site.do(Undo(undo))
    assert (site.observations(), site.weights()["salt"]) == (4, 2)
    site.do(Undo(undo + 1))
    site.do(Reset("landing"))
    phases = site.state.stages.results().phases
    assert [(each.phase, each.is_undone, each.windows) for each in phases] == [
        (1, False, 5),
        (2, True, 4),
        (3, False, 0),
    ]


def test_a_discovered_pool_stays_after_a_reset(site):
    site.show(2, pool="blog")
    site.wait()
    site.do(Reset("blog"))
    site.wait()
    assert (site.observations("blog"), site.weights("blog")["salt"]) == (0, 2)


def test_an_undone_change_of_goal_loses_no_open_window(site):
    site.edit(window="1h", reward="any", confirmed=True)
    site.show(7)
    site.wait(1)
    assert site.observations() == 7
    assert "7 visitors who came since" in site.do(Undo()).losses[0]
    site.convert([3, 4, 5])
    site.wait()
    assert (site.settings, site.observations(), site.state.stages.results().phases[0].reward) == (file(), 5, 2)


def test_a_new_control_has_a_holdout_of_its_own_and_the_old_one_comes_back_with_its_undo(site):
    site.edit(control=["h1"])
    site.show(4, holdout=True)
    assert "`control` starts it afresh" in str(refusal("unconfirmed", site.edit, control=["h2"]))
    site.edit(control=["h2"], confirmed=True)
    site.show(1, lines=["h2"], holdout=True)
    site.wait()
    assert site.weights()["lift"]["holdout_observations"] == 1
    site.do(Undo())
    assert (site.weights()["lift"]["holdout_observations"], site.observations()) == (4, 9)


def test_starting_afresh_keeps_neither_open_windows_nor_the_shipped_page(site):
    site.edit(ship=["h1"])
    assert "Its 5 visitors" in site.do(Reset("landing"), dry_run=True).losses[0]
    site.do(Reset("landing"))
    site.wait()
    assert (site.observations(), site.weights()["ship"], site.weights()["phase"]) == (0, None, 2)


def test_a_pool_whose_results_are_all_of_earlier_phases_is_still_in_use(site):
    site.do(Reset("landing"))
    assert "the results of its other phases" in site.do(Remove("landing"), dry_run=True).losses[0]
    assert "is in use, so it stays" in site.start({"defaults": file()["defaults"]}).notices[0]


def test_a_removed_pool_is_gone_until_the_removal_is_undone(tmp_path):
    with Site(tmp_path, file(window="25d")) as site:
        site.show(3)
        site.do(Remove("landing"))
        site.do(Patch({"defaults": {"reward": "count", "cap": 0}}))
        site.show(10)
        site.start(file(window="25d"))
        site.wait(20)
        site.convert(range(3))
        stages = site.state.stages
        assert stages.pools() == [] and not any(survey["pools"] for survey in stages.surveys())
        assert (site.settings["pools"], stages.account()["excluded"]) == ({}, 10)
        site.wait(6)
        assert "changed since" in str(refusal("conflict", site.do, Undo(2)))
        site.do(Undo())
        site.do(Undo())
        assert (site.settings, site.observations(), site.weights()["mean_reward"]) == (file(window="25d"), 3, 1)


def test_a_discovered_pool_can_be_removed_and_brought_back(site):
    site.show(2, pool="junk")
    site.wait()
    site.do(Remove("junk"))
    assert "did you mean" not in str(refusal("invalid", site.do, Remove("junk")))
    assert site.state.stages.pools() == ["landing"]
    site.do(Undo())
    assert (site.settings, site.observations("junk")) == (file(), 2)


def test_a_new_pool_of_a_removed_name_shares_nothing_with_the_old(site):
    site.wait()
    site.do(Remove("landing"))
    site.edit(lines={"h1": {"text": "Other words"}})
    site.show(7)
    site.wait()
    assert site.observations() == 7
    site.do(Undo())
    site.do(Undo())
    assert (site.settings, site.observations()) == (file(), 5)


@pytest.mark.parametrize("action", [Reset, Remove])
def test_after_30_days_it_is_final_and_only_a_removed_pool_is_deleted(site, action):
    site.do(action("landing"))
    site.wait(32)
    site.checkpoint()
    assert "30 days" in str(refusal("invalid", site.do, Undo()))
    models = [key for shard in ("learn-0", "learn-1") for key in site.folder.stored(shard) if "pool." in key]
    assert len(models) == len(site.state.stages.results().phases) == (2 if action is Reset else 0)


def test_an_ended_phase_outlasts_its_settings_in_the_rules(site):
    site.do(Reset("landing"))
    site.wait(50)
    before = site.state.stages.results().phases[0]
    site.edit(holdout=0.2, lines={"h1": {"text": "Other words"}})
    site.checkpoint()
    site.start()
    assert not site.history.latest.ended and site.state.stages.results().phases[0] == before
    assert (before.windows, before.lines[0].text) == (5, "Reports, done")


def test_undoing_a_declaration_leaves_a_discovered_pool_but_removes_a_created_one(site):
    site.show(pool="found")
    site.edit("found", holdout=0.1)
    site.edit("made", holdout=0.1)
    site.show(pool="made")
    refusal("unconfirmed", site.do, Undo())
    site.do(Undo(), confirmed=True)
    site.do(Undo())
    site.wait()
    assert (site.settings, site.state.stages.pools()) == (file(), ["found", "landing"])


def test_an_archived_pool_keeps_its_results_and_takes_no_more(site):
    site.edit(archived=True)
    site.show(10)
    site.wait()
    assert site.observations() == 5


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(3, 60))])
def test_random_edits_stale_restarts_kills_and_undos_leave_the_evidence_intact(tmp_path, seed):
    rng, files, shown, rewarded = random.Random(seed), [file()], Counter(), 0

    def edited_file():
        keys = {"holdout": rng.random(), "context": {rng.choice(["device", "devcie"]): ["mobile"]}, "window": "1d"}
        new = file(**dict(rng.sample(list(keys.items()), rng.randrange(3))))
        files.append(rng.choice([new, new, new | {"pools": {"landng": new["pools"]["landing"]}}]))
        return files[-1]

    def add_line():
        lines = site.settings["pools"]["landing"]["slots"]["headline"]["lines"]
        site.edit(slots={"headline": {"lines": [*lines, f"n{site.history.version}"]}})

    def slip_and_undo():
        """Windows close, and the process dies, before anyone notices."""
        version = site.do(rng.choice([Reset, Remove])("landing")).version
        site.wait(rng.choice([0, 20]))
        site.start()
        site.do(Undo(version))

    def undo_an_edit():
        edits = [each.version for each in site.history.entries(site.now) if each.via in ("edit", "file", "start")]
        site.do(Undo(rng.choice(edits)))

    with Site(tmp_path, file()) as site:
        steps = [
            lambda: site.start(rng.choice([None, *files])),
            lambda: site.start(edited_file()),
            lambda: site.apply(edited_file()),
            lambda: site.edit(holdout=rng.random(), model=rng.choice(["plain", "adaptive"])),
            lambda: site.edit(lines={"h1": {"retired": rng.random() < 0.5}}),
            lambda: site.edit(rng.choice(["landing", "other"]), reward="any"),
            lambda: site.wait(rng.randrange(20)),
            site.checkpoint,
            *(add_line, undo_an_edit),
        ]
        for _ in range(40):
            line, count = rng.choice(site.settings["pools"]["landing"]["slots"]["headline"]["lines"]), rng.randint(1, 4)
            assert site.show(count, lines=[line], context={"device": "mobile"}) == []
            site.convert([site.visitors - 1])
            shown[line], rewarded = shown[line] + count, rewarded + 1
            if rng.random() < 0.1:
                slip_and_undo()
            with suppress(Refused):
                rng.choice(steps)()
        site.edit(half_life="3650d", model="plain", bleed=1.0)
        site.wait()
        assert {line["id"]: line["shown"] for line in site.weights()["lines"] if line["shown"]} == shown
        used = {
            each["kind"]: each["count"] for each in site.state.stages.account()["entries"] if each["fate"] == "used"
        }
        assert used == {"impression": shown.total(), "outcome": rewarded}
        assert site.history.latest.rules.pool("landing").measure == site.history.generations[0].rules.defaults.measure
