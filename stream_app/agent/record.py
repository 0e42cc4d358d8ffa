"""The agent as a JSON record, saved or published. docs/schemas/agent.schema.json is generated from it."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Final, Literal, Self

import msgspec
import numpy as np

from stream_app.agent.counts import Counts, Positions, position_type
from stream_app.agent.prior import K_LIMIT, KMAX, KMIN
from stream_app.agent.variates import CELL_DIGITS, Variates
from stream_app.errors import InputError
from stream_app.names import repeated
from stream_app.snapshots import about

SCHEMA: Final = 1
# The largest integer that every JSON reader takes exactly.
EXACT_INTEGER = 2**53 - 1

_Natural = Annotated[int, msgspec.Meta(ge=0, le=EXACT_INTEGER)]
_Digits = Annotated[str, msgspec.Meta(pattern="^[0-9]+$", max_length=CELL_DIGITS + 1)]
_K = Annotated[int, msgspec.Meta(ge=-K_LIMIT, le=K_LIMIT)]
_Label = Annotated[str, msgspec.Meta(min_length=1)]


class Variate(msgspec.Struct):
    """A name, and its possible values."""

    name: _Label
    values: list[_Label]


class AgentRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """How many rows fell in each cell.

    A cell is one value of each variate. Cells are numbered from 0, with the last variate varying fastest.
    """

    kind: Literal["agent"]
    schema: Annotated[Literal[1], about("The version of this format. Refuse a higher one.")]
    pool: Annotated[str | None, about("Only in a pool's record.")] = None
    version: Annotated[_Natural | None, about("Only in a pool's record. Keep the highest.")] = None
    time: Annotated[str | None, about("Only in a pool's record: when it was published, in ISO 8601.")] = None
    kmin: Annotated[_K, about("The weakest prior is worth 2^kmin rows.")]
    kmax: Annotated[_K, about("The strongest prior is worth 2^kmax rows.")]
    rows: Annotated[_Natural, about("The sum of `counts`.")]
    dropped: Annotated[_Natural, about("Rows that were left out for lacking a value.")]
    variates: Annotated[list[Variate], msgspec.Meta(min_length=1)]
    skips: Annotated[
        list[_Natural | _Digits],
        about(
            "For each count, how many empty cells lie between its cell and that of the count before. "
            "They are decimal strings if the agent has 2^53 cells or more, which a pool's agent never has."
        ),
    ]
    counts: Annotated[list[_Natural], about("The rows in each cell that has any, in the order of the cells.")]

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


def pack(
    domains: Mapping[str, Sequence[str]], counts: Counts, kmin: int = KMIN, kmax: int = KMAX, dropped: int = 0
) -> dict[str, Any]:
    gaps = counts.positions.copy()
    gaps[1:] -= counts.positions[:-1] + 1
    skips = gaps.tolist()
    record = AgentRecord(
        kind="agent",
        schema=SCHEMA,
        kmin=kmin,
        kmax=kmax,
        rows=int(counts.counts.sum()),
        dropped=dropped,
        variates=[Variate(name, list(values)) for name, values in domains.items()],
        skips=skips if math.prod(map(len, domains.values())) <= EXACT_INTEGER else list(map(str, skips)),
        counts=counts.counts.tolist(),
    )
    fields: dict[str, Any] = msgspec.to_builtins(record)
    return fields


def _damaged(reason: str) -> InputError:
    return InputError(f"the agent record is damaged: {reason}")
