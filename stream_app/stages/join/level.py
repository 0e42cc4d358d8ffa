"""One level of the join in one shard: what it stores, and what it does with that in a round."""

from collections.abc import Generator, Iterator

import numpy as np

from stream_app import limits
from stream_app.arrays import distinct, run_starts
from stream_app.settings.rules import Rules
from stream_app.stages.derived import are_derived
from stream_app.stages.fates import WHOLE, OutcomeFate, Tallying, entry
from stream_app.stages.generations import Generation
from stream_app.stages.join import layouts, memory
from stream_app.stages.join.audience import counts_accounts, link_ttl
from stream_app.stages.join.batch import BatchJoin, Held, count_repeats, in_order
from stream_app.stages.join.crowds import Crowds
from stream_app.stages.join.erasure import Erased
from stream_app.stages.join.layouts import ACCOUNT, LEVELS, USER, VISITOR
from stream_app.stages.join.links import LOOKBACK, Links, lapsed, owners
from stream_app.stages.join.trials import settled_by
from stream_app.stages.messages import Forget, Outlook, Rows, Step, Windows
from stream_app.stages.storage.runs import NEVER, among, paired, slices, spans
from stream_app.stages.storage.store import Found, KeyRange, Store, key_ranges
from stream_app.stages.storage.table import Column, Table
from stream_app.times import DAY, HOUR

# When this share of the impressions is due, a round pays for itself.
_BULK_SHARE = 0.25
# Only the first users of a device can ever have been taken for its owner.
_FORMER_OWNERS = 50
_ERASED = entry("impression", "excluded", "erased")


