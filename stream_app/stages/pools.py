"""The settings of each row's pool, as columns."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from stream_app.settings.pool import PoolSettings
from stream_app.settings.rules import Rules
from stream_app.stages.phases import DERIVED
from stream_app.stages.storage.table import Column, Names, Table, compacted, taken


class Pools:
    """The pools of one table. Most share the defaults, so each setting is read once per distinct pool."""

    def __init__(self, rules: Rules, names: Names) -> None:
        declared = [code for code, name in enumerate(names) if name in rules.pools or DERIVED in name]
        self.settings = [rules.defaults, *(rules.pool(names[code]) for code in declared)]
        self.index = np.zeros(len(names), np.intp)
        """For each pool's code, its place in `settings`."""
        self.index[declared] = np.arange(1, len(self.settings))
        self._columns: dict[object, Column] = {}

    def setting(self, name: str, codes: Column) -> Column:
        return self.derived(name, lambda pool: getattr(pool, name), codes)

    def derived(self, label: object, read: Callable[[PoolSettings], object], codes: Column) -> Column:
        """`label` names what `read` gives, so that it is read only once."""
        if label not in self._columns:
            self._columns[label] = compacted(np.array([read(pool) for pool in self.settings])[self.index])
        return taken(self._columns[label], codes)


def pools_of(table: Table, rules: Rules) -> Pools:
    return _pools(rules, table.names["pool"])


_pools = lru_cache(maxsize=256)(Pools)
