"""One level of the join in one shard: what it stores, and what it does with that in a round."""

from collections.abc import Iterator

import numpy as np

from stream_app import limits
from stream_app.arrays import distinct
from stream_app.settings.rules import Rules
from stream_app.stages.fates import WHOLE, OutcomeFate, Tallying, entry
from stream_app.stages.generations import Generation
from stream_app.stages.join import layouts, memory
from stream_app.stages.join.audience import counts_accounts, link_ttl
from stream_app.stages.join.batch import BatchJoin, Held, count_repeats, in_order
from stream_app.stages.join.erasure import Erased
from stream_app.stages.join.layouts import ACCOUNT, LEVELS, USER, VISITOR
from stream_app.stages.join.links import LOOKBACK, Links, lapsed, owners
from stream_app.stages.join.trials import repeats_of_closed
from stream_app.stages.messages import Forget, Outlook, Rows, Step, Windows
from stream_app.stages.storage.runs import NEVER, among, slices, spans
from stream_app.stages.storage.store import Found, KeyRange, Store, key_ranges
from stream_app.stages.storage.table import Column, Table
from stream_app.times import DAY, HOUR

# When this share of the impressions is due, a round pays for itself.
_BULK_SHARE = 0.25
_ERASED = entry("impression", "excluded", "erased")


