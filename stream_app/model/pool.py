"""Everything that one pool has learned."""

from collections import Counter
from typing import Any

import msgspec
import numpy as np

from stream_app import limits
from stream_app.model.latent import latent_weights, rank_for
from stream_app.model.moments import Moments
from stream_app.model.observations import Observations
from stream_app.settings.pool import PoolSettings


class PoolModel:
    def __init__(self, settings: PoolSettings) -> None:
        self.observations = 0
        self._index: dict[str, int] = {}
        self._moments = Moments(0)
        self._counts: Counter[tuple[int, bool]] = Counter()
        self.configure(settings)

    def configure(self, settings: PoolSettings) -> None:
        self._settings = settings
        self._moments.bleed = settings.bleed
        for line in settings.declared_lines:
            self._index.setdefault(line, len(self._index))
        self._moments.grow(len(self._index) - self._moments.dim)

    def learn(self, batch: Observations) -> dict[str, int]:
        codes = np.full(len(batch.line_ids) + 1, -1)
        for at in np.unique(batch.lines[batch.lines >= 0]).tolist():
            if not self._settings.declared_lines and len(self._index) < limits.LINES_PER_POOL:
                self._index.setdefault(batch.line_ids[at], len(self._index))
            codes[at] = self._index.get(batch.line_ids[at], -2)
        self._moments.grow(len(self._index) - self._moments.dim)
        pages = codes[batch.lines]
        known = (pages != -2).all(axis=1)
        pages, reward = pages[known], batch.reward[known]
        self._moments.push_pages(pages, reward)
        self.observations += len(pages)
        for some in (False, True):
            shown = np.bincount(pages[(reward > 0) == some].ravel() + 1)[1:].tolist()
            self._counts.update({(line, some): count for line, count in enumerate(shown) if count})
        return {} if known.all() else {"a line that the pool does not declare": len(known) - len(pages)}

    def weights_record(self) -> dict[str, Any]:
        moments = self._moments
        rank = rank_for(moments.weight, moments.dim)
        weights, share = latent_weights(moments.cov_xx, moments.cov_xr, rank).tolist(), moments.rate.tolist()
        slots = {line: name for name, slot in self._settings.slots.items() for line in slot.lines}
        lines = [
            {
                "id": line,
                "slot": slots.get(line),
                "weight": weights[at],
                "share": share[at],
                "shown": self._counts[at, False] + self._counts[at, True],
            }
            for line, at in sorted(self._index.items())
        ]
        return {
            "model": "plain",
            "observations": self.observations,
            "rank": rank,
            "mean_reward": moments.mean_r,
            "sd_reward": moments.sd_r,
            "lines": lines,
        }

    def agent_record(self) -> dict[str, Any]:
        from stream_app.agent import Agent

        cells = np.array(list(self._counts), dtype=np.int64).reshape(-1, 2)
        variates = {"line": list(self._index) or ["none"], "outcome": ["none", "some"]}
        return Agent.from_counts(variates, cells, np.array(list(self._counts.values()), dtype=np.int64)).to_snapshot()

    def save(self) -> bytes:
        table = self._moments.to_array().tolist()
        return msgspec.msgpack.encode([1, self.observations, self._index, table, list(self._counts.items())])

    @classmethod
    def restore(cls, settings: PoolSettings, data: bytes) -> "PoolModel":
        model = cls(settings)
        _, model.observations, model._index, table, counts = msgspec.msgpack.decode(data)
        model._moments = Moments.from_array(np.array(table))
        model._counts = Counter({tuple(cell): count for cell, count in counts})
        model.configure(settings)
        return model


def text_conflicts(settings: PoolSettings, weights_record: dict[str, Any]) -> list[str]:
    """A sentence for each used line whose text has changed without leave to keep its evidence."""
    return [
        f"the line {line['id']!r} has new text"
        for line in weights_record["lines"]
        if line.get("text") and line["id"] in settings.lines and settings.lines[line["id"]].text != line["text"]
    ]
