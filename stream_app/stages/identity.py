"""Identity: passes each user's outcomes on to that user's visitors. Sharded by user.

It does not decide whose visitor each is. Only the join sees all of a visitor's links.
"""

from collections.abc import Iterator

import numpy as np

from stream_app import limits
from stream_app.stages.clocked import ClockedStage
from stream_app.stages.fates import OutcomeFate, Tallying, first_fates
from stream_app.stages.links import NOBODY, as_spans, merge_spans
from stream_app.stages.messages import Events, Message, Output, Report, Routed, Tick, spread
from stream_app.stages.runs import among, distinct, run_heads, slices, spans
from stream_app.stages.table import Column, Table, concat
from stream_app.times import LONGEST_DURATION


class Identity(ClockedStage):
    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        # What arrives is routed at the next tick, all at once, so its order does not matter.
        self._new_links = self._store("new-links", "user")
        self._new_outcomes = self._store("new-outcomes", "user")
        self._links = self._store("links", "user")
        self._waiting = self._store("waiting", "user")

    def apply(self, message: Message, sender: str) -> Iterator[Output]:
        match message:
            case Events("links", rows):
                self._new_links.add(as_spans(self._arrived(rows)))
            case Events("outcomes", rows):
                rows = self._arrived(rows)
                self._new_outcomes.add(rows.having(fate=first_fates(rows, self.rules)))
                self._arrivals_since_expiry += len(rows)
            case Tick() if message.generation >= self.generation:
                yield from self._advance(message)

    def reports(self, now_ms: int, everything: bool) -> Iterator[Report]:
        return iter(())

    def _advance(self, tick: Tick) -> Iterator[Output]:
        self.clock = max(self.clock, tick.time)
        self._tidy()
        tallying = Tallying()
        # Each shard's latest piece is held back, so that the tick can ride on the last one.
        held = [Table({})] * self.shards
        for users in slices(distinct(np.concatenate([self._new_links.keys(), self._new_outcomes.keys()]))):
            copies = self._route(users, tallying)
            if len(copies):
                copies = copies.take(np.lexsort((copies["visitor"], copies["origin"])))
                for shard, piece in spread(copies, copies["visitor"], self.shards):
                    if len(held[shard]):
                        yield Output("join", shard, Routed(held[shard]))
                    held[shard] = piece
        self._tidy()
        if (horizon := self._horizon(tick, self._waiting, self._waiting_alarm)) is not None:
            self._expire(horizon, tallying)
        yield from tallying.outputs()
        for shard, piece in enumerate(held):
            yield Output("join", shard, Routed(piece, tick))

    def _route(self, users: Column, tallying: Tallying) -> Table:
        """New outcomes go to every visitor of their user, and waiting ones to the visitors that are new."""
        links, is_new, shared = self._update_links(users)
        found = self._new_outcomes.find(users)
        found.drop()
        copies = []
        # First, while the new outcomes are not yet among the waiting ones.
        if is_new.any():
            new_links = links.take(is_new)
            copies.append(_address(self._waiting.find(distinct(new_links["user"])).rows, new_links))
        if len(arrived := found.rows):
            shared = np.union1d(shared, _overloaded(arrived, links))
            fates = np.where(among(arrived["user"], shared), np.int8(OutcomeFate.SHARED), arrived["fate"])
            own = arrived.take(arrived["visitor"] != NOBODY)
            copies += [own.having(user=np.zeros_like(own["user"])), _address(arrived, links)]
            self._waiting.add(arrived.having(fate=fates))
        made = concat(copies)
        if len(made):
            tallying.copies(made, +1)
        return made

    def _update_links(self, users: Column) -> tuple[Table, Column, Column]:
        """The links to route by, sorted by user; which of them are new; and the users that are shared accounts."""
        known, arrived = self._links.find(users), self._new_links.find(users)
        if not (known.places or arrived.places):
            return Table({}), np.zeros(0, bool), users[:0]
        links, merged_row = merge_spans(concat([known.rows, arrived.rows]), LONGEST_DURATION)
        is_new, changed = np.ones(len(links), bool), np.zeros(len(links), bool)
        is_new[merged_row[: len(known.rows)]] = False
        changed[merged_row[len(known.rows) :]] = True

        order = np.lexsort((links["visitor"], -links["last"], links["user"]))
        user = links["user"][order]
        rank = np.arange(len(user)) - run_heads(user)
        shared = user[rank == limits.VISITORS_PER_USER]
        # One link past the limit is enough to remember that an account is shared.
        surplus = np.zeros(len(links), bool)
        surplus[order[rank > limits.VISITORS_PER_USER]] = True

        arrived.drop()
        known.drop((changed | surplus)[merged_row[: len(known.rows)]])
        self._links.add(links.take(changed & ~surplus))
        routable = order[~among(user, shared)]
        return links.take(routable), is_new[routable], shared

    def _expire(self, horizon: int, tallying: Tallying) -> None:
        for users in slices(self._waiting.keys_due(self._waiting_alarm, horizon)):
            found = self._waiting.find(users)
            over = self._waiting_alarm(found.rows) <= horizon
            tallying.copies(found.rows.take(over), 0, last_word=True)
            found.drop(over)
        for users in slices(self._links.keys_due(self._link_alarm, self.clock)):
            found = self._links.find(users)
            found.drop(self._link_alarm(found.rows) <= self.clock)
        self._tidy()


def _overloaded(outcomes: Table, links: Table) -> Column:
    """The users whose outcomes would make too many copies at once. No person is that busy."""
    if not len(links) or len(outcomes) * limits.VISITORS_PER_USER <= limits.OUTCOME_COPIES:
        return outcomes["user"][:0]
    users, counts = np.unique(outcomes["user"], return_counts=True)
    visitors = links["user"].searchsorted(users, "right") - links["user"].searchsorted(users)
    overloaded: Column = users[counts * visitors > limits.OUTCOME_COPIES]
    return overloaded


def _address(outcomes: Table, links: Table) -> Table:
    """A copy of each outcome for each linked visitor but its own."""
    if not (len(outcomes) and len(links)):
        return Table({})
    links = links.take(~among(links["user"], _overloaded(outcomes, links)))
    users = links["user"]
    outcome, link = spans(users.searchsorted(outcomes["user"]), users.searchsorted(outcomes["user"], "right"))
    other = outcomes["visitor"][outcome] != links["visitor"][link]
    return outcomes.take(outcome[other]).having(visitor=links["visitor"][link[other]])
