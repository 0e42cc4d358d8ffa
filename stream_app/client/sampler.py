"""Draws each visitor's page from a pool's latest snapshot."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

from stream_app.client.deck import MADE_UP_VISITORS, deck_of, made_up_visitor
from stream_app.client.page import Page
from stream_app.client.plan import Odds, Plan, as_name, bits_of, fixed_page
from stream_app.client.tokens import read_token
from stream_app.errors import InputError, nearest
from stream_app.snapshots import read_weights
from stream_app.times import Moment, now_ms, parse_time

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
        every: float = 2,
    ) -> Self:
        """A sampler that a background thread keeps up to date, and that outlasts its source being down.

        `source` is a worker's HTTP address, asked `every` so many seconds; or the settings, as a path or a
        mapping, whose `[kafka]` table leads to the snapshots topic, or else whose `http.bind` is asked. This waits
        up to `timeout` seconds for the first snapshot. After that it starts from `fallback`, a snapshot that you saved,
        or else raises.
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

    def update(self, snapshot: Mapping[str, Any], even_if_older: bool = False) -> bool:
        """Takes the snapshot if it is newer, and says whether it did. Those of a restored backup are older."""
        weights = read_weights(snapshot)
        with self._updating:
            if weights.pool != self._plan.pool:
                raise InputError(f"this sampler draws for the pool {self._plan.pool!r}, not {weights.pool!r}")
            # A lower version of a later time comes from a service that was set up anew.
            if not even_if_older and weights.version <= self._plan.version and weights.time <= self._plan.time:
                return False
            self._plan, self._snapshot = Plan(weights), snapshot
            return True

    def draw(
        self,
        visitor: str | int,
        context: Mapping[str, Any] | None = None,
        eligible: Iterable[str] | None = None,
        *,
        keep: str | None = None,
        preview: Iterable[str] | None = None,
        time: Moment | None = None,
    ) -> Page:
        """`eligible` lists the lines that this visitor may see. A slot with too few of them comes out short.

        `keep` is the token of the visitor's last page, which is drawn again for as long as its window lasts at
        `time`, by default now. `preview` lists lines to show instead, on a page that counts for nothing.
        """
        if not isinstance(visitor, str | int) or isinstance(visitor, bool) or visitor == "":
            raise InputError(f"a visitor's id must be text or an integer, not {visitor!r}")
        plan, known, allowed = self._plan, dict(context) if context else {}, _names(eligible)
        now = now_ms() if time is None else parse_time(time)
        kept = read_token(plan, keep, now) if keep else None
        odds, key, holdout = _lot(plan, str(visitor), known, kept.holdout if kept else None)
        lines = plan.choose(odds, key, allowed)
        if kept:
            still = kept.lines if allowed is None else [line for line in kept.lines if line in allowed]
            lines = plan.prefer([*plan.fixed.intersection(lines), *still], lines)
        if asked := sorted(_names(preview, "preview") or ()) if preview else None:
            lines = _previewed(plan, asked, lines)
        listed = None if allowed is None else [line for line in plan.ids if line in allowed]
        # A kept page was drawn from other odds than its twin would be.
        twin = None if kept or asked or fixed_page(odds, allowed) else partial(plan.twin, odds, key, allowed)
        return Page(str(visitor), lines, holdout, known, listed, plan, kept.since if kept else now, bool(asked), twin)

    def deck(self, eligible: Iterable[str] | None = None) -> dict[str, Any]:
        """Pages drawn in advance, from which the JavaScript client deals. It can be written as JSON."""
        return deck_of(self._plan, _names(eligible))

    def probabilities(
        self,
        context: Mapping[str, Any] | None = None,
        eligible: Iterable[str] | None = None,
        holdout: bool | None = None,
        visitors: int = MADE_UP_VISITORS,
    ) -> dict[str, float]:
        """Each live line's chance of being on a page, from the draws of so many made-up `visitors`.

        With `holdout`, it is the chance for a visitor who is known to be in the holdout, or out of it.
        """
        plan, allowed, known = self._plan, _names(eligible), dict(context or {})
        shown = Counter(dict.fromkeys(plan.ids, 0))
        for visitor in range(visitors):
            odds, key, _ = _lot(plan, made_up_visitor(visitor), known, holdout)
            shown.update(plan.choose(odds, key, allowed))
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


def _names(lines: Iterable[str] | None, argument: str = "eligible") -> set[str] | None:
    if isinstance(lines, str):
        raise InputError(f"`{argument}` is a list of line ids; write [{lines!r}]")
    return (
        None if lines is None else {each if type(each) is str and each.isascii() else as_name(each) for each in lines}
    )


def _lot(plan: Plan, visitor: str, context: Mapping[str, Any], holdout: bool | None) -> tuple[Odds, int, bool]:
    """The visitor's odds and key, and whether they are held out, which `holdout` may decide."""
    bits = bits_of(visitor, plan.seed)
    if holdout is None or plan.is_shipped:
        holdout = bits >> 96 < plan.holdout * 2**32
    if holdout:
        odds = plan.held_out
    else:
        odds = plan.uniform if bits >> 64 & _32_BITS < plan.uniform_share * 2**32 else plan.odds(context)
    return odds, bits & _64_BITS, holdout


def _previewed(plan: Plan, asked: list[str], drawn: list[str]) -> list[str]:
    for line in asked:
        if line not in plan.order:
            raise InputError(_why_not_live(plan, line))
    page = plan.prefer(asked, drawn)
    if crowded := [line for line in asked if line not in page]:
        raise InputError(f"the page has no room for the line {crowded[0]!r}; name fewer lines of its slot")
    return page


def _why_not_live(plan: Plan, line: str) -> str:
    if line in plan.text:
        return f"the line {line!r} is retired"
    return f"the pool {plan.pool!r} has no line {line[:128]!r}{nearest(line[:128], plan.order)}"
