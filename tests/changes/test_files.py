"""The file, at a start and through `apply`, beside edits that are made live."""

import pytest

from stream_app.changes.proposal import Change, File, Patch, Refused, Remove, Reset, Undo
from stream_app.settings.merging import merge, patch_between, patched
from tests.changes.site import Site, file

MEASURES = [
    {"window": "7d"},
    {"reward": "any"},
    {"after": "1d"},
    {"cap": 1},
    {"outcomes": ["x"]},
    {"audience": "new"},
    {"unit": "account"},
]


def refusal(kind, attempt, *arguments, **options):
    with pytest.raises(Refused) as caught:
        attempt(*arguments, **options)
    assert caught.value.kind == kind, caught.value
    return caught.value


@pytest.mark.parametrize("no_rules", [None, {"http": {"bind": "127.0.0.1:1"}}])
def test_a_start_without_rules_keeps_those_in_force(site, no_rules):
    before = site.weights()
    site.start(no_rules)
    assert (site.settings, site.history.version, site.weights()) == (file(), 1, before)


def test_a_misspelt_variate_loses_no_evidence(site):
    before = site.state.stages.snapshot("landing", "agent")
    site.start(file(context={"devcie": ["mobile"]}))
    site.start(file())
    assert site.state.stages.snapshot("landing", "agent") | {"version": 0, "time": 0} == before | {
        "version": 0,
        "time": 0,
    }


def test_a_reset_without_the_file_leaves_no_standing_permission(tmp_path):
    with Site(tmp_path, file(window="7d")) as site:
        site.do(Reset("landing"))
        site.show(4)
        site.wait()
        site.start()
        assert site.observations() == 4
        refusal("unconfirmed", site.start, file())
        assert site.observations() == 4


def test_a_misspelt_pool_keeps_its_open_windows_and_the_mended_file_is_taken(tmp_path):
    right = file(window="30d")
    with Site(tmp_path, right) as site:
        site.show(5)
        outcome = site.start(right | {"pools": {"landng": right["pools"]["landing"]}})
        assert "landing is no longer in the file" in outcome.notices[0]
        site.wait(20)
        site.convert(range(5))
        site.start(file(window="30d", holdout=0.2))
        site.wait(20)
        assert site.settings == file(window="30d", holdout=0.2)
        assert (site.observations(), site.weights()["mean_reward"]) == (5, 1)


def test_a_pool_that_is_deleted_from_the_file_is_removed_only_by_a_confirmed_apply(site):
    without = file() | {"pools": {}}
    site.start(without)
    assert site.settings == file()
    assert "its 5 visitors" in str(refusal("unconfirmed", site.apply, without))
    assert site.apply(without, confirmed=True).changes == ["Removes the pool landing"]
    site.start(without)
    assert site.settings == without


@pytest.mark.parametrize("measure", MEASURES, ids=str)
def test_a_start_never_changes_the_measure_of_a_pool_in_use(site, measure):
    refused = refusal("unconfirmed", site.start, file(**measure))
    assert refused.problems[0].key == ("pools", "landing", *measure)
    assert "stream-app reset landing" in str(refused)
    site.do(Reset("landing", file(**measure)))
    site.start(file(**measure))
    assert (site.settings, site.observations()) == (file(**measure), 0)


def test_open_windows_alone_keep_a_start_from_changing_the_measure(tmp_path):
    with Site(tmp_path, file(window="30d")) as site:
        site.start(file(window="20d"))
        site.show(2)
        assert "Its 2 visitors" in str(refusal("unconfirmed", site.start, file(window="1d")))


def test_one_apply_changes_the_default_window_of_every_junk_pool(site):
    for junk in ("a", "b", "c"):
        site.show(pool=junk)
    site.wait()
    assert len(refusal("unconfirmed", site.start, file({"window": "7d"})).problems) == 4
    assert len(site.apply(file({"window": "7d"}), dry_run=True).losses) == 4
    assert site.history.version == 1
    site.apply(file({"window": "7d"}), confirmed=True)
    assert [site.observations(pool) for pool in ("a", "b", "c", "landing")] == [0] * 4


