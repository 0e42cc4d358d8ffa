"""A batch of impressions, in the order in which they take precedence."""

from functools import cached_property

import numpy as np

from stream_app.arrays import number_runs, run_starts
from stream_app.settings.rules import Rules
from stream_app.stages.join.layouts import LEVELS, VISITOR
from stream_app.stages.pools import pools_of
from stream_app.stages.storage.runs import among_equals, order_of_hashes, timeline
from stream_app.stages.storage.table import ABSENT, Column, Table


class Shown:
    """Impressions by the level's id, then by pool, then by time. A group is one id in one pool."""

    def __init__(self, rows: Table, level: int, rules: Rules) -> None:
        """`rows` are in that order: see `precedence`."""
        self.rows, self.level, self.rules = rows, level, rules
        self.key, self.time = rows[LEVELS[level]], rows["time"]
        self.end = self.time + self.setting("window")

    def __len__(self) -> int:
        return len(self.key)

    def take(self, mask: Column) -> "Shown":
        return self if mask.all() else Shown(self.rows.take(mask), self.level, self.rules)

    def having(self, **columns: Column) -> "Shown":
        return Shown(self.rows.having(**columns), self.level, self.rules)

    def setting(self, name: str) -> Column:
        return pools_of(self.rows, self.rules).setting(name, self.rows["pool"])

    @cached_property
    def begins_group(self) -> Column:
        return run_starts(self.key, self.rows["pool"])

    @cached_property
    def group(self) -> Column:
        numbers: Column = self.begins_group.cumsum() - 1
        return numbers

    @cached_property
    def has_company(self) -> Column:
        """Whether the group has other impressions. Most have none, and need no comparing."""
        return among_equals(self.begins_group)

    def known(self, level: int) -> Column:
        """From when each impression's window stands in the way of others of its user or account."""
        return np.zeros(len(self), np.int64) if level == VISITOR else self.rows[f"{LEVELS[level]}_known"]

    def since(self, level: int) -> Column:
        """From when the outcomes of its visitor, user or account count for each impression."""
        return self.time if level == VISITOR else np.maximum(self.time, self.rows[f"{LEVELS[level]}_since"])

    def belongs(self, level: int) -> Column:
        mask: Column = self.since(level) < self.end
        return mask


def precedence(rows: Table, level: int) -> Column:
    """The order of `Shown`. Every column has a say in a tie, so that the order of arrival has none."""
    by_key = order_of_hashes(rows[LEVELS[level]])
    is_new = run_starts(rows[LEVELS[level]].take(by_key))
    # Most are their id's only one, and so are in place already.
    if not len(rivals := among_equals(is_new).nonzero()[0]):
        return by_key
    order, pools = by_key[rivals], len(rows.names["pool"])
    groups = number_runs(is_new[rivals]) * pools + rows["pool"][order]
    moments = timeline(groups, rows["time"][order], len(rivals) * pools)
    by_moment = moments.argsort(kind="stable")
    order, begins = order[by_moment], run_starts(moments[by_moment])
    tied = among_equals(begins).nonzero()[0]
    if len(tied):
        order[tied] = order[
            tied[np.lexsort([*_tie_breaks(rows.take(order[tied]), level)[::-1], begins.cumsum()[tied]])]
        ]
    by_key[rivals] = order
    return by_key


def _tie_breaks(rows: Table, level: int) -> list[Column]:
    """A visitor who was already known comes first, as its window would stand in the other's way once it had closed.
    Then a hash of the visitor decides, which favours no line, and then the least sorted lines."""
    unknown = [rows[f"{LEVELS[each]}_known"] > rows["time"] for each in range(level, VISITOR, -1)]
    # Padding must sort after a page's lines, yet compare below another page's.
    padding = np.iinfo(np.int32).max
    lines = np.sort(np.where(rows["lines"] == ABSENT, np.int32(padding), rows["lines"]))
    lines[lines == padding] = ABSENT
    rest = rows["eligible"], rows["arrival"], *rows["lines"].T, *np.nan_to_num(rows["propensities"], nan=2).T
    return [*unknown, rows["visitor"], *lines.T, rows["context"], rows["holdout"], *rest]
