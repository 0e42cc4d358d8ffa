"""The join's windows, as each pool's model takes them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from stream_app.model.observations import Observations
from stream_app.settings.rules import Rules
from stream_app.stages.observations import context_of, propensities_of
from stream_app.stages.storage.table import ABSENT, Column, Table


def by_pool(rows: Table, rules: Rules) -> Iterator[tuple[str, Observations]]:
    names: dict[str, Any] = {
        "line_ids": rows.names["lines"],
        "contexts": [context_of(label) for label in rows.names["context"]],
        "eligible_sets": [_eligible_of(label) for label in rows.names["eligible"]],
    }
    for code, batch in rows.groups(rows["pool"]):
        name = rows.names["pool"][code]
        columns: dict[str, Any] = {
            column: batch[column] for column in Observations.__annotations__ if column in batch.columns
        }
        columns["watch"] = batch["watch"][:, : len(rules.pool(name).watch)]
        columns["propensities"] = propensities_of(batch)
        if (control := rules.pool(name).control) and batch["holdout"].any():
            columns["holdout"] = batch["holdout"] & ~_saw_another_control(batch, control)
        yield name, Observations(**columns, **names)


@lru_cache(maxsize=4096)
def _eligible_of(label: str) -> tuple[str, ...]:
    return tuple(orjson.loads(label))


def _saw_another_control(windows: Table, control: Sequence[str]) -> Column:
    """Pages that a stale sampler drew, or a history has from an earlier phase, are no holdout for this control.

    Only a sampler's own draw is judged, and only if it was free to show the control's lines.
    """
    names, held = windows.names["lines"], windows["holdout"].nonzero()[0]
    places = {line: bisect_left(names, line) for line in control}
    codes = [at for line, at in places.items() if line in names[at : at + 1]]
    is_free_draw = (propensities_of(windows)[held, 0] > 0) & (windows["eligible"][held] == ABSENT)
    saw = np.zeros(len(windows), bool)
    saw[held] = is_free_draw & ~np.isin(windows["lines"][held], [*codes, ABSENT]).all(axis=1)
    return saw