def test_pools_may_still_be_reset_one_by_one_ahead_of_new_defaults(site):
    site.show(pool="junk")
    for window in ("7d", "3d"):
        for pool in ("landing", "junk"):
            site.do(Reset(pool, file({"window": window})))
        site.start(file({"window": window}))
        assert site.settings == patched(file({"window": window}), {"pools": {"junk": {}}})


def test_a_start_may_not_stop_counting_an_outcome_under_open_windows(site):
    site.start(file() | {"events": {"outcomes": ["Report Saved"]}})
    refused = refusal("unconfirmed", site.start, file() | {"events": {"outcomes": ["Report Svaed"]}})
    assert refused.problems[0].key == ("events", "outcomes")
    site.start(file() | {"events": {"outcomes": ["Report *"]}})


@pytest.mark.parametrize(
    ("slip", "key"),
    [
        ({"values": {"paid": "totl"}}, ("values", "paid")),
        ({"values": {"paid": "-total"}}, ("values", "paid")),
        ({"values": {"paid": None, "payd": "total"}}, ("values", "paid")),
        ({"value": None}, ("value",)),
        ({"json": {"user": "usr"}}, ("json", "user")),
    ],
)
def test_a_start_may_not_read_outcomes_from_elsewhere_under_open_windows(site, slip, key):
    right = file() | {"events": {"values": {"paid": "total"}, "value": "worth", "json": {"user": "uid"}}}
    site.start(right)
    wrong = patched(right, {"events": slip})
    assert [each.key for each in refusal("unconfirmed", site.start, wrong).problems] == [("events", *key)]
    site.start(patched(right, {"events": {"values": {"refunded": "-total"}}}))
    site.wait()
    site.start(wrong)


def test_a_start_with_another_file_leaves_a_pool_the_defaults_that_it_had(site):
    right = file({"exclude": ["2026-03-04"], "holdout": 0.2, "half_life": "30d"})
    site.start(right)
    site.edit(holdout=0.3)
    before = site.history.latest.in_force.pool("landing")
    for other in ("pricing", "signup"):
        site.start({"pools": {other: {}}})
        assert site.history.latest.in_force.pool("landing") == before
    site.start(right)
    assert site.settings == patched(right, {"pools": {"landing": {"holdout": 0.3}}})


def test_a_start_with_a_copy_of_live_edits_does_not_undo_later_ones(site):
    site.edit(ship=["h2"], holdout=0.2, lines={"h1": {"retired": True}})
    site.edit("pricing", holdout=0.1)
    copied = patched(site.settings, {"pools": {"landing": {"half_life": "30d"}}})
    site.edit(ship=None, holdout=0.3, lines={"h1": {"retired": None}})
    site.do(Remove("pricing"))
    [notice] = site.start(copied).notices
    assert "pools.landing.ship" in notice and "stream-app apply" in notice
    assert site.settings == file(holdout=0.3, half_life="30d")
    site.start(patched(copied, {"pools": {"landing": {"half_life": "60d"}}}))
    assert site.settings == file(holdout=0.3, half_life="60d")
    site.apply(copied, overwrite=True)
    assert site.settings == copied


def test_the_file_and_live_edits_keep_each_other(site):
    site.edit(slots={"headline": {"lines": ["h1", "h2", "h3", "h4"]}}, lines={"h4": {"text": "Live"}})
    site.start(file())
    site.start(file(holdout=0.1, slots={"headline": {"lines": ["h1", "h2", "h3", "h5"]}}))
    pool = site.settings["pools"]["landing"]
    assert pool["slots"]["headline"]["lines"] == ["h1", "h2", "h3", "h4", "h5"]
    [notice] = site.apply(site.history.latest.applied_file).notices
    assert notice.endswith("the file differs: pools.landing.slots.headline.lines, pools.landing.lines.h4")
    assert (pool["holdout"], pool["lines"]["h4"]) == (0.1, {"text": "Live"})


def test_a_true_conflict_is_refused_by_its_key_unless_the_file_is_to_win(site):
    site.edit(holdout=0.2)
    refused = refusal("conflict", site.start, file(holdout=0.3))
    assert str(refused).startswith("pools.landing.holdout: the file has 0.3, but it was changed to 0.2")
    site.apply(file(holdout=0.3), overwrite=True)
    assert site.settings == file(holdout=0.3)


