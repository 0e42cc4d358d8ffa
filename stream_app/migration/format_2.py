"""From format 2, of release 0.2.0, to format 3. Its structs are read as today's, so a new field needs a default."""

from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_app.migration.pool import upgraded_pool
from stream_app.stages.generations import packed
from stream_app.stages.learn.standing import KEPT_FOR, Standing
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
    head, old_names = _set_aside_as_phases(old.head["stage"]) if stage == "learn" else (old.head["stage"], {})

    def part(name: str) -> bytes:
        if (data := _part(name, stored := old.part(old_names.get(name, name)))) is not stored:
            old.altered.add(name)
        return data

    return replace(old, head=old.head | {"stage": _head(stage, head)}, part=part)


def _set_aside_as_phases(head: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The model from before a reset or a removal is a phase that no timeline lists, until an undo brings it back.

    Also gives the old name of each one's part.
    """
    pools, changes, old_names = list(head["pools"]), head["changes"], {}
    taken = {(name, reset) for name, _, reset, *_ in pools}
    # Of two with the same reset, the earlier had no windows when its goal was changed.
    for label in reversed(head.get("set_aside", {}).get("labels", [])):
        if (phase := (label["pool"], label["reset"])) not in taken:
            taken.add(phase)
            changes += 1
            standing = Standing(label["pool"], label["measure"], label["reset"], changes, label["since"])
            standing.table, standing.lapses = packed(label["table"]), label["since"] + KEPT_FOR
            pools.append(msgspec.structs.astuple(standing))
            old_names[standing.part] = f"aside.{label['revision']}"
    return head | {"pools": pools, "changes": changes}, old_names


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
                "has_returned": np.zeros(len(rows), bool),
            }
            return _rows(kind, rows.having(active=counted, addressed=counted, **counts))
        case "impressions" | "windows":
            return rows.without("twin", "devices").having(propensities=np.zeros((len(rows), 0), np.float32))
        case "stored outcomes":
            return rows.having(after_step=np.zeros(len(rows), np.int64))
        case "remembered":
            return _rows("inherited", rows).having(parts=np.zeros(len(rows), np.intp))
        case "inherited":
            return rows.without("reset").having(salt=rows["reset"])
    return rows


_STORES = {
    f"{level}-{label}": kind
    for level in ("visitor", "user", "account")
    for label, kind in (("impressions", "impressions"), ("outcomes", "stored outcomes"), ("remembered", "inherited"))
}
"""The stores whose rows have changed."""
