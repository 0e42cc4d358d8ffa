"""A count of the open windows by pool and line, for people to read. Nothing is ever learned from it."""

from collections.abc import Container, Iterator

import msgspec
import numpy as np

from stream_app import limits
from stream_app.arrays import cells_of, count, run_starts
from stream_app.stages.learn.funnels import Funnels
from stream_app.stages.status import DELAY_BUCKETS_MS, OnProbation, Pending, PoolSurvey, SurveyPage
from stream_app.stages.storage.table import ABSENT, NAME, Column, Layout, Table, concat

_COUNTS = ("open", "with_outcome", "holdout", "settling", "signed_up")
TOTALS = Layout(pool=NAME, line=NAME, **dict.fromkeys((*_COUNTS, "first_due", "last_due"), np.int64))
"""A row per pool and line, where no line stands for the whole pool."""


class Survey(msgspec.Struct):
    clock: int = 0
    pending: Pending = Pending()
    totals: Table = msgspec.field(default_factory=TOTALS.empty)
    first_outcome_delays: list[int] = msgspec.field(default_factory=lambda: [0] * (len(DELAY_BUCKETS_MS) + 1))
    on_probation: OnProbation = OnProbation()
    funnels: Funnels = msgspec.field(default_factory=Funnels)

    def add(self, windows: Table, settling: Column) -> None:
        with_outcome = windows["delay"] != ABSENT
        delays = np.bincount(windows["delay"][with_outcome], minlength=len(self.first_outcome_delays))
        self.first_outcome_delays = (delays + self.first_outcome_delays).tolist()

        by_pool = Table(
            {
                "pool": windows["pool"],
                "line": np.full(len(windows), ABSENT, windows["lines"].dtype),
                "open": np.ones(len(windows), bool),
                "with_outcome": with_outcome,
                "holdout": windows["holdout"],
                "settling": settling,
                "signed_up": windows["signed_up"],
                "first_due": windows["due"],
                "last_due": windows["due"],
            },
            {"pool": windows.names["pool"], "line": windows.names["lines"]},
        )
        self.totals = _summed(concat([self.totals, _summed(by_pool), _by_line(windows)]))

    def pages(self, shard: int, declared: Container[str]) -> list[SurveyPage]:
        """Each fits a record."""
        pages: list[dict[str, PoolSurvey]] = [{}]
        funnels = self.funnels.published(declared)
        room = limits.OUTPUT_BYTES - len(msgspec.json.encode(funnels))
        for _, (name, pool) in zip(range(limits.POOLS), self._pools(), strict=False):
            size = len(msgspec.json.encode(pool)) + 2 * limits.NAME_BYTES + 4
            if size > room:
                pages.append({})
                room = limits.OUTPUT_BYTES
            pages[-1][name] = pool
            room -= size
        return [
            SurveyPage(
                version=self.clock,
                shard=shard,
                page=page,
                pages=len(pages),
                clock=self.clock,
                pending=self.pending,
                first_outcome_delays=self.first_outcome_delays,
                pools=pools,
                funnels={} if page else funnels,
                on_probation=self.on_probation,
            )
            for page, pools in enumerate(pages)
        ]

    def _pools(self) -> Iterator[tuple[str, PoolSurvey]]:
        for pool, rows in self.totals.groups(self.totals["pool"]):
            of_lines = rows.take(slice(1, limits.LINES_PER_POOL + 1))
            names = (rows.names["line"][line] for line in of_lines["line"].tolist())
            lines = dict(zip(names, of_lines["open"].tolist(), strict=True))
            whole = {name: int(rows[name][0]) for name in (*_COUNTS, "first_due", "last_due")}
            yield rows.names["pool"][pool], PoolSurvey(**whole, lines=msgspec.Raw(msgspec.json.encode(lines)))


def _by_line(windows: Table) -> Table:
    """Lines have only the count `open`."""
    width = len(windows.names["lines"]) + 1
    cells = cells_of(windows["pool"], windows["lines"], width - 1)
    present, opened = count(cells.ravel(), len(windows.names["pool"]) * width)
    pool, line = np.divmod(present, width)
    columns = {name: np.zeros(len(present), np.int64) for name in TOTALS.columns}
    columns |= {"pool": pool, "line": line - 1, "open": opened}
    return Table(columns, {"pool": windows.names["pool"], "line": windows.names["lines"]}).take(line > 0)


def _summed(rows: Table) -> Table:
    key = rows["pool"].astype(np.int64) * (len(rows.names["line"]) + 1) + rows["line"] + 1
    # On narrow integers a stable sort is a radix sort.
    order = key.astype(np.min_scalar_type(key.max())).argsort(kind="stable")
    starts = run_starts(key[order]).nonzero()[0]
    ways = dict.fromkeys(_COUNTS, np.add) | {"first_due": np.minimum, "last_due": np.maximum}
    sums = {name: way.reduceat(rows[name][order], starts, dtype=np.int64) for name, way in ways.items()}
    return rows.take(order[starts]).having(**sums)