class Level:
    def __init__(self, level: int, erased: Erased) -> None:
        self.level, self._erased, name = level, erased, LEVELS[level]
        shown = layouts.IMPRESSIONS if level == VISITOR else layouts.LENT_IMPRESSIONS
        self._impressions = Store(f"{name}-impressions", shown, key=name)
        self._outcomes = Store(f"{name}-outcomes", layouts.STORED_OUTCOMES)
        self._lent_outcomes = Store(f"{name}-lent-outcomes", layouts.LENT_OUTCOMES)
        self._remembered = Store(f"{name}-remembered", memory.layout_at(level))
        self._parents, self._members = Links(f"{name}-parents"), Links(f"{name}-members")
        # What the next level has yet to hear of.
        self._newly_remembering = Store(f"{name}-newly-remembering", layouts.KEYS)
        self.stores = [
            *(self._impressions, self._outcomes, self._lent_outcomes, self._remembered),
            *(self._parents.arrived, self._parents.merged, self._members.arrived, self._members.merged),
            self._newly_remembering,
        ]
        self.last_step = 0
        """The serial of the last step that it ran."""

    def add(self, message: Rows, generation: Generation, tallying: Tallying) -> None:
        rows, passes_on = message.rows, self.level == USER and generation.rules.counts_accounts
        match message.kind:
            case "impressions":
                self._impressions.add(rows)
            case "lent outcomes":
                self._lent_outcomes.add(rows)
            case "parents":
                self._parents.arrived.add(rows)
            case "members":
                self._members.arrived.add(rows)
            case "outcomes":
                self._outcomes.add(rows.having(after_step=np.broadcast_to(np.int64(self.last_step), len(rows))))
            case "inherited":
                self._remembered.add(rows)
                if passes_on:
                    self._newly_remembering.add(rows)
            case "remembered":
                self._remembered.add(rows)
                if self.level == VISITOR:
                    self._drop_repeats_of(rows, generation, tallying)

    def run(
        self, step: Step, generation: Generation, tallying: Tallying, outlook: Outlook
    ) -> Iterator[Rows | Windows | Forget]:
        rules = generation.rules
        self._tidy()
        self._members.merge(step.clock, link_ttl(self.level, rules))
        relinked = self._parents.merge(step.clock, link_ttl(self.level + 1, rules))
        yield from self._erase(step, rules, tallying)
        if self.level == VISITOR or (self.level == USER and rules.counts_accounts):
            yield from self._pass_on_remembered(relinked, generation)

        horizon = self._horizon(step, rules.wait_ms)
        # The ranges depend on nothing but the log, and so do the records that they are sent in.
        for keys in key_ranges([store for store in self.stores if store is not self._remembered]):
            for message in self._run_range(keys, step, horizon, relinked, generation, tallying, outlook):
                if not (isinstance(message, Rows) and message.level == self.level):
                    yield message
                elif message.kind == "impressions":
                    self._impressions.add(message.rows)
                elif not step.is_final:
                    self._remembered.add(message.rows)
        if step.clock // DAY > step.last_clock // DAY:
            self._remembered.drop_where(lambda rows: memory.forgettable(rows, step.clock, generation))
        for store in (self._lent_outcomes, self._newly_remembering):
            store.clear()
        if self.level != VISITOR:
            self._impressions.clear()
        self._tidy()
        self.last_step = step.serial
        outlook.impressions += len(self._impressions)
        outlook.outcomes += len(self._outcomes)
        outlook.links += len(self._parents)

    def _tidy(self) -> None:
        for store in self.stores:
            store.tidy()

    def _erase(self, step: Step, rules: Rules, tallying: Tallying) -> Iterator[Forget]:
        implied = self._erased.implied(self._parents, link_ttl(USER, rules)) if self.level == VISITOR else Forget()
        yield from implied.pieces()
        own, above, below = (self._erased.at((self.level + way) % len(LEVELS)) for way in (0, 1, -1))
        if not (len(own) or len(above) or len(below)):
            return
        everywhere = step.has_new_erasures or bool(implied)
        for links, other in ((self._parents, above), (self._members, below)):
            for store in (links.arrived, links.merged):
                store.purge({"key": own, "other": other}, everywhere)
        self._remembered.purge({"key": own}, everywhere)
        outcomes = self._outcomes.purge({"key": own}, everywhere)
        tallying.shares(outcomes, outcomes["share"], OutcomeFate.ERASED)
        if self.level == VISITOR:
            tallying.counts[_ERASED] += len(self._impressions.purge({"visitor": own}, everywhere))

    def _run_range(
        self,
        keys: KeyRange,
        step: Step,
        horizon: int,
        relinked: Column,
        generation: Generation,
        tallying: Tallying,
        outlook: Outlook,
    ) -> Iterator[Rows | Windows]:
        impressions, outcomes = self._impressions.between(keys), self._outcomes.between(keys)
        parents, members = self._parents.merged.between(keys), self._members.merged.between(keys)
        if len(parents.rows) and (self.level == VISITOR or generation.rules.counts_accounts):
            yield self._pass_on_outcomes(outcomes.rows, parents.rows, relinked, step, generation.rules, tallying)
        shown_to = distinct(impressions.rows[LEVELS[self.level]])
        needed = np.zeros(len(outcomes.rows), bool)
        waited = outcomes.rows["arrival"] <= horizon
        if len(shown_to):
            remembered = memory.since_reset(self._remembered.find(shown_to).rows, generation)
            lent = self._lent_outcomes.between(keys).rows
            held = Held(impressions.rows, outcomes.rows, lent, remembered, parents.rows, members.rows)
            batch = BatchJoin(self.level, held, step, generation, tallying)
            yield from batch.settle()
            impressions.drop(batch.leaving)
            needed = batch.needed() if waited.any() else needed
            if self.level == VISITOR and len(staying := batch.staying):
                due = staying.rows["due"]
                outlook.note_alarms(step.clock, staying.time, staying.end, due, outcomes.rows["time"])
                outlook.bulk_alarm = min(outlook.bulk_alarm, int(np.quantile(due, _BULK_SHARE, method="lower")))
        self._release(outcomes, waited & ~needed, generation, tallying)
        for links, level in ((parents, self.level + 1), (members, self.level)):
            ttl_ms = link_ttl(level, generation.rules)
            links.drop(lapsed(links.rows, shown_to, ttl_ms, step.clock - generation.rules.wait_ms))

    def _horizon(self, step: Step, wait_ms: int) -> int:
        """Outcomes that arrived by this time have waited long enough."""
        if step.is_final:
            return NEVER
        flood = self._outcomes.nth_highest("arrival", limits.WAITING_OUTCOMES_PER_SHARD + 1)
        # A flood shortens the wait, but never to nothing: an outcome's impression may be just behind it.
        return max(step.clock - wait_ms, min(flood, step.clock - HOUR))

    def _release(self, outcomes: Found, released: Column, generation: Generation, tallying: Tallying) -> None:
        if released.any():
            rows = outcomes.rows.take(released)
            is_late = rows["arrival"] > rows["time"] + min(pool.grace for pool in generation.rules.every_pool)
            tallying.shares(rows, rows["share"], np.where(is_late, OutcomeFate.LATE, OutcomeFate.UNMATCHED))
            outcomes.drop(released)

    def _drop_repeats_of(self, closed: Table, generation: Generation, tallying: Tallying) -> None:
        """A later level has closed these visitors' windows, which settles their other impressions."""
        self._impressions.tidy()
        found = self._impressions.find(distinct(closed["key"]))
        shown = in_order(found.rows, VISITOR, generation)
        repeat = np.zeros(len(shown), np.int8)
        repeat[shown.rows["row"]] = repeats_of_closed(shown, memory.since_reset(closed, generation))
        count_repeats(tallying, repeat, int(closed["parts"].sum()))
        found.drop(repeat != 0)

    def _pass_on_remembered(self, relinked: Column, generation: Generation) -> Iterator[Rows]:
        """A user inherits the closed windows of a visitor that is linked to it later, and an account its members'."""
        above = self.level + 1
        for keys in slices(distinct(np.concatenate([relinked, self._newly_remembering.keys()]))):
            rows = self._remembered.find(keys).rows
            if above == ACCOUNT:
                rows = rows.take(counts_accounts(rows, generation.rules))
            if len(rows):
                links = self._parents.merged.find(keys).rows
                owner, known, _ = owners(links, rows["key"], rows["time"], link_ttl(above, generation.rules))
                rows = rows.having(key=owner, known=np.maximum(known, rows["known"]) if self.level else known)
                yield Rows(above, "inherited", rows.take(known < NEVER).sorted())

    def _pass_on_outcomes(
        self, outcomes: Table, links: Table, relinked: Column, step: Step, rules: Rules, tallying: Tallying
    ) -> Rows:
        """The next level gets a copy of an outcome once it has come and happened, and again if its id has a new link.

        Two copies of one outcome count once.
        """
        is_new = (outcomes["after_step"] == self.last_step) | (outcomes["time"] > step.last_clock)
        rows = outcomes.take((is_new | among(outcomes["key"], relinked)) & (outcomes["time"] <= step.clock))
        whose = _users_of if self.level == VISITOR else _accounts_of
        rows = whose(rows, links, link_ttl(self.level + 1, rules))
        copies = layouts.OUTCOMES.of(rows.having(share=np.ones(len(rows), np.int8))).sorted()
        tallying.shares(copies, -copies["share"])
        return Rows(self.level + 1, "outcomes", copies)


def _users_of(outcomes: Table, links: Table, ttl_ms: int) -> Table:
    """Those that name only a device, with its user as their key."""
    # The shares of one that named a user were split with that level too.
    rows = outcomes.take(outcomes["share"] * (1 + outcomes["has_account"]) == WHOLE)
    user, _, since = owners(links, rows["key"], rows["time"], ttl_ms)
    return rows.having(key=user).take(since <= rows["time"])


def _accounts_of(outcomes: Table, links: Table, ttl_ms: int) -> Table:
    """Those that name no account, once with each of their user's as their key."""
    links = links.sorted()
    start, stop = (links["key"].searchsorted(outcomes["key"], side) for side in ("left", "right"))
    nowhere = outcomes["has_account"] | (stop - start > limits.ACCOUNTS_PER_USER)
    outcome, link = spans(start, np.where(nowhere, start, stop))
    time = outcomes["time"][outcome]
    holds = (links["first"][link] - LOOKBACK <= time) & (time < links["last"][link] + ttl_ms)
    return outcomes.take(outcome[holds]).having(key=links["other"][link[holds]])
