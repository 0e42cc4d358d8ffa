"""Windows on their way to learn, and closed ones on their way to the people who read them."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import orjson
from msgspec import Meta

from stream_app import limits
from stream_app.settings.rules import Rules
from stream_app.stages.ids import hash_name
from stream_app.stages.messages import Envelope, Output, Step, Windows, spread
from stream_app.stages.pools import pools_of
from stream_app.stages.storage.table import (
    ABSENT,
    NAME,
    NAMES,
    NUMBERS,
    Column,
    Layout,
    Names,
    Table,
    code_type,
    codes_in,
    widen,
)
from stream_app.times import format_time

OBSERVATIONS = Layout(
    pool=NAME, time=np.int64, lines=NAMES, propensities=NUMBERS, context=NAME, holdout=bool, reward=np.float64
)
WINDOWS = OBSERVATIONS.plus(
    eligible=NAME,
    watch=NUMBERS,
    # A bit for each step of the window in which there was a sign of life.
    activity=np.uint32,
    signed_up=bool,
    # The bucket of the delay to the first outcome that counted, if any did.
    delay=np.int8,
    due=np.int64,
)

# The most that JSON takes for a byte of a column: `127,` for a line's code, and `null,` for its propensity.
_JSON_STRETCH = 9


class ObservationNames(msgspec.Struct):
    pool: list[str]
    lines: list[str]
    context: list[dict[str, str]]


class ObservationsRecord(msgspec.Struct, kw_only=True):
    """Closed windows, as columns. `pool`, `lines` and `context` hold indexes into `names`."""

    kind: Literal["observations"] = "observations"
    schema: Literal[1] = 1
    batch: Annotated[str, Meta(description="A record that is sent again after a crash has the same, and the same rows")]
    names: ObservationNames
    pool: list[int]
    time: Annotated[list[int], Meta(description="The impression's, in epoch milliseconds")]
    lines: Annotated[list[list[int]], Meta(description="Padded with -1")]
    propensities: Annotated[
        list[list[float | None]] | None,
        Meta(description="In the places of `lines`: null if not logged, and 0 if junk. Null if no page has any"),
    ]
    context: list[int]
    holdout: list[bool]
    reward: list[float]


def window_outputs(windows: Windows, step: Step, rules: Rules, shards: int) -> Iterator[Output]:
    rows = _in_declared_contexts(windows.rows, rules)
    rows = rows.without("due") if windows.closed else rows
    for shard, piece in spread(rows, pool_hashes(rows.names["pool"]).take(rows["pool"]), shards):
        yield Output("learn", shard, Windows(piece, windows.closed, step.serial))
    if windows.closed:
        published = OBSERVATIONS.plus(delay=np.int8).of(rows)
        for piece in published.pieces(limits.OUTPUT_BYTES, _JSON_STRETCH):
            yield Output("observations", 0, Windows(piece, closed=True))


def propensities_of(rows: Table) -> Column:
    """In the shape of their `lines`."""
    shape, logged = rows["lines"].shape, rows["propensities"]
    return widen(logged[:, : shape[1]], shape[1]) if logged.size else np.broadcast_to(np.float32(np.nan), shape)


@lru_cache(maxsize=16)
def pool_hashes(names: Names) -> Column:
    return np.array([hash_name(name) for name in names], np.uint64)


@lru_cache(maxsize=4096)
def context_of(label: str) -> Mapping[str, str]:
    """A context is named by its JSON."""
    context: dict[str, str] = orjson.loads(label)
    return context


def observations_record(envelope: Envelope) -> bytes:
    if not isinstance(envelope.message, Windows):
        raise TypeError("only closed windows are published as observations")
    table = OBSERVATIONS.of(envelope.message.rows)
    contexts = [dict(context_of(label)) for label in table.names["context"]]
    # Arrays stand in for the lists, since orjson writes them far faster.
    columns: dict[str, Any] = {name: np.ascontiguousarray(column) for name, column in table.columns.items()}
    columns["propensities"] = np.ascontiguousarray(propensities_of(table)) if table["propensities"].size else None
    record = ObservationsRecord(
        batch="/".join(map(str, (envelope.sender, *envelope.position))),
        names=ObservationNames(list(table.names["pool"]), list(table.names["lines"]), contexts),
        **columns,
    )
    return orjson.dumps(record, default=msgspec.structs.asdict, option=orjson.OPT_SERIALIZE_NUMPY)


def observation_rows(table: Table) -> Iterator[dict[str, Any]]:
    pools, line_ids, contexts = (table.names[name] for name in ("pool", "lines", "context"))
    columns = (table[name].tolist() for name in ("pool", "time", "lines", "context", "holdout", "reward"))
    # By way of text, in which the float32 nearest to 0.1 is 0.1.
    odds = orjson.loads(orjson.dumps(np.ascontiguousarray(propensities_of(table)), option=orjson.OPT_SERIALIZE_NUMPY))
    for propensities, pool, time, lines, context, holdout, reward in zip(odds, *columns, strict=True):
        page = [line_ids[line] for line in lines if line != ABSENT]
        yield {
            "pool": pools[pool],
            "time": format_time(time),
            "lines": page,
            "propensities": propensities[: len(page)] if propensities.count(None) < len(propensities) else None,
            "context": dict(context_of(contexts[context])),
            "holdout": holdout,
            "reward": reward,
        }


def _in_declared_contexts(observations: Table, rules: Rules) -> Table:
    """Intake keeps what any pool declares. Here each row is left with its own pool's variates."""
    pools, labels = pools_of(observations, rules), observations.names["context"]
    if labels == ("{}",) and not any(each.context for each in pools.settings):
        return observations
    pairs, pair = np.unique(
        pools.index[observations["pool"]] * len(labels) + observations["context"], return_inverse=True
    )
    resolved = []
    for settings, label in (divmod(each, len(labels)) for each in pairs.tolist()):
        given, declared = context_of(labels[label]), pools.settings[settings].context
        context = {name: given[name] if given.get(name) in values else "other" for name, values in declared.items()}
        resolved.append(orjson.dumps(context).decode())
    names = tuple(sorted(set(resolved)))
    return observations.naming("context", codes_in(resolved, names, ABSENT).astype(code_type(len(names)))[pair], names)
