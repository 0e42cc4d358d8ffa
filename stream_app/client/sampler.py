"""Draws each visitor's page from a pool's latest snapshot."""

from collections.abc import Iterable, Mapping
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

import msgspec

from stream_app.client.lottery import Lottery
from stream_app.client.page import Page
from stream_app.client.plan import Eligible, Plan, Propensities, as_name
from stream_app.client.tokens import read_token
from stream_app.errors import InputError, nearest
from stream_app.policy.hashing import ROLLS, in_overall_holdout, is_held_out, key_of, mix
from stream_app.policy.record import read_policy
from stream_app.policy.shares import WHOLE
from stream_app.times import Moment, now_ms, parse_time

if TYPE_CHECKING:
    from stream_app.client.following import Follower
    from stream_app.client.sources import Source


class Sampler:
    """The same visitor and snapshot give the same page in any process and language. Threads may share a sampler.

    >>> from stream_app import Pipeline
    >>> pipeline = Pipeline({"pools": {"landing": {"slots": {"headline": {"lines": ["h1", "h2"]}}}}})
    >>> page = Sampler(pipeline.snapshot("landing")).draw("v1")
    >>> page.slots == {"headline": page.lines}
    True
    """

    def __init__(self, snapshot: Mapping[str, Any]) -> None:
        """`snapshot` is a pool's weights record, of either model, or just its policy."""
        self._plan, self._snapshot = Plan(read_policy(snapshot)), snapshot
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
        return self._plan.policy.version

    @property
    def policy(self) -> dict[str, Any]:
        """All that a sampler in another language needs of the snapshot. It can be written as JSON."""
        policy: dict[str, Any] = msgspec.to_builtins(self._plan.policy)
        return policy

    @property
    def error(self) -> str | None:
        """Why the source that it follows cannot be read just now, if it cannot."""
        return self._follower.error if self._follower else None

    def update(self, snapshot: Mapping[str, Any], even_if_older: bool = False) -> bool:
        """Takes the snapshot if it is newer, and says whether it did. Those of a restored backup are older."""
        policy = read_policy(snapshot)
        with self._updating:
            last = self._plan.policy
            if policy.pool != last.pool:
                raise InputError(f"this sampler draws for the pool {last.pool!r}, not {policy.pool!r}")
            # A lower version of a later time comes from a service that was set up anew.
            if not even_if_older and policy.version <= last.version and policy.time <= last.time:
                return False
            self._plan, self._snapshot = Plan(policy), snapshot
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
        asked = sorted(_names(preview, "preview") or ()) if preview else None
        overall = None
        if plan.overall and not asked and (overall := in_overall_holdout(str(visitor), plan.overall.policy.holdout)):
            plan = plan.overall
        kept = read_token(plan, keep, now) if keep else None
        policy, key = plan.policy, key_of(str(visitor), plan.policy.seed)
        holdout = kept.holdout if kept and not policy.ship else is_held_out(key, policy.seed, policy.holdout)
        kind = plan.kind_of(known, holdout)
        if kept:
            # The visitor's own key chose the kept lines, so it would not choose among the others at their shares.
            drawn = plan.keep(kept.lines, kind, allowed, mix(key, kept.since % ROLLS))
        else:
            lottery = plan.lottery(kind, allowed)
            drawn = {line: lottery.shares[line] for line in lottery.draw(key)}
        if asked:
            drawn = self._previewed(plan, asked, list(drawn), plan.lottery(kind, allowed))
        lines = [plan.ids[line] for line in drawn]
        listed = None if allowed is None else [line for line in plan.ids if line in allowed]
        since = kept.since if kept else now
        return Page(str(visitor), lines, holdout, known, listed, plan, since, drawn, bool(asked), overall)

    def probabilities(
        self,
        context: Mapping[str, Any] | None = None,
        eligible: Iterable[str] | None = None,
        holdout: bool | None = None,
    ) -> dict[str, float]:
        """Each live line's exact chance of being on a page.

        With `holdout`, it is the chance for a visitor who is known to be in the holdout, or out of it.
        """
        plan, allowed = self._plan, _names(eligible)
        overall, own = plan.overall.policy.holdout if plan.overall else 0, plan.policy.holdout
        groups = [(plan, False, (1 - overall) * (1 - own)), (plan, True, (1 - overall) * own)]
        groups += [(plan.overall, True, overall)] if plan.overall else []
        if holdout is not None:
            asked = [group for group in groups if group[1] == holdout and group[2]]
            groups = asked or [(plan, holdout and not plan.policy.ship, 1)]
        chances, everyone = dict.fromkeys(plan.ids, 0.0), sum(size for *_, size in groups)
        for its, held, size in groups:
            for line, share in its.lottery(its.kind_of(context or {}, held), allowed).shares.items():
                chances[its.ids[line]] = chances.get(its.ids[line], 0) + size / everyone * share / WHOLE
        return chances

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

    def _previewed(self, plan: Plan, asked: list[str], drawn: list[int], lottery: Lottery) -> Propensities:
        for line in asked:
            if line in plan.line_named:
                continue
            if any(each["id"] == line for each in self._snapshot["lines"]):
                raise InputError(f"the line {line!r} is retired")
            raise InputError(f"the pool {plan.policy.pool!r} has no line {line[:128]!r}{nearest(line[:128], plan.ids)}")
        page = plan.fitting(dict.fromkeys([*(plan.line_named[line] for line in asked), *drawn], 0), lottery)
        if crowded := [line for line in asked if plan.line_named[line] not in page]:
            raise InputError(f"the page has no room for the line {crowded[0]!r}; name fewer lines of its slot")
        return dict.fromkeys(sorted(page), 0)


def _names(lines: Iterable[str] | None, argument: str = "eligible") -> Eligible:
    if isinstance(lines, str):
        raise InputError(f"`{argument}` is a list of line ids; write [{lines!r}]")
    if lines is None:
        return None
    return frozenset([each if type(each) is str and each.isascii() else as_name(each) for each in lines])
