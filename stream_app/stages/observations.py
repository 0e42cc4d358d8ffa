"""Windows on their way to learn, and closed ones on their way to the people who read them."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import orjson
from msgspec import Meta

from stream_app import limits
from stream_app.arrays import group
from stream_app.settings.rules import Rules
from stream_app.stages.derived import are_derived, as_published
from stream_app.stages.generations import Generation
from stream_app.stages.ids import hash_in, hash_name, id_texts
from stream_app.stages.messages import Envelope, Output, Step, Windows, spread
from stream_app.stages.phases import PoolKey
from stream_app.stages.pools import pools_of
from stream_app.stages.storage.runs import among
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

IDS = ("visitor", "user", "account")
_EARNED = Layout(
    pool=NAME,
    time=np.int64,
    lines=NAMES,
    propensities=NUMBERS,
    context=NAME,
    eligible=NAME,
    holdout=bool,
    reward=np.float64,
    watch=NUMBERS,
)
TRIALS = _EARNED.plus(phase=np.int32, slots=NAMES, metrics=NAMES, **dict.fromkeys(IDS, np.uint64))
"""Closed windows as users get them. `slots` names the slot of each of `lines`, if the pool has several, and `metrics`
names each of `watch`. The ids are 0 without `keep_ids`."""
WINDOWS = _EARNED.plus(
    # A bit for each step of the window in which there was a sign of life.
    activity=np.uint32,
    signed_up=bool,
    has_returned=bool,
    # A bit for each metric that is a pile of many small outcomes, as a retry loop makes, and no large deal.
    repetitive=np.uint16,
    # For its pool's `Funnel`.
    impressions=np.int32,
    linked=bool,
    active=bool,
    addressed=bool,
    # The bucket of the delay to the first outcome that counted, if any did.
    delay=np.int8,
    due=np.int64,
)

# The most that JSON takes for a cell of each type, with its comma.
_JSON_BYTES = {"bool": 6, "int8": 4, "int16": 6, "int32": 11, "int64": 20, "uint64": 24, "float32": 17, "float64": 25}
_NAMED_BY_JSON = ("context", "eligible")


class ObservationNames(msgspec.Struct):
    pool: list[str]
    lines: list[str]
    context: list[dict[str, str]]
    eligible: list[list[str]] = []
    slots: list[str] = []
    metrics: list[str] = []


class ObservationsRecord(msgspec.Struct, kw_only=True):
    """Closed windows, as columns. Those that are also in `names` hold indexes into it, and -1 for none."""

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
    ] = None
    context: list[int]
    holdout: list[bool]
    reward: list[float]
    phase: list[int] = []
    eligible: Annotated[list[int] | None, Meta(description="Null if no page was limited")] = None
    slots: Annotated[list[list[int]] | None, Meta(description="Of `lines`. Null unless a pool has several")] = None
    metrics: Annotated[list[list[int]] | None, Meta(description="Null unless a pool watches any")] = None
    watch: Annotated[list[list[float | None]] | None, Meta(description="In the places of `metrics`")] = None
    visitor: Annotated[list[str | None] | None, Meta(description="Hashes. Null without `keep_ids`")] = None
    user: list[str | None] | None = None
    account: list[str | None] | None = None


def window_outputs(windows: Windows, step: Step, generation: Generation, shards: int) -> Iterator[Output]:
    rows = _in_declared_contexts(windows.rows, generation.rules)
    rows = rows.without("due") if windows.closed else rows
    for shard, piece in spread(rows.without(*IDS), pool_hashes(rows.names["pool"]).take(rows["pool"]), shards):
        yield Output("learn", shard, Windows(piece, windows.closed, step.serial))
    if windows.closed and len(rows := rows.take(~are_derived(rows))):
        published = TRIALS.plus(delay=np.int8).of(as_published(as_trials(rows, generation.rules), generation))
        for piece in (published := published.pruned()).pieces(limits.OUTPUT_BYTES, _json_stretch(published)):
            yield Output("observations", 0, Windows(piece, closed=True))


def _json_stretch(trials: Table) -> int:
    """`record_of` writes at most so many times the bytes of their columns."""
    shaped = trials.having(propensities=propensities_of(trials)) if trials["propensities"].size else trials
    written = (shaped if has_ids(trials) else shaped.without(*IDS)).columns.values()
    size = sum(each.size * _JSON_BYTES[each.dtype.name] + 2 * len(each) * (each.ndim - 1) for each in written)
    return -(-size // sum(each.nbytes for each in trials.columns.values()))


def propensities_of(rows: Table) -> Column:
    """In the shape of their `lines`."""
    shape, logged = rows["lines"].shape, rows["propensities"]
    return widen(logged[:, : shape[1]], shape[1]) if logged.size else np.broadcast_to(np.float32(np.nan), shape)


@lru_cache(maxsize=16)
def pool_hashes(names: Names) -> Column:
    """All of a pool's phases, and what is derived from them, are learned in one shard."""
    return np.array([hash_name(PoolKey.of(name).pool) for name in names], np.uint64)


@lru_cache(maxsize=4096)
def context_of(label: str) -> Mapping[str, str]:
    """A context is named by its JSON."""
    context: dict[str, str] = orjson.loads(label)
    return context


def observations_record(envelope: Envelope) -> bytes:
    if not isinstance(envelope.message, Windows):
        raise TypeError("only closed windows are published as observations")
    return record_of(envelope.message.rows, "/".join(map(str, (envelope.sender, *envelope.position))))


