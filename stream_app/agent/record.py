"""The agent as a JSON record. docs/schemas/agent.schema.json describes it."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec
import numpy as np

from stream_app.agent.counts import Counts, Positions, position_type
from stream_app.agent.variates import CELL_DIGITS, Variates
from stream_app.errors import InputError
from stream_app.names import repeated

SCHEMA = 1
# The largest integer that every JSON reader takes exactly.
EXACT_INTEGER = 2**53 - 1

_Natural = Annotated[int, msgspec.Meta(ge=0, le=EXACT_INTEGER)]
_Digits = Annotated[str, msgspec.Meta(pattern="^[0-9]+$", max_length=CELL_DIGITS + 1)]


class _Variate(msgspec.Struct):
    name: str
    values: list[str]


class Record(msgspec.Struct):
    kmin: int
    kmax: int
    rows: _Natural
    dropped: _Natural
    variates: list[_Variate]
    #: How many empty cells come before each cell that holds rows. This keeps a record small, dense or sparse.
    skips: list[_Natural | _Digits]
    counts: list[_Natural]

    @classmethod
    def parse(cls, record: Mapping[str, Any]) -> Self:
        if not isinstance(record, Mapping) or record.get("kind") != "agent":
            raise InputError('this is not an agent record: it lacks "kind": "agent"')
        schema = record.get("schema")
        if isinstance(schema, int) and schema > SCHEMA:
            raise InputError(
                f"the agent record has schema {schema}, and this release reads {SCHEMA}; upgrade stream-app"
            )
        if schema != SCHEMA:
            raise _damaged(f"its schema is {schema!r}")
        try:
            return msgspec.convert(record, cls)
        except msgspec.ValidationError as error:
            raise _damaged(str(error)) from None

    def unpack(self) -> tuple[Variates, Counts]:
        if name := repeated(variate.name for variate in self.variates):
            raise _damaged(f"it has the variate {name!r} twice")
        variates = Variates({variate.name: variate.values for variate in self.variates})
        cells = variates.size(variates.domains)
        skips = list(map(int, self.skips))
        if len(skips) != len(self.counts):
            raise _damaged(f"it has {len(skips):,} skips for {len(self.counts):,} counts")
        if sum(skips) + len(skips) > cells:
            raise _damaged("its skips run past the last cell")
        if sum(self.counts) != self.rows:
            raise _damaged(f"its counts do not add up to its {self.rows:,} rows")
        positions: Positions = np.cumsum(np.array(skips, position_type(cells)) + 1) - 1
        return variates, Counts.gather(positions, np.array(self.counts, np.int64))


def pack(variates: Variates, counts: Counts, kmin: int, kmax: int, dropped: int) -> dict[str, Any]:
    skips = (np.diff(counts.positions, prepend=-1) - 1).tolist()
    return {
        "kind": "agent",
        "schema": SCHEMA,
        "kmin": kmin,
        "kmax": kmax,
        "rows": int(counts.counts.sum()),
        "dropped": dropped,
        "variates": [{"name": name, "values": list(values)} for name, values in variates.domains.items()],
        "skips": skips if variates.size(variates.domains) <= EXACT_INTEGER else list(map(str, skips)),
        "counts": counts.counts.tolist(),
    }


def _damaged(reason: str) -> InputError:
    return InputError(f"the agent record is damaged: {reason}")