def test_a_restart_with_the_old_file_does_not_undo_an_apply_of_another(site):
    site.apply(file(holdout=0.2))
    site.start(file())
    assert site.settings == file(holdout=0.2)
    site.start(file(half_life="30d"))
    assert site.settings == file(holdout=0.2, half_life="30d")
    site.apply(file(holdout=0.3, half_life="30d"))
    assert site.settings == file(holdout=0.3, half_life="30d")


def test_a_file_that_was_applied_in_place_and_edited_back_is_taken_back(site):
    site.do(File(file(), "own.toml", at_start=True))
    site.apply(file(holdout=0.2), path="own.toml")
    site.do(File(file(), "own.toml", at_start=True))
    assert site.settings == file()


def test_an_undone_file_stays_undone_at_a_restart_but_can_be_applied_again(site):
    site.start(file(holdout=0.2))
    site.do(Undo())
    site.start(file(holdout=0.2))
    assert site.settings == file()
    site.apply(file(holdout=0.2))
    assert site.settings == file(holdout=0.2)


def test_a_stale_editor_is_refused(site):
    site.edit(holdout=0.2)
    refusal("stale", site.propose, Change(Patch({"defaults": {"holdout": 0}}), if_version=1))


@pytest.mark.parametrize(
    ("patch", "key"),
    [
        ({"http": {"bind": "0.0.0.0:1"}}, ("http",)),
        ({"notify": [{"url": "http://localhost"}]}, ("notify",)),
        ({"pool": {}}, ("pool",)),
        ({"pools": 3}, ("pools",)),
        ({"pools": {"v1.2": {"windw": "3d"}}}, ("pools", "v1.2", "windw")),
        ({"pools": {"landing": {"holdout": 2}}}, ("pools", "landing", "holdout")),
        ({"pools": {"landing": {"ship": ["h3"]}}}, ("pools", "landing", "ship")),
        ({"pools": {"landing": {"lines": {"h9": {}}}}}, ("pools", "landing", "lines", "h9")),
        ({"pools": {"landing": {"lines": {"h1": {"text": "New"}}}}}, ("pools", "landing", "lines", "h1", "text")),
        ({"pools": {"landing": {"lines": {"h2": {"text": "New"}}}}}, ("pools", "landing", "lines", "h2", "text")),
        ({"sources": [{"topic": "t", "format": "segment"}]}, ("events", "outcomes")),
    ],
)
def test_a_bad_change_names_its_field_and_changes_nothing(site, patch, key):
    assert refusal("invalid", site.do, Patch(patch), confirmed=True).problems[0].key == key
    assert (site.settings, site.history.version) == (file(), 1)


def test_a_text_that_was_taken_out_still_guards_its_line(site):
    site.edit(lines={"h1": {"text": None}, "h3": {"text": "Never shown"}})
    refusal("invalid", site.edit, lines={"h1": {"text": "New"}})
    site.edit(lines={"h1": {"text": "Reports, done"}, "h3": {"text": "Still never shown"}})


def test_a_pool_still_accepts_the_lines_that_it_once_had(site):
    site.edit(slots={"headline": {"lines": ["h4"]}}, lines=None)
    site.edit(slots={"headline": {"lines": ["h5"]}})
    reasons = [site.show(lines=[line]) for line in ("h1", "h4", "h5", "h6")]
    assert reasons == [[], [], [], ["a line that its pool does not declare"]]


@pytest.mark.parametrize(
    ("target", "patch", "result"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": None, "d": [3]}}, {"a": {"c": 2, "d": [3]}}),
        ({"a": [1]}, {"a": {"b": {"c": None}}}, {"a": {"b": {}}}),
        ({"a": {"b": 1}}, {"a": False, "z": None}, {"a": False}),
    ],
)
def test_merge_patches(target, patch, result):
    assert patched(target, patch) == result == patched(target, patch_between(target, result))


def test_deleting_a_table_keeps_what_was_added_to_it_meanwhile():
    assert merge([{"t": {"a": 1}}], {}, {"t": {"a": 1, "b": 2}}) == ({"t": {"b": 2}}, [])
    assert merge([{"t": {"a": 1}}], {}, {"t": {"a": 1}}) == ({}, [])
    assert merge([{"t": {"a": 1}}], {"t": {"a": 2}}, {}).conflicts == [(("t",), {"a": 2}, None)]
