"""Files of records: saved agents, and the snapshots that `replay` and `show` print."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stream_app.agent.files import AnyPath, about
from stream_app.agent.variates import hint, spelled_as
from stream_app.errors import InputError

_NOT_SPACE = re.compile(r"\S")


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
    with about(path):
        content = sys.stdin.buffer.read() if str(path) == "-" else Path(path).read_bytes()
        records, decoder, end = [], json.JSONDecoder(), 0
        try:
            text = content.decode(json.detect_encoding(content))
            while following := _NOT_SPACE.search(text, end):
                record, end = decoder.raw_decode(text, following.start())
                records += record if isinstance(record, list) else [record]
        except (ValueError, RecursionError) as error:
            raise InputError(f"this is not a saved agent, which is JSON: {error}") from None
        return records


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
