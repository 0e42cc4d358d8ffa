"""From format 2, of release 0.2.0, to format 3. Its structs are read as today's, so a new field needs a default."""

from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_app.migration.pool import upgraded_pool
from stream_app.stages.messages import Events, Message, Rows, StageName, Windows
from stream_app.stages.storage import wire
from stream_app.stages.storage.checkpoints import Restored
from stream_app.stages.storage.table import ABSENT, Column, Table

M = TypeVar("M", bound=Message)


def message(old: M) -> M:
    if isinstance(old, Events | Rows):
        return msgspec.structs.replace(old, rows=_rows(old.kind, old.rows))
    if isinstance(old, Windows):
        return msgspec.structs.replace(old, rows=_rows("windows", old.rows))
    return old


def checkpoint(stage: StageName, old: Restored) -> Restored:
    def part(name: str) -> bytes:
        if (data := _part(name, stored := old.part(name))) is not stored:
            old.altered.add(name)
        return data

    return replace(old, head=old.head | {"stage": _head(stage, old.head["stage"])}, part=part)


def _head(stage: StageName, head: dict[str, Any]) -> dict[str, Any]:
    # Every outcome is new once more, which does no harm.
    return head | {"last_steps": []} if stage in ("join", "identity") else head


def _part(name: str, data: bytes) -> bytes:
    match name.split("."):
        case ["pool" | "aside", _]:
            return upgraded_pool(data)
        case ["windows", _]:
            return wire.encode(message(wire.decode(data, Windows)))
        case [label, _] if label in _STORES:
            return wire.encode_chunk(_rows(_STORES[label], wire.decode_chunk(data)))
        case [label, _, "loose", _] if label in _STORES:
            return wire.encode(_rows(_STORES[label], wire.decode(data, Table)))
    return data


def _rows(kind: str, rows: Table) -> Table:
    """`kind` is that of a message, or one in `_STORES`."""
    match kind:
        case "impressions" if "arrival" not in rows.columns:
            # They were lent, and their time is near enough for the rest of that round.
            return _rows(kind, rows.having(arrival=rows["time"]))
        case "windows" if "active" not in rows.columns:
            counted = rows["delay"] != ABSENT if "delay" in rows.columns else rows["reward"] != 0
            rows = rows.having(delay=rows.columns.get("delay", counted.astype(np.int8) - 1), linked=counted)
            counts: dict[str, Column] = {
                "impressions": np.ones(len(rows), np.int32),
                "repetitive": np.zeros(len(rows), np.uint16),
            }
            return _rows(kind, rows.having(active=counted, addressed=counted, **counts))
        case "impressions" | "windows":
            return rows.without("twin", "devices").having(propensities=np.zeros((len(rows), 0), np.float32))
        case "stored outcomes":
            return rows.having(after_step=np.zeros(len(rows), np.int64))
        case "remembered":
            return rows.having(parts=np.zeros(len(rows), np.intp))
    return rows


_STORES = {
    f"{level}-{label}": kind
    for level in ("visitor", "user", "account")
    for label, kind in (("impressions", "impressions"), ("outcomes", "stored outcomes"))
}
"""The stores whose rows have changed."""
