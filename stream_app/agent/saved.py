"""Files of records: saved agents, and the snapshots that `replay` and `show` print."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stream_app.agent.files import AnyPath, about
from stream_app.agent.variates import hint, spelled_as
from stream_app.errors import InputError
from stream_app.files.opening import open_file


def holds_records(path: AnyPath) -> bool:
    """Whether this is JSON rather than a table. `-` is standard input."""
    path = Path(path)
    if str(path) == "-" or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return True
    if not path.is_file():
        return False
    with about(path), path.open("rb") as file:
        return file.read(1) == b"{"


def read_records(path: AnyPath) -> list[Any]:
    """JSON records, one after another or in an array."""
    from stream_app.files.documents import document_records

    batches = (batch for file in open_file(Path(path)) for batch in document_records(file, most_bytes=math.inf))
    return [json.loads(record) for batch in batches for record in batch.records]


def latest(records: Iterable[Any], kind: str) -> dict[str | None, dict[str, Any]]:
    """Each pool's record of this kind with the highest version. An agent built from a table has no pool."""
    found = [record for record in records if isinstance(record, dict) and record.get("kind") == kind]
    found.sort(key=lambda record: record["version"] if isinstance(record.get("version"), int) else 0)
    return {str(record["pool"]) if "pool" in record else None: record for record in found}


def agent_record(records: Iterable[Any], pool: str | None = None) -> dict[str, Any]:
    agents = latest(records, "agent")
    pools = sorted(filter(None, agents))
    pool = pool and spelled_as(pool, pools)
    if not agents:
        raise InputError('there is no agent record, one with "kind": "agent"')
    if pool is None and len(agents) > 1:
        raise InputError(f"there are agents of {len(agents):,} pools, so name one pool{hint('', pools)}")
    if pool is not None and pool not in agents:
        raise InputError(f"there is no agent of the pool {pool!r}{hint(pool, pools)}")
    return next(iter(agents.values())) if pool is None else agents[pool]
