"""Closed windows, on their way to learn and to the people who read them."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from stream_app import limits
from stream_app.settings.rules import Rules
from stream_app.stages.ids import hash_name
from stream_app.stages.messages import Closed, Envelope, Output, spread
from stream_app.stages.pools import pools_of
from stream_app.stages.table import ABSENT, Column, Names, Table, code_type, codes_in
from stream_app.times import format_time

SCHEMA = 1
# The most that JSON takes for a byte of a column: `false,` for one.
_JSON_STRETCH = 6


def observation_outputs(observations: Table, clock: int, rules: Rules, shards: int) -> Iterator[Output]:
    if not len(observations):
        return
    observations = _in_declared_contexts(observations, rules)
    pools, pool = pools_of(observations, rules), observations["pool"]
    measures = tuple(sorted({each.measure for each in pools.settings}))
    measure = pools.derived("measure", lambda each: measures.index(each.measure), pool).astype(code_type(len(measures)))
    measured = observations.naming("measure", measure, measures)
    for shard, piece in spread(measured, pool_hashes(observations.names["pool"]).take(pool), shards):
        yield Output("learn", shard, Closed(piece, clock))
    for piece in observations.pieces(limits.OUTPUT_BYTES, _JSON_STRETCH):
        yield Output("observations", 0, Closed(piece, clock))


@lru_cache(maxsize=16)
def pool_hashes(names: Names) -> Column:
    return np.array([hash_name(name) for name in names], np.uint64)


@lru_cache(maxsize=4096)
def context_of(label: str) -> Mapping[str, str]:
    """A context is named by its JSON."""
    context: dict[str, str] = orjson.loads(label)
    return context


def observations_record(envelope: Envelope) -> bytes:
    """A batch, as published. A batch that is sent again after a crash has the same `batch` and the same rows."""
    if not isinstance(envelope.message, Closed):
        raise TypeError("only closed windows are published as observations")
    table = envelope.message.observations
    record = {
        "kind": "observations",
        "schema": SCHEMA,
        "batch": "/".join(map(str, (envelope.sender, *envelope.position))),
        "names": {**table.names, "context": [context_of(label) for label in table.names["context"]]},
        **{name: np.ascontiguousarray(column) for name, column in table.columns.items()},
    }
    return orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY)


def observation_rows(table: Table) -> Iterator[dict[str, Any]]:
    pools, line_ids, contexts = (table.names[name] for name in ("pool", "lines", "context"))
    columns = (table[name].tolist() for name in ("pool", "time", "lines", "context", "holdout", "reward"))
    for pool, time, lines, context, holdout, reward in zip(*columns, strict=True):
        yield {
            "pool": pools[pool],
            "time": format_time(time),
            "lines": [line_ids[line] for line in lines if line != ABSENT],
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
