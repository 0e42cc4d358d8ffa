"""How far each pool's recent visitors have come, from the page to an outcome that counts. Warnings are read from it."""

from collections.abc import Container

import msgspec
import numpy as np

from stream_app.settings.rules import Rules
from stream_app.stages.pools import pools_of
from stream_app.stages.status import TRIES_BY_HAND, Funnel
from stream_app.stages.storage.table import ABSENT, Table

_PUBLISHED = 500


class Funnels(msgspec.Struct):
    open: dict[str, Funnel] = {}
    closed: dict[str, Funnel] = {}
    """Since the pool last had a few outcomes. So a small pool's evidence adds up, and a large one's stays fresh."""

    def begin_round(self, pools: Container[str]) -> None:
        self.open = {}
        self.closed = {name: f for name, f in self.closed.items() if name in pools and f.counted <= TRIES_BY_HAND}

    def add(self, windows: Table, rules: Rules, clock: int, closed: bool) -> None:
        pool, names, pools = windows["pool"], windows.names["pool"], pools_of(windows, rules)
        age, after, window = clock - windows["time"], pools.setting("after", pool), pools.setting("window", pool)
        steps = {
            "windows": None,
            "impressions": windows["impressions"],
            "half_over": 2 * age >= after + window,
            "over": age >= window,
            "linked": windows["linked"],
            "active": windows["active"],
            "addressed": windows["addressed"],
            "counted": windows["delay"] != ABSENT,
        }
        sums = np.array([np.bincount(pool, each) for each in steps.values()], np.int64)
        funnels = self.closed if closed else self.open
        for code in sums[0].nonzero()[0].tolist():
            added = Funnel(**dict(zip(steps, sums[:, code].tolist(), strict=True)))
            funnels[names[code]] = funnels.get(names[code], Funnel()) + added

    def published(self, declared: Container[str]) -> dict[str, Funnel]:
        """Those of the declared pools, and then of the busiest."""
        whole = {
            name: self.open.get(name, Funnel()) + self.closed.get(name, Funnel()) for name in self.open | self.closed
        }
        names = sorted(whole, key=lambda name: (name not in declared, -whole[name].windows, name))
        return {name: whole[name] for name in names[:_PUBLISHED]}
