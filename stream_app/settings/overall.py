"""`[overall]`: one holdout across all pools, and the goal by which it measures them together."""

from collections.abc import Mapping
from typing import Any

from stream_app.errors import SettingsError, nearest
from stream_app.settings.pool import PoolSettings
from stream_app.settings.section import read_section

_GOAL_KEYS = ("window", "grace", "revisit", "after", "reward", "cap", "outcomes", "audience", "unit", "currency")
_INHERITED = (*_GOAL_KEYS, "exclude", "publish_every")
_KEYS = ("holdout", *_INHERITED)


class Overall(PoolSettings, frozen=True):
    """It is measured as a pool of one line, whose impressions are those of all the others."""

    learn_early: bool = False


def overall_table(table: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {key: defaults[key] for key in _INHERITED if key in defaults} | dict(table)


def read_overall(table: Mapping[str, Any]) -> Overall:
    for key in table.keys() - _KEYS:
        raise SettingsError(f"overall.{key}: unknown key{nearest(key, _KEYS)}")
    overall = read_section(Overall, table, "overall")
    if not 0 < overall.holdout <= 0.5:
        raise SettingsError("overall.holdout: it must be above 0 and at most 0.5; to have none, delete [overall]")
    return overall
