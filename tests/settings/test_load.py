import re

import pytest

from stream_app.errors import SettingsError
from stream_app.settings.load import load_settings
from stream_app.times import DAY, HOUR


def test_a_pool_overrides_the_defaults():
    rules = load_settings({"defaults": {"window": "7d", "reward": "any"}, "pools": {"a": {"window": "36h"}}}).rules
    assert (rules.pool("a").window, rules.pool("a").reward, rules.pool("b").window) == (36 * HOUR, "any", 7 * DAY)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"default": {}}, "default: unknown key; did you mean 'defaults'?"),
        ({"pools": {"a": {"windw": "1d"}}}, "pools.a.windw: unknown key; did you mean 'window'?"),
        ({"pools": {"a": {"slots": {"top": {"lines": ["x"], "pik": 1}}}}}, "pools.a.slots.top.pik: unknown key"),
        ({"pools": {"a": {"lines": {"x": {"retired": "yes"}}}}}, "pools.a.lines.x.retired: Expected `bool`"),
        ({"pools": {"a": 3}}, "pools.a: expected a table"),
        ({"defaults": {"window": 14}}, "defaults.window: 14 is not a duration"),
        ({"defaults": {"reward": "mean"}}, "defaults.reward: 'mean' is not one of active_days, any, count, max, sum"),
        ({"defaults": {"after": "14d"}}, "`after` must be less than `window`"),
        ({"defaults": {"bleed": 0.95}}, "`bleed` must be above 0.95"),
        ({"kafka": {"shards": 0}}, "kafka.shards: "),
        ({"sources": {"topic": "a"}}, "[[sources]]"),
        ({"sources": [{"topic": "a"}, {"topic": "a"}]}, "sources[1].topic: 'a' is listed twice"),
        ({"sources": [{"topic": "a", "format": "csv"}]}, "sources[0].format: 'csv' is not one of"),
    ],
)
def test_a_wrong_setting_is_refused_by_its_key(config, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        load_settings(config)


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    (path := tmp_path / "settings.toml").write_bytes('\ufeff[pools."cafe\u0301"]\r\nwindow = "2d"\r\n'.encode())
    assert load_settings(path).rules.pool("café").window == 2 * DAY


@pytest.mark.parametrize(
    ("content", "message"), [(b"a = ", "not valid TOML"), (b"# \xe9", "not UTF-8"), (None, "No such")]
)
def test_an_unreadable_file_names_the_cause(tmp_path, content, message):
    if content:
        (tmp_path / "settings.toml").write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        load_settings(tmp_path / "settings.toml")


def test_the_environment_wins_over_the_file(monkeypatch):
    monkeypatch.setenv("STREAM_APP_KAFKA_SHARDS", "3")
    monkeypatch.setenv("STREAM_APP_KAFKA_SESSION_TIMEOUT", "20s")
    kafka = load_settings({"kafka": {"shards": 5, "prefix": "mine"}}).kafka
    assert (kafka.shards, kafka.session_timeout, kafka.prefix) == (3, 20_000, "mine")


@pytest.mark.parametrize(
    ("config", "is_hinted"),
    [
        ({"defaults": {"cap": "5"}}, True),
        ({"pools": {"a": {"holdout": "0.05"}}}, True),
        ({"kafka": {"shards": "1_6"}}, True),
        ({"pools": {"a": {"slots": {"top": {"lines": ["x"], "pick": "1"}}}}}, True),
        ({"pools": {"a": {"lines": {"x": {"retired": "true"}}}}}, True),
        ({"defaults": {"control": "['x']"}}, True),
        ({"defaults": {"cap": "five"}}, False),
        ({"defaults": {"holdout": "5%"}}, False),
        ({"kafka": {"shards": "1.5"}}, False),
        ({"defaults": {"window": "14"}}, False),
        ({"defaults": {"context": {"device": "1"}}}, False),
    ],
)
def test_quotes_are_blamed_only_where_removing_them_would_do(config, is_hinted):
    with pytest.raises(SettingsError) as refusal:
        load_settings(config)
    assert str(refusal.value).endswith("; remove the quotes") == is_hinted
