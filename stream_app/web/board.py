"""The latest report of every key, from all shards. They are kept as bytes, and parsed only when someone asks."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import orjson

from stream_app.results import Results
from stream_app.snapshots import read_weights
from stream_app.stages.learn.records import RESULT_PREFIX, ResultRecord, gathered
from stream_app.stages.learn.stage import KINDS, SnapshotKind
from stream_app.stages.messages import Report


class _Versioned(msgspec.Struct):
    version: int


_read_version = msgspec.json.Decoder(_Versioned).decode


class Board:
    def __init__(self, reports: Iterable[Report] = ()) -> None:
        self._latest: dict[str, dict[str, tuple[int, bytes]]] = {"snapshots": {}, "status": {}}
        for report in reports:
            self.post(report)

    def post(self, report: Report) -> None:
        """A stalled former owner may publish an old version late, so the highest is kept."""
        latest = self._latest[report.topic]
        if report.value is None:
            latest.pop(report.key, None)
        elif (version := _read_version(report.value).version) >= latest.get(report.key, (0,))[0]:
            latest[report.key] = version, report.value

    def pools(self) -> list[str]:
        return sorted(key.removesuffix("/weights") for key in self._latest["snapshots"] if key.endswith("/weights"))

    def snapshot(self, pool: str, kind: SnapshotKind = "weights") -> bytes | None:
        found = self._latest["snapshots"].get(f"{pool}/{kind}")
        return found[1] if found else None

    def snapshots(self, pools: Iterable[str]) -> Iterator[bytes]:
        return filter(None, (self.snapshot(pool, kind) for pool in pools for kind in KINDS))

    def status(self, key: str) -> bytes | None:
        found = self._latest["status"].get(key)
        return found[1] if found else None

    def account(self) -> dict[str, Any] | None:
        found = self.status("account")
        return orjson.loads(found) if found else None

    def survey_pages(self) -> list[bytes]:
        return [value for key, (_, value) in self._latest["status"].items() if key.startswith("survey/")]

    def results(self) -> Results:
        weights = (read_weights(self._latest["snapshots"][f"{pool}/weights"][1]) for pool in self.pools())
        status = self._latest["status"].items()
        others = (
            msgspec.json.decode(each, type=ResultRecord) for key, (_, each) in status if key.startswith(RESULT_PREFIX)
        )
        return gathered(weights, others)

    def copy(self) -> "Board":
        """One that another thread may read while this one is posted to."""
        copy = Board()
        copy._latest = {topic: dict(latest) for topic, latest in self._latest.items()}
        return copy
