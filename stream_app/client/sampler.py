"""Draws each visitor's page from a pool's latest snapshot."""

from collections import Counter
from collections.abc import Iterable, Mapping
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

from xxhash import xxh3_128_intdigest

from stream_app.client.page import Page
from stream_app.client.plan import FLOOR, Plan, as_name
from stream_app.client.record import read_weights
from stream_app.errors import InputError

if TYPE_CHECKING:
    from stream_app.client.following import Follower
    from stream_app.client.sources import Source

_32_BITS, _64_BITS = (1 << 32) - 1, (1 << 64) - 1


class Sampler:
    """The same visitor and snapshot give the same page in any process. Threads may share a sampler.

    >>> from stream_app import Pipeline
    >>> pipeline = Pipeline({"pools": {"landing": {"slots": {"headline": {"lines": ["h1", "h2"]}}}}})
    >>> page = Sampler(pipeline.snapshot("landing")).draw("v1")
    >>> page.slots == {"headline": page.lines}
    True
    """

    def __init__(self, snapshot: Mapping[str, Any]) -> None:
        """`snapshot` is a pool's weights record, of either model."""
        self._plan, self._snapshot = Plan(read_weights(snapshot)), snapshot
        self._updating = Lock()
        self._follower: Follower | None = None

    @classmethod
    def follow(
        cls,
        pool: str,
        source: "Source",
        *,
        read_key: str | None = None,
        fallback: Mapping[str, Any] | None = None,
        timeout: float = 10,
        every: float = 5,
    ) -> Self:
        """A sampler that a background thread keeps up to date, and that outlasts its source being down.

        `source` is a worker's HTTP address, asked `every` so many seconds; or the settings, as a path or a
        mapping, whose `[kafka]` table leads to the snapshots topic. This waits up to `timeout` seconds for the
        first snapshot. After that it starts from `fallback`, a snapshot that you saved, or else raises.
        """
        from stream_app.client.following import Follower

        follower = Follower(pool, source, read_key, every)
        try:
            sampler = cls(follower.first(timeout, fallback))
        except BaseException:
            follower.stop()
            raise
        sampler._follower = follower
        follower.deliver_to(sampler.update)
        return sampler

    @classmethod
    async def follow_async(cls, pool: str, source: "Source", **options: Any) -> Self:
        """`follow`, without blocking the event loop while it waits."""
        import asyncio

        return await asyncio.to_thread(cls.follow, pool, source, **options)

    @property
    def snapshot(self) -> Mapping[str, Any]:
        return self._snapshot

    @property
    def version(self) -> int:
        return self._plan.version

    @property
    def error(self) -> str | None:
        """Why the source that it follows cannot be read just now, if it cannot."""
        return self._follower.error if self._follower else None

    def update(self, snapshot: Mapping[str, Any]) -> bool:
        """Takes the snapshot if it is newer, and says whether it was."""
        weights = read_weights(snapshot)
        with self._updating:
            if weights.pool != self._plan.pool:
                raise InputError(f"this sampler draws for the pool {self._plan.pool!r}, not {weights.pool!r}")
            # A lower version of a later time comes from a service that was set up anew.
            if weights.version <= self._plan.version and weights.time <= self._plan.time:
                return False
            self._plan, self._snapshot = Plan(weights), snapshot
            return True

    def draw(
        self, visitor: str | int, context: Mapping[str, Any] | None = None, eligible: Iterable[str] | None = None
    ) -> Page:
        """`eligible` lists the lines that this visitor may see. A slot with too few of them comes out short."""
        if not isinstance(visitor, str | int) or isinstance(visitor, bool) or visitor == "":
            raise InputError(f"a visitor's id must be text or an integer, not {visitor!r}")
        return _draw(self._plan, str(visitor), dict(context) if context else {}, _names(eligible))

    def probabilities(
        self,
        context: Mapping[str, Any] | None = None,
        eligible: Iterable[str] | None = None,
        holdout: bool | None = None,
        visitors: int = 20_000,
    ) -> dict[str, float]:
        """Each live line's chance of being on a page, from the draws of so many made-up `visitors`.

        With `holdout`, it is the chance for a visitor who is known to be in the holdout, or out of it.
        """
        plan, allowed, known = self._plan, _names(eligible), dict(context or {})
        shown = Counter(dict.fromkeys(plan.ids, 0))
        for visitor in range(visitors):
            shown.update(_draw(plan, f"made up {visitor}", known, allowed, holdout).lines)
        return {line: count / visitors for line, count in shown.items()}

    def close(self) -> None:
        """Stops following. Draws go on from the last snapshot."""
        if self._follower:
            self._follower.stop()

    def __reduce__(self) -> tuple[type[Self], tuple[Mapping[str, Any]]]:
        """A copy, as for a process pool, draws from the same snapshot and follows nothing."""
        return type(self), (self._snapshot,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _names(eligible: Iterable[str] | None) -> set[str] | None:
    if isinstance(eligible, str):
        raise InputError(f"`eligible` is a list of line ids; write [{eligible!r}]")
    return (
        None
        if eligible is None
        else {each if type(each) is str and each.isascii() else as_name(each) for each in eligible}
    )


def _draw(
    plan: Plan, visitor: str, context: dict[str, Any], eligible: set[str] | None, holdout: bool | None = None
) -> Page:
    bits = xxh3_128_intdigest(visitor.encode(errors="surrogatepass"), plan.seed)
    if holdout is None:
        holdout = bits >> 96 < plan.holdout * 2**32
    if not holdout:
        explores = bits >> 64 & _32_BITS < FLOOR * 2**32
        lines = plan.choose(plan.uniform if explores else plan.odds(context), bits & _64_BITS, eligible)
    elif plan.control and (eligible is None or eligible.issuperset(plan.control)):
        lines = list(plan.control)
    else:
        lines = plan.choose(plan.held_out, bits & _64_BITS, eligible)
    allowed = None if eligible is None else [line for line in plan.ids if line in eligible]
    return Page(visitor, lines, holdout, context, allowed, plan)
