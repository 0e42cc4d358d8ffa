"""Diagnoses each pool by itself, from the step at which its funnel empties. So a healthy pool hides nothing."""

from collections.abc import Iterator
from functools import cached_property

from stream_app.events.mapping import matcher, outcome_patterns
from stream_app.settings.events import several
from stream_app.stages.arrivals import HOURS_KEPT, Arrivals, Seen
from stream_app.stages.status import TRIES_BY_HAND
from stream_app.times import DAY
from stream_app.web.overview import Overview
from stream_app.web.warnings.common import ENOUGH_FAULTS, RECENT_DAYS, has_displaced, misspelt, warning_if
from stream_app.web.warnings.impressions import is_share_off
from stream_app.wording import diagnoses
from stream_app.wording.diagnoses import Diagnosis, misspelling_of

# If 0.3% of visitors convert, so many windows bring no outcome once in 10,000 times. Each outcome takes so many more.
_SURE_OF_NONE, _SURE_PER_OUTCOME = 3_000, 800
_WORTH_A_LOOK = 200
_ENOUGH_OUTCOMES = 50
_LONG_WEEKEND = 4 * DAY
_REJECTED_SHARE = 0.1
_DISCOVERED_EXAMINED, _DISCOVERED_COMPARED = 20, 100
# Someone who tries their own page seldom loads it more often.
_RELOADS = 30
_SHARE_OF_ONE = 0.2


class Traffic:
    """What the whole service has lately received, by which a pool's trouble is explained."""

    def __init__(self, overview: Overview) -> None:
        self.overview, arrivals, rules = overview, overview.arrivals, overview.rules
        self.outcome_names = arrivals.names.get("outcome", {})
        self.other_names = arrivals.names.get("other", {})
        self.patterns = outcome_patterns(rules)
        is_wanted = matcher([*self.patterns, *several(rules.events.impression)])
        self.unused = {
            name: each for name, each in (self.outcome_names | self.other_names).items() if not is_wanted(name)
        }
        keys, time = (Arrivals.LINKS, Arrivals.BY_USER, Arrivals.OUTCOMES), arrivals.of(Arrivals.RECORDS).last
        self.links, self.by_user, self.outcomes = (arrivals.of(key).within(HOURS_KEPT, time) for key in keys)
        pools = overview.surveyed.pools
        self.discovered = sorted(pools.keys() - rules.pools.keys(), key=lambda name: (-pools[name].open, name))

    def pools(self) -> list[str]:
        live = [name for name, pool in self.overview.rules.pools.items() if not pool.archived]
        closed = sorted(self.overview.surveyed.funnels.keys() - self.overview.rules.pools.keys() - {*self.discovered})
        return live + [*self.discovered, *closed][:_DISCOVERED_EXAMINED]

    def trials(self, pool: str) -> Seen:
        windows, settings = self.overview.surveyed.of(pool), self.overview.rules.pool(pool)
        wait = settings.window + settings.grace
        return Seen(windows.open, windows.last_due - wait, windows.first_due - wait) if windows.open else Seen()

    def named(self, pattern: str) -> Seen:
        fits = matcher([pattern])
        return sum((seen for name, seen in (self.other_names | self.outcome_names).items() if fits(name)), Seen())

    @cached_property
    def discovered_lines(self) -> dict[str, set[str]]:
        return {name: set(self.overview.surveyed.lines(name)) for name in self.discovered[:_DISCOVERED_COMPARED]}


def of_pools(overview: Overview) -> Iterator[Diagnosis]:
    """At most one a pool. A discovered pool that is only a declared one's misspelling has none of its own."""
    traffic, strays = Traffic(overview), set[str]()
    for name in traffic.pools():
        pool = _Pool(traffic, name)
        if stray := pool.logged_as():
            strays.add(stray)
            # Two pools may both have lines such as "control" and "variant".
            is_sure = misspelling_of(name, [stray]) or name.lower() in stray.lower() or stray.lower() in name.lower()
            typo = diagnoses.mistyped_pool(stray, name, traffic.trials(stray).count)
            yield warning_if(bool(is_sure), typo._replace(pool=name))
        elif name not in strays:
            steps = pool.at_impressions(), pool.at_names(), pool.at_outcomes(), pool.at_a_stop(), pool.at_holdout()
            if found := list(filter(None, steps)):
                yield min(found, key=lambda each: each.level != "warning")._replace(pool=name)


