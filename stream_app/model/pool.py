"""Everything that one pool has learned."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from stream_app.model.inference import plain
from stream_app.model.observations import Observations
from stream_app.model.publishing.agent import agent_record
from stream_app.model.publishing.history import history_record
from stream_app.model.publishing.reading import Reading
from stream_app.model.publishing.weights import weights_record
from stream_app.model.sums import saving
from stream_app.model.sums.store import State, Store
from stream_app.model.sums.table import REWARD
from stream_app.model.sums.tally import HOLDOUT
from stream_app.settings.pool import PoolSettings

_RECORDS = {"weights": weights_record, "agent": agent_record, "history": history_record}


class PoolModel:
    """What it refuses and reports follows from the calls that change it, whenever it is read or saved."""

    def __init__(self, settings: PoolSettings, state: State | None = None) -> None:
        self._store = Store(settings, state)
        plain.follow_settings(self._store)

    @property
    def observations(self) -> int:
        """Closed windows."""
        return self._store.state.observations

    @property
    def open_windows(self) -> int:
        """This round's, settling ones included."""
        return self._store.state.open_windows

    def configure(self, settings: PoolSettings) -> None:
        """Applies from now on, and keeps what was learned. The `measure` must be the same as before."""
        self._store.configure(settings)
        plain.follow_settings(self._store)

    def learn(self, batch: Observations) -> dict[str, int]:
        """Takes closed windows. Returns how many pages were refused, by reason."""
        return self._store.learn(batch) if len(batch.time) else {}

    def clear_open(self, now_ms: int) -> None:
        """Starts a round: forgets the open windows of the last."""
        self._store.clear_open(now_ms)

    def learn_open(self, batch: Observations) -> None:
        """Takes some of this round's open windows."""
        if len(batch.time):
            self._store.learn_open(batch)

    def records(self, kinds: Sequence[str], in_other_windows: Sequence[Self] = ()) -> Iterator[dict[str, Any]]:
        """Each without its kind, schema, pool, version and time. They share one solve.

        The other models have the same trials, and give the metrics that have a window of their own.
        """
        reading = Reading(self._store, [each._store for each in in_other_windows])
        return (_RECORDS[kind](reading) for kind in kinds)

    def weights_record(self) -> dict[str, Any]:
        return next(self.records(["weights"]))

    def lines_seen(self) -> dict[str, Any]:
        """The fields of the weights record that say what visitors saw. They take no solve."""
        settings = self._store.settings
        lines = [
            {"id": name, "shown": entry.shown, "text": settings.line(name).text, "text_digest": entry.text_digest}
            for name, entry in self._store.state.roster.in_order(settings).items()
        ]
        self._store.fold()
        tallies = [each.windows for each in self._store.state.closed if REWARD in each.metrics]
        held = sum(int(each.values[0] @ HOLDOUT.of(each.keys)) for each in tallies)
        return {"observations": self.observations, "lines": lines, "lift": {"holdout_observations": held}}

    def save(self) -> bytes:
        self._store.fold()
        return saving.encode(self._store.state)

    @classmethod
    def restore(cls, settings: PoolSettings, data: bytes) -> Self:
        return cls(settings, saving.decode(data))