class Level:
    def __init__(self, level: int, erased: Erased, crowds: Crowds) -> None:
        self.level, self._erased, self._crowds, name = level, erased, crowds, LEVELS[level]
        shown = layouts.IMPRESSIONS if level == VISITOR else layouts.LENT_IMPRESSIONS
        self._impressions = Store(f"{name}-impressions", shown, key=name)
        self._outcomes = Store(f"{name}-outcomes", layouts.STORED_OUTCOMES)
        self._lent_outcomes = Store(f"{name}-lent-outcomes", layouts.LENT_OUTCOMES)
        self._withdrawn = Store(f"{name}-withdrawn", layouts.WITHDRAWN)
        self._remembered = Store(f"{name}-remembered", memory.layout_at(level))
        self._parents, self._members = Links(f"{name}-parents"), Links(f"{name}-members")
        # What the next level has yet to hear of.
        self._newly_remembering = Store(f"{name}-newly-remembering", layouts.KEYS)
        self.stores = [
            *(self._impressions, self._outcomes, self._lent_outcomes, self._remembered),
            *(self._parents.arrived, self._parents.merged, self._members.arrived, self._members.merged),
            *(self._newly_remembering, self._withdrawn),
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
            case "withdrawn":
                self._withdrawn.add(rows)
            case "crowds":
                self._crowds.arrived.add(rows)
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

    def find_crowds(self, step: Step) -> Table:
        return self._crowds.find(self._members, self._erased.at(USER), step.has_new_erasures, step.clock)

    def run(
        self, step: Step, generation: Generation, tallying: Tallying, outlook: Outlook
    ) -> Iterator[Rows | Windows | Forget]:
        rules = generation.rules
        self._tidy()
        self._members.merge(step.clock, link_ttl(self.level, rules))
        relinked = self._parents.merge(step.clock, link_ttl(self.level + 1, rules))
        unlinked = yield from self._purge(step, rules, tallying)
        relinked = np.union1d(relinked, unlinked) if len(unlinked) else relinked
        yield from self._withdraw(rules, tallying)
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
        for store in (self._lent_outcomes, self._newly_remembering, self._withdrawn):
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

    def _purge(self, step: Step, rules: Rules, tallying: Tallying) -> Generator[Forget, None, Column]:
        """Removes erased people, and the ids that crowds share. Returns the keys that have lost a link."""
        has_new_crowds, crowds = self._crowds.take_in(), self._crowds.ids()
        implied = Forget()
        if self.level == VISITOR:
            implied = self._erased.implied(self._parents, link_ttl(USER, rules), crowds)
        yield from implied.pieces()
        gone = [self._erased.at(VISITOR), np.union1d(self._erased.at(USER), crowds), self._erased.at(ACCOUNT)]
        own, above, below = (gone[(self.level + way) % len(LEVELS)] for way in (0, 1, -1))
        if not (len(own) or len(above) or len(below)):
            return own
        everywhere = step.has_new_erasures or has_new_crowds or bool(implied)
        for store in (self._members.arrived, self._members.merged):
            store.purge({"key": own, "other": below}, everywhere)
        self._parents.arrived.purge({"key": own, "other": above}, everywhere)
        unlinked = self._parents.merged.purge({"key": own, "other": above}, everywhere)
        for store in (self._remembered, self._withdrawn):
            store.purge({"key": own}, everywhere)
        outcomes = self._outcomes.purge({"key": own}, everywhere)
        is_erased = among(outcomes["key"], self._erased.at(self.level))
        tallying.shares(outcomes, outcomes["share"], np.where(is_erased, OutcomeFate.ERASED, OutcomeFate.UNMATCHED))
        if self.level == VISITOR:
            erased = self._impressions.purge({"visitor": own}, everywhere)
            tallying.counts[_ERASED] += int((~are_derived(erased)).sum())
        return distinct(unlinked["key"][among(unlinked["other"], crowds)])

    def _withdraw(self, rules: Rules, tallying: Tallying) -> Iterator[Rows]:
        """Drops the copies of earlier rounds that the level below has taken back, and takes back its own of them."""
        for keys in slices(self._withdrawn.keys()):
            found, withdrawn = self._outcomes.find(keys), self._withdrawn.find(keys).rows
            held, taken_back = (paired(rows["key"], rows["origin"]) for rows in (found.rows, withdrawn))
            is_gone = among(held, distinct(taken_back)) & (found.rows["after_step"] != self.last_step)
            tallying.shares(rows := found.rows.take(is_gone), rows["share"])
            found.drop(is_gone)
            if self.level == USER and rules.counts_accounts:
                rows = _accounts_of(rows, self._parents.merged.find(keys).rows, link_ttl(ACCOUNT, rules))
                yield Rows(ACCOUNT, "withdrawn", layouts.WITHDRAWN.of(rows).sorted())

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
            if self.level == VISITOR and len(relinked):
                yield _misdirected(outcomes.rows, parents.rows, relinked, link_ttl(USER, generation.rules))
            yield self._pass_on_outcomes(outcomes.rows, parents.rows, relinked, step, generation.rules, tallying)
        shown = in_order(impressions.rows, self.level, generation)
        shown_to = shown.key[run_starts(shown.key)]
        needed = np.zeros(len(outcomes.rows), bool)
        waited = outcomes.rows["arrival"] <= horizon
        if len(shown_to):
            remembered = memory.by_phase(self._remembered.find(shown_to).rows, generation)
            lent = self._lent_outcomes.between(keys).rows
            held = Held(shown, outcomes.rows, lent, remembered, parents.rows, members.rows)
            batch = BatchJoin(self.level, held, step, generation, tallying)
            yield from batch.settle()
            impressions.drop(batch.leaving)
            if self.level == VISITOR:
                outlook.impressions -= int((are_derived(impressions.rows) & ~batch.leaving).sum())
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
        repeat[shown.rows["row"]] = settled_by(shown, memory.by_phase(closed, generation))
        count_repeats(tallying, repeat[~are_derived(found.rows)], int(closed["parts"][~are_derived(closed)].sum()))
        found.drop(repeat != 0)

    def _pass_on_remembered(self, relinked: Column, generation: Generation) -> Iterator[Rows]:
        """A user inherits the closed windows of a visitor that is linked to it later, and an account its members'."""
        above = self.level + 1
        for keys in slices(distinct(np.concatenate([relinked, self._newly_remembering.keys()]))):
            rows = self._remembered.find(keys).rows
            if above == ACCOUNT:
                rows = rows.take(counts_accounts(memory.by_phase(rows, generation), generation.rules))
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


def _naming_no_user(outcomes: Table) -> Table:
    # The shares of one that named a user were split with that level too.
    return outcomes.take(outcomes["share"] * (1 + outcomes["has_account"]) == WHOLE)


def _users_of(outcomes: Table, links: Table, ttl_ms: int) -> Table:
    """Those that name only a device, with its user as their key."""
    rows = _naming_no_user(outcomes)
    user, _, since = owners(links, rows["key"], rows["time"], ttl_ms)
    return rows.having(key=user).take(since <= rows["time"])


def _misdirected(outcomes: Table, links: Table, relinked: Column, ttl_ms: int) -> Rows:
    """A link that comes late can show that a device was someone else's. Its other users must give their copies up."""
    links = links.take(among(links["key"], relinked))
    links = links.take(np.lexsort((links["other"], links["first"], links["key"])))
    shared = distinct(links["key"][~run_starts(links["key"])])
    outcomes = _naming_no_user(outcomes.take(among(outcomes["key"], shared)))
    user, _, since = owners(links, outcomes["key"], outcomes["time"], ttl_ms)
    start, stop = (links["key"].searchsorted(outcomes["key"], side) for side in ("left", "right"))
    outcome, link = spans(start, np.minimum(stop, start + _FORMER_OWNERS))
    rows = Table({"key": links["other"][link], "origin": outcomes["origin"][outcome]})
    return Rows(
        USER, "withdrawn", rows.take((rows["key"] != user[outcome]) | (since > outcomes["time"])[outcome]).sorted()
    )


def _accounts_of(outcomes: Table, links: Table, ttl_ms: int) -> Table:
    """Those that name no account, once with each of their user's as their key."""
    links = links.sorted()
    start, stop = (links["key"].searchsorted(outcomes["key"], side) for side in ("left", "right"))
    nowhere = outcomes["has_account"] | (stop - start > limits.ACCOUNTS_PER_USER)
    outcome, link = spans(start, np.where(nowhere, start, stop))
    time = outcomes["time"][outcome]
    holds = (links["first"][link] - LOOKBACK <= time) & (time < links["last"][link] + ttl_ms)
    return outcomes.take(outcome[holds]).having(key=links["other"][link[holds]])