class _Pool:
    def __init__(self, traffic: Traffic, name: str) -> None:
        self._traffic, self._overview, self._name = traffic, traffic.overview, name
        self._settings, self._funnel = self._overview.rules.pool(name), self._overview.funnel(name)
        self._trials, self._clock = traffic.trials(name), self._overview.health.clock

    def logged_as(self) -> str | None:
        """The undeclared pool that gets this one's impressions: it has just its lines, or some and nearly its name."""
        if self._name not in self._overview.rules.pools:
            return None
        declared, live = set(self._settings.declared_lines), set(self._live_lines())
        for other, lines in self._traffic.discovered_lines.items():
            if has_displaced(self._traffic.trials(other), self._trials) and (
                (len(live) > 1 and live <= lines <= declared)
                or ((lines & declared or not declared) and misspelling_of(self._name, [other]))
            ):
                return other
        return None

    def at_impressions(self) -> Diagnosis | None:
        overview, funnel, trials = self._overview, self._funnel, self._trials
        for label, rejected in overview.arrivals.names.get("rejected", {}).items():
            reason, _, pool = label.partition("|")
            is_current = rejected.last >= max(trials.last - DAY // 24, self._clock - DAY)
            is_common = rejected.count >= ENOUGH_FAULTS and rejected.daily >= _REJECTED_SHARE * trials.daily
            if pool == self._name and is_current and is_common:
                shown = overview.surveyed.lines(self._name)
                unseen = [line for line in self._live_lines() if line not in shown]
                return diagnoses.rejected_records(reason, rejected.count, unseen=unseen)
        if funnel.most_impressions >= max(_RELOADS, _SHARE_OF_ONE * funnel.impressions):
            return diagnoses.shared_id(funnel.most_impressions, funnel.impressions, self._settings.unit == "account")
        others = overview.arrivals.of(Arrivals.RECORDS).last
        changed = max((each.time for each in overview.changes if each.touches(self._name)), default=0)
        is_idle = not trials.count and others > max(changed, overview.arrivals.since) + DAY and not funnel.windows
        if overview.live and self._name in overview.rules.pools and (is_idle or _has_stopped(trials, others)):
            left_out = overview.lately(RECENT_DAYS).reasons(kind="impression", fate="excluded")
            silence = others - trials.last if trials.count else None
            return diagnoses.idle_pool(silence, left_out, self._settings.audience == "new")
        return None

    def at_names(self) -> Diagnosis | None:
        """The names that the pool waits for, beside those that come."""
        traffic, settings, goal = self._traffic, self._settings, self._settings.outcomes
        watched = [name for each in settings.watch.values() for name in each.outcomes or ()]
        own = dict.fromkeys((*(goal or ()), *watched), "outcomes")
        shared = dict.fromkeys(several(self._overview.rules.events.outcomes), "events.outcomes")
        # Native outcomes are known by their type, so only a pool's own list of names applies to them.
        shared = shared if traffic.other_names and not goal else {}
        for name, setting in (shared | own).items():
            if found := misspelt(name, traffic.named(name), traffic.unused):
                typo, is_sure = found
                return warning_if(is_sure, diagnoses.misspelt_outcome(setting, name, typo, traffic.unused[typo].count))
        return None

    def at_outcomes(self) -> Diagnosis | None:
        """Where hardly a window has an outcome that counts. A rare or slow outcome may just not have happened yet."""
        traffic, funnel, goal = self._traffic, self._funnel, self._settings.outcomes
        if funnel.counted >= _ENOUGH_OUTCOMES and not funnel.rewarded:
            return diagnoses.worthless_outcomes(funnel.counted)
        if not funnel.windows or funnel.counted > TRIES_BY_HAND:
            return None
        needed = _SURE_OF_NONE + _SURE_PER_OUTCOME * funnel.counted
        is_sure = funnel.over >= needed
        has_had_time = bool(funnel.over) or self._clock >= self._trials.first + self._settings.after + DAY
        is_worth_a_look = has_had_time and funnel.windows >= _WORTH_A_LOOK + needed - _SURE_OF_NONE
        wanted, setting = (
            (goal, "outcomes") if goal else (traffic.patterns * bool(traffic.other_names), "events.outcomes")
        )
        unused = {name: seen.count for name, seen in traffic.unused.items()}
        came = sum(traffic.named(each).count for each in wanted) if goal else traffic.outcomes
        is_unlinked = funnel.linked <= funnel.counted + 1 and funnel.active <= funnel.counted
        has_rivals = sum(unused.values()) >= TRIES_BY_HAND
        nameless = self._overview.arrivals.named("nameless").get("", 0)
        if goal and not came and min(nameless, funnel.addressed) >= TRIES_BY_HAND:
            found, is_worth_a_look = diagnoses.nameless_outcomes(nameless, goal), True
            is_sure |= not traffic.outcome_names
        elif not came and ((goal and traffic.outcomes) or (has_rivals and (goal or traffic.other_names))):
            found = diagnoses.wrong_outcome_names(setting, wanted, unused)
            is_sure, is_worth_a_look = is_sure or not wanted, is_worth_a_look or has_rivals
        elif traffic.outcomes <= funnel.counted:
            found = diagnoses.no_outcomes(funnel.windows, funnel.counted)
            # Short windows may all have fallen on a young service's first weekend.
            watched = max(self._settings.window, self._clock - self._overview.arrivals.since)
            is_sure &= watched >= _LONG_WEEKEND or not self._overview.live
        elif is_unlinked and traffic.by_user >= TRIES_BY_HAND:
            found = diagnoses.no_links(traffic.by_user, funnel.linked)
            # Sign-ups do not take days, so where the whole service has no links there is no need to wait.
            if traffic.by_user >= ENOUGH_FAULTS * traffic.links:
                is_sure |= traffic.by_user >= _ENOUGH_OUTCOMES and funnel.windows >= needed
                is_worth_a_look = True
        elif funnel.addressed >= funnel.counted + ENOUGH_FAULTS:
            found = diagnoses.outcomes_not_counted(funnel.addressed, goal, self._settings.after)
        elif funnel.active >= funnel.counted + ENOUGH_FAULTS:
            found = diagnoses.outcomes_of_another_pool(funnel.active)
        else:
            found = diagnoses.outcomes_unmatched(funnel.windows, funnel.counted, funnel.linked > funnel.counted + 1)
        # A window that came after its end is due by its arrival.
        if self._overview.live and self._trials.last > funnel.last_shown + DAY:
            found = found._replace(detail=f"{found.detail} {diagnoses.BACKDATED}")
        return warning_if(is_sure, found) if is_sure or is_worth_a_look else None

    def at_a_stop(self) -> Diagnosis | None:
        """Where the pool had outcomes, and its newer visitors have none. It takes a window for the funnel to empty."""
        funnel, trials, goal = self._funnel, self._trials, self._settings.outcomes
        sent = sum(map(self._traffic.named, goal or ()), Seen())
        if goal and _has_stopped(sent, min(trials.last, self._overview.arrivals.of(Arrivals.OUTCOMES).last)):
            return diagnoses.goal_stopped(goal, self._clock - sent.last)
        if not _has_stopped(Seen(funnel.counted, funnel.last_counted, trials.first), trials.last):
            return None
        have_links_stopped = _has_stopped(Seen(funnel.linked, funnel.last_linked, trials.first), trials.last)
        return diagnoses.matching_stopped(trials.last - funnel.last_counted, have_links_stopped)

    def at_holdout(self) -> Diagnosis | None:
        overview, windows, share = self._overview, self._overview.surveyed.of(self._name), self._settings.holdout
        # Discovered pools have one setting between them, so the busiest speaks for all.
        is_own = self._name in overview.rules.pools or self._name in self._traffic.discovered[:1]
        is_expected = is_own and (windows.holdout or overview.expects_holdout(self._name))
        if is_expected and is_share_off(windows.holdout, windows.open, share):
            off = diagnoses.holdout_share(windows.holdout, windows.open, share)
            return None if overview.has_holdout_changed(self._name) else off
        return None

    def _live_lines(self) -> list[str]:
        return [line for line in self._settings.declared_lines if not self._settings.line(line).retired]


def _has_stopped(seen: Seen, until: int) -> bool:
    silence = until - seen.last
    return silence > _LONG_WEEKEND and min(seen.count, seen.daily * silence / DAY) >= _ENOUGH_OUTCOMES
