from datetime import date

import pytest

from stream_app.errors import SettingsError
from stream_app.settings.load import load_settings

SLOTS = {"slots": {"headline": {"lines": ["h1", "h2"]}, "proof": {"lines": ["p1", "p2", "p3"], "pick": 2}}}


def names(count):
    return [f"n{number}" for number in range(count)]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"bleed": 0.95}, "`bleed` must be above 0.95"),
        ({"aim": "win"}, "not one of decide, earn"),
        ({"watch": {"tickets": {"better": "lower", "tolerance": 0}}}, "`tolerance` must be a number above 0"),
        ({"half_life": "1h"}, "`half_life` must be at least 1d"),
        ({"exclude": ["4 March"]}, "exclude"),
        ({"slots": {"a": {"lines": ["x"]}, "b": {"lines": ["x"]}}}, "'x' twice"),
        ({"slots": {"a": {"lines": []}}}, "`slots.a` must `pick` 1, but has 0"),
        ({"slots": {"a": {"lines": names(70), "pick": 65}}}, "over 64 lines"),
        ({"slots": {"a": {"lines": names(1_001)}}}, "over 1,000 lines"),
        (SLOTS | {"pick": 2}, "`pick` goes in each"),
        (SLOTS | {"lines": {"H1": {"text": "Hello"}}}, "is in no slot; did you mean 'h1'"),
        (SLOTS | {"lines": {"h1": {"retired": True, "pinned": True}}}, "both retired and pinned"),
        (SLOTS | {"lines": {"h1": {"pinned": True}, "h2": {"pinned": True}}}, "2 pinned lines, but `pick` is 1"),
        (SLOTS | {"lines": {"p1": {"retired": True}, "p2": {"retired": True}}}, "`slots.proof` must `pick` 2"),
        ({"lines": {"a": {}}, "pick": 2}, "must `pick` 2, but has 1"),
        (SLOTS | {"control": []}, "`control` must list"),
        (SLOTS | {"control": ["h1", "p1", "p1"]}, "'p1' twice"),
        (SLOTS | {"control": ["h1", "p1", "p9"]}, "'p9', which is not a line"),
        (SLOTS | {"control": ["h1", "h2", "p1"]}, "2 lines of `slots.headline`"),
        (SLOTS | {"control": ["h1", "p1", "p2"], "lines": {"h1": {"retired": True}}}, "retired line 'h1'"),
        (SLOTS | {"ship": ["h1", "p1"]}, "`ship` has 1 lines of `slots.proof`"),
        (SLOTS | {"ship": ["h1", "p1", "p2"], "lines": {"p1": {"retired": True}}}, "`ship` has the retired line"),
        ({"context": {"line": ["a"]}}, "name is taken"),
        ({"context": {"device": []}}, "at least one value"),
        ({"context": {"device": ["a", "a"]}}, "'a' twice"),
        ({"context": {"device": ["a\n"]}}, "control character"),
        ({"context": {"a": names(16), "b": names(17)}}, "272 combinations"),
        ({"context": {name: ["yes"] for name in names(14)}}, "too many variates"),
        ({"context": {"a": names(21)}, "lines": {name: {} for name in names(1_000)}}, "limit of 20,000"),
        ({"lines": {"a": {"text": "é" * 150_001}}}, "over 300,000 bytes"),
        ({"lines": {"a": {"text": "\x01" * 100_000}}}, "bytes as JSON"),
    ],
)
def test_settings_at_odds_are_refused_by_name(table, cause):
    with pytest.raises(SettingsError, match=r"^pools\.landing") as refusal:
        load_settings({"pools": {"landing": table}})
    assert cause in str(refusal.value)


def test_settings_at_their_limits_are_taken():
    for context, lines in (({name: ["a", "b"] for name in names(8)}, 78), ({"a": names(20)}, 1_000)):
        table = {"context": context, "slots": {"all": {"lines": names(lines), "pick": 64}}}
        assert load_settings({"defaults": table}).rules.defaults.line_capacity == lines


def test_dates_may_be_written_bare_or_quoted(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text('[defaults]\nexclude = [2026-03-04, "2026-03-05"]\n')
    assert load_settings(path).rules.defaults.exclude == (date(2026, 3, 4), date(2026, 3, 5))


def test_the_measure_of_people_is_the_one_that_the_first_release_stored():
    pools = load_settings({"pools": {"a": {"outcomes": ["y", "x"], "cap": 2}, "b": {"unit": "account"}}}).rules
    assert pools.pool("a").measure == "reward=sum window=14d after=0s cap=2.0 outcomes=['x', 'y'] audience=all"
    assert pools.pool("b").unlike(pools.defaults) == ["unit"]