def record_of(trials: Table, batch: str) -> bytes:
    table = TRIALS.of(trials)
    table = table.having(propensities=propensities_of(table)) if table["propensities"].size else table
    unused = [name for name in ("eligible", "slots", "metrics") if not table.names[name]]
    unused += ["watch"] * ("metrics" in unused) + ["propensities"] * (not table["propensities"].size)
    # Arrays stand in for the lists, since orjson writes them far faster.
    columns: dict[str, Any] = {name: np.ascontiguousarray(table[name]) for name in table.without(*unused, *IDS).columns}
    if has_ids(table):
        columns |= {name: id_texts(table[name]) for name in IDS}
    names: dict[str, Any] = {
        name: [orjson.loads(label) for label in labels] if name in _NAMED_BY_JSON else labels
        for name, labels in table.names.items()
    }
    record = ObservationsRecord(batch=batch, names=ObservationNames(**names), **columns)
    return orjson.dumps(record, default=msgspec.structs.asdict, option=orjson.OPT_SERIALIZE_NUMPY)


def read_observations(data: bytes) -> tuple[str, Table] | None:
    """The `batch` and the trials of a record, unless it is none of ours."""
    try:
        record = msgspec.json.decode(data, type=ObservationsRecord)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    columns, empty, count = {}, TRIALS.empty(), len(record.time)
    for name, blank in empty.columns.items():
        if not (cells := getattr(record, name)):
            cells = np.full((count, *blank.shape[1:]), ABSENT if name in empty.names else name == "phase")
        elif name in IDS:
            cells = [hash_in(text) if text else 0 for text in cells]
        columns[name] = np.array(cells, np.int32 if name in empty.names else float if name == "watch" else blank.dtype)
    names = {
        name: tuple(orjson.dumps(each).decode() if name in _NAMED_BY_JSON else each for each in labels)
        for name, labels in msgspec.structs.asdict(record.names).items()
    }
    return record.batch, Table(columns, names)


def observation_rows(table: Table) -> Iterator[dict[str, Any]]:
    names = table.names
    columns = {name: table[name].tolist() for name in TRIALS.columns if name not in (*IDS, "propensities")}
    # By way of text, in which the float32 nearest to 0.1 is 0.1.
    odds = orjson.loads(orjson.dumps(np.ascontiguousarray(propensities_of(table)), option=orjson.OPT_SERIALIZE_NUMPY))
    ids = {name: id_texts(table[name]) for name in IDS} if has_ids(table) else {}
    for at, propensities in enumerate(odds):
        page = [names["lines"][line] for line in columns["lines"][at] if line != ABSENT]
        eligible, watched = columns["eligible"][at], zip(columns["metrics"][at], columns["watch"][at], strict=False)
        row = {
            "pool": names["pool"][columns["pool"][at]],
            "phase": columns["phase"][at],
            "time": format_time(columns["time"][at]),
            "lines": page,
            "propensities": propensities[: len(page)] if propensities.count(None) < len(propensities) else None,
            "holdout": columns["holdout"][at],
            "context": dict(context_of(names["context"][columns["context"][at]])),
            "eligible": None if eligible == ABSENT else orjson.loads(names["eligible"][eligible]),
            "reward": columns["reward"][at],
            "watch": {names["metrics"][metric]: value for metric, value in watched if metric != ABSENT},
        }
        if max(slots := columns["slots"][at]) != ABSENT:
            slots = (slots + [ABSENT] * len(page))[: len(page)]
            row["slots"] = [None if slot == ABSENT else names["slots"][slot] for slot in slots]
        yield row | {name: texts[at] for name, texts in ids.items()} if ids else row


def has_ids(trials: Table) -> bool:
    return bool(trials["visitor"].any() or trials["user"].any())


def without_people(trials: Table, erased: Column) -> Table | None:
    """With no ids in the trials of these sorted visitors and users. None if they have none."""
    if not (theirs := among(trials["visitor"], erased) | among(trials["user"], erased)).any():
        return None
    return trials.having(**{name: np.where(theirs, np.uint64(0), trials[name]) for name in IDS})


def as_trials(windows: Table, rules: Rules) -> Table:
    """With the names that the settings now give, since a trial outlives those."""
    pools, lines, count = pools_of(windows, rules), windows.names["lines"], len(windows)
    kind, none = pools.index[windows["pool"]], np.broadcast_to(np.int8(ABSENT), (count, 1))
    trials = windows.naming("slots", none, ()).naming("metrics", none, ())
    if metrics := tuple(sorted({name for pool in pools.settings for name in pool.watch})):
        width = max(len(pool.watch) for pool in pools.settings)
        codes = [[*map(metrics.index, pool.watch), *[ABSENT] * (width - len(pool.watch))] for pool in pools.settings]
        trials = trials.naming("metrics", np.array(codes, code_type(len(metrics)))[kind], metrics)
    if slots := tuple(sorted({name for pool in pools.settings if len(pool.slots) > 1 for name in pool.slots})):
        cells = kind[:, None] * (len(lines) + 1) + windows["lines"] + 1
        pairs, pair = group(cells.ravel(), len(pools.settings) * (len(lines) + 1))
        slot_of = [
            {line: name for name, slot in pool.slots.items() for line in slot.lines} if len(pool.slots) > 1 else {}
            for pool in pools.settings
        ]
        decoded = (divmod(each, len(lines) + 1) for each in pairs.tolist())
        found = codes_in([slot_of[at].get(lines[line - 1], "") if line else "" for at, line in decoded], slots, ABSENT)
        trials = trials.naming("slots", found.astype(code_type(len(slots)))[pair.reshape(count, -1)], slots)
    defaults = dict.fromkeys(IDS, np.broadcast_to(np.uint64(0), count)) | {"phase": np.broadcast_to(np.int32(1), count)}
    return Table({**defaults, **trials.columns}, trials.names)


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
