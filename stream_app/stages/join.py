"""The join: closes windows into observations. Sharded by visitor.

Events only pile up until a tick. Then the visitors with something due have all their rows joined in one batch,
which is why the order of arrival does not matter.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stream_app import limits
from stream_app.stages.batches import Batch, batches, surplus
from stream_app.stages.clocked import ClockedStage
from stream_app.stages.fates import CROWDED, OutcomeFate, Tallying, count_outcomes, entry, first_fates
from stream_app.stages.links import Owners, as_spans, merge_spans
from stream_app.stages.messages import Events, Message, Output, Report, Routed, Tick
from stream_app.stages.observations import observation_outputs
from stream_app.stages.rewards import Pairs, pair_up, rewards_of
from stream_app.stages.runs import among, distinct, slices
from stream_app.stages.stage import Parts
from stream_app.stages.store import NEVER, Found
from stream_app.stages.survey import Survey, Surveys
from stream_app.stages.table import Column, Table, concat
from stream_app.stages.windows import NO_WINDOW, Windows, due_times, open_windows


class Join(ClockedStage):
    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self._impressions = self._store("impressions", "visitor")
        self._outcomes = self._store("outcomes", "visitor")
        self._new_links = self._store("new-links", "visitor")
        self._links = self._store("links", "visitor")
        self._passed: dict[str, int] = {}
        """The time of the last tick that each identity shard passed on."""
        self._gated = (0, 0)
        """The gate and the time of the last tick that came straight here."""
        self._surveys = Surveys(shard)

    def apply(self, message: Message, sender: str) -> Iterator[Output]:
        match message:
            case Events("impressions", rows):
                self._impressions.add(self._arrived(rows))
            case Events("links", rows):
                self._new_links.add(as_spans(self._arrived(rows)))
            case Events("outcomes", rows):
                rows = self._arrived(rows)
                self._add_outcomes(rows.having(fate=first_fates(rows, self.rules)), copied=False)
            case Routed(rows, tick):
                self._add_outcomes(rows, copied=True)
                if tick and tick.generation >= self.generation:
                    self._passed[sender] = max(self._passed.get(sender, 0), tick.time)
                    yield from self._advance(tick, self._passed[sender])
            case Tick() if message.generation >= self.generation:
                self._gated = (message.gate, message.time)
                yield from self._advance(message, 0)

    def survey(self) -> Survey:
        """The open windows, as if they closed now. It changes nothing."""
        survey = Survey(self.clock, len(self._impressions), len(self._outcomes), len(self._links))
        for visitors, impressions, outcomes, most in self._batches(self._impressions.keys()):
            extra = surplus(outcomes.rows, "origin", most)
            kept = outcomes.rows.take(~extra) if extra.any() else outcomes.rows
            windows, pairs = self._match(visitors, impressions.rows, kept)
            survey.add(windows.rows, kept, pairs)
        return survey

    def reports(self, now_ms: int, everything: bool) -> Iterator[Report]:
        state = (self.generation, len(self._impressions), len(self._outcomes), len(self._links))
        if self.clock and self._surveys.is_due(now_ms, state, everything):
            yield from self._surveys.pages(self.survey(), now_ms, state)

    def save(self, parts: Parts) -> dict[str, Any]:
        return {**super().save(parts), "passed": self._passed, "gated": self._gated}

    def restore(self, head: dict[str, Any], part: Callable[[str], bytes]) -> None:
        super().restore(head, part)
        self._passed, self._gated = head["passed"], tuple(head["gated"])

    def _add_outcomes(self, rows: Table, copied: bool) -> None:
        """A row is `held` once its wait is over and only an open window keeps it. A `spent` row is no outcome but
        a note that a pool has already counted one that is still here for other pools."""
        no = np.zeros(len(rows), bool)
        self._outcomes.add(rows.having(copied=np.full(len(rows), copied), held=no, spent=no))
        self._arrivals_since_expiry += len(rows)

    def _advance(self, tick: Tick, passed_now: int) -> Iterator[Output]:
        """Only the last identity shard to pass a tick on moves the clock."""
        if len(self._passed) < self.shards or (passed := min(self._passed.values())) < passed_now:
            return
        gate, gated_time = self._gated
        self.clock = max(self.clock, passed, gated_time if passed >= gate else 0)
        self._tidy()
        self._merge_links()
        horizon = self._horizon(tick, self._outcomes, self._outcome_alarm)
        due = self._impressions.keys_due(self._impression_alarm, self.clock)
        if horizon is not None:
            due = distinct(np.concatenate([due, self._outcomes.keys_due(self._outcome_alarm, horizon)]))
        tallying = Tallying()
        for batch in self._batches(due):
            observations = self._settle(batch, self.clock if horizon is None else horizon, tallying)
            yield from observation_outputs(observations, self.clock, self.rules, self.shards)
        if horizon is not None:
            self._expire_links()
        self._tidy()
        yield from tallying.outputs()

    def _impression_alarm(self, impressions: Table) -> Column:
        return due_times(impressions, self.rules)

    def _outcome_alarm(self, outcomes: Table) -> Column:
        return np.where(outcomes["held"], NEVER, self._waiting_alarm(outcomes))

    def _merge_links(self) -> None:
        for visitors in slices(self._new_links.keys()):
            known, arrived = self._links.find(visitors), self._new_links.find(visitors)
            self._links.add(merge_spans(concat([known.rows, arrived.rows]), self.rules.events.link_ttl)[0])
            known.drop()
            arrived.drop()
        self._links.tidy()

    def _expire_links(self) -> None:
        for visitors in slices(self._links.keys_due(self._link_alarm, self.clock)):
            found, impressions = self._links.find(visitors), self._impressions.find(visitors).rows
            needed = among(
                found.rows["visitor"], distinct(impressions["visitor"]) if len(impressions) else visitors[:0]
            )
            found.drop((self._link_alarm(found.rows) <= self.clock) & ~needed)

    def _batches(self, visitors: Column) -> Iterator[Batch]:
        return (batch for some in slices(visitors) for batch in batches(some, self._impressions, self._outcomes))

    def _match(self, visitors: Column, impressions: Table, outcomes: Table) -> tuple[Windows, Pairs | None]:
        links = self._links.find(visitors).rows
        owners = Owners(links, visitors, self.rules.events.link_ttl) if len(links) else None
        windows = open_windows(impressions, visitors, owners, self.rules)
        return windows, pair_up(windows.rows, outcomes, visitors, owners, self.rules) if len(outcomes) else None

    def _settle(self, batch: Batch, horizon: int, tallying: Tallying) -> Table:
        """Closes these visitors' due windows, and lets go of what nothing needs any more."""
        visitors, impressions, outcomes, _ = self._bounded(batch, tallying)
        if not len(impressions.rows):
            self._settle_outcomes(outcomes, None, Table({}), horizon, tallying)
            return Table({})
        windows, pairs = self._match(visitors, impressions.rows, outcomes.rows)
        closing = windows.rows["due"] <= self.clock
        self._settle_outcomes(outcomes, pairs, windows.rows, horizon, tallying)

        inside = np.append(closing, False)[windows.of_impression]
        excluded = windows.of_impression == NO_WINDOW
        if excluded.any():
            excluded &= self._impression_alarm(impressions.rows) <= self.clock
            tallying.counts[entry("impression", "excluded", "staff")] += _count(excluded & windows.by_staff)
            tallying.counts[entry("impression", "excluded", "not new")] += _count(excluded & ~windows.by_staff)
        tallying.counts[entry("impression", "used")] += _count(closing)
        tallying.counts[entry("impression", "repeat")] += _count(inside) - _count(closing)
        impressions.drop(inside | excluded)

        rewards = rewards_of(windows.rows, outcomes.rows, pairs, self.rules)
        observations = windows.rows.without("visitor", "arrival", "end", "due").having(reward=rewards)
        return observations if closing.all() else observations.take(closing)

    def _settle_outcomes(
        self, found: Found, pairs: Pairs | None, windows: Table, horizon: int, tallying: Tallying
    ) -> None:
        if not len(outcomes := found.rows):
            return
        fate, spent = outcomes["fate"].copy(), outcomes["spent"]
        over = outcomes["held"] | (self._outcome_alarm(outcomes) <= horizon)
        released = over.copy()
        if pairs:
            closing = windows["due"][pairs.window] <= self.clock
            released[pairs.outcome[~closing]] = False
            duplicate, used = pairs.outcome[closing & pairs.duplicate], pairs.outcome[closing & pairs.counts]
            fate[duplicate] = np.maximum(fate[duplicate], OutcomeFate.DUPLICATE)
            fate[used] = OutcomeFate.USED
            opened = pairs.window[closing & pairs.counts]
            tallying.delays(outcomes["time"][used] - windows["time"][opened])

            staying = closing & (pairs.counts | pairs.duplicate) & ~released[pairs.outcome]
            if staying.any():
                notes, yes = outcomes.take(pairs.outcome[staying]), np.ones(_count(staying), bool)
                notes = notes.naming("pool", windows["pool"][pairs.window[staying]], windows.names["pool"])
                self._outcomes.add(notes.having(spent=yes, held=yes))
        if spent.any():
            released[spent] = ~among(outcomes["origin"][spent], distinct(outcomes["origin"][~released & ~spent]))
        self._revise_outcomes(found, fate, over, released, tallying)

    def _revise_outcomes(self, found: Found, fate: Column, held: Column, released: Column, tallying: Tallying) -> None:
        before, after = found.rows, found.rows.having(fate=fate, held=held)
        real, changed = ~before["spent"], fate != before["fate"]
        direct = real & ~before["copied"]
        count_outcomes(tallying.counts, before["fate"][direct], fate[direct], released[direct])
        if (news := real & before["copied"] & (changed | released)).any():
            tallying.copies(after.take(news), -released[news].astype(np.int32))
        changed |= held != before["held"]
        found.drop(changed | released)
        self._outcomes.add(after.take(changed & ~released))

    def _bounded(self, batch: Batch, tallying: Tallying) -> Batch:
        """Rejects the latest impressions and outcomes of a visitor with too many."""
        visitors, impressions, outcomes, most = batch
        if (extra := surplus(impressions.rows, "arrival", limits.EVENTS_PER_VISITOR)).any():
            tallying.counts[entry("impression", "rejected", CROWDED)] += _count(extra)
            impressions.drop(extra)
            impressions = self._impressions.find(visitors)
        if (extra := surplus(outcomes.rows, "origin", most)).any():
            fate = np.maximum(outcomes.rows["fate"], extra * np.int8(OutcomeFate.CROWDED))
            self._revise_outcomes(outcomes, fate, outcomes.rows["held"], extra, tallying)
            outcomes = self._outcomes.find(visitors)
        return Batch(visitors, impressions, outcomes, most)


def _count(mask: Column) -> int:
    return int(np.count_nonzero(mask))
