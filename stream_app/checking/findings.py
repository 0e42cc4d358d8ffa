"""Says why a sample gives nothing to learn from, or might teach the wrong thing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stream_app.checking.formats import format_problem
from stream_app.checking.sample import Sample, Trial, name_of
from stream_app.checking.unanswered import Unanswered
from stream_app.errors import nearest
from stream_app.events.mapping import outcome_patterns
from stream_app.events.native import OTHER, Event
from stream_app.files.events import Slice
from stream_app.settings.events import several
from stream_app.stages.ids import hash_ids
from stream_app.times import format_duration

# Fewer rewarded windows than this say nothing about a share.
_ENOUGH = 10
_NEARLY_ALL = 0.8
_POOLS_EXAMINED = 10
_NAMES_COMPARED = 500
_PATHS = {"no pool": "pool", "no lines": "lines"}


class Findings(NamedTuple):
    problems: list[str]
    """Nothing would be learned, or some source would be lost."""
    warnings: list[str]


def find(sample: Sample) -> Findings:
    if not sample.trial.account["read"]:
        return Findings(["there are no records to try"], [])
    problems = list(impression_problems(sample))
    # Under the wrong format, all else follows from that.
    if not any(_format_problems(sample)):
        problems += _outcome_problems(sample)
    warnings = [*_idle_settings(sample), *_instant_rewards(sample), *_existing_customers(sample)]
    return Findings(problems, warnings if sample.trial.pools else [])


def impression_problems(sample: Sample) -> Iterator[str]:
    if misread := list(_format_problems(sample)):
        yield from misread
    if sample.trial.pools or misread:
        return
    if sample.usable["impression"]:
        yield "every impression is excluded, as from staff or from outside the pool's `audience`"
    elif sample.names_of("impression") or not sample.names:
        for rejection in sorted(sample.rejections.values(), key=lambda each: -each.count)[:1]:
            setting = _PATHS.get(rejection.verdict.reason) if _reads_vendors(sample) else None
            where = f"; events.{setting} looks for {getattr(sample.rules.events, setting)!r}" if setting else ""
            yield f"the commonest rejection is {rejection.verdict}{where}"
        if not sample.rejections:
            yield "every impression is excluded, as from a bot"
    elif _reads_vendors(sample):
        wanted = several(sample.rules.events.impression)
        hint = _hint(wanted, sample.names_of(OTHER, "outcome"))
        yield f"no event is named {_either(wanted)}, as events.impression expects{hint}"
    else:
        yield f"no event has the type 'impression'{_hint(['impression'], sample.names_of(OTHER), 'types')}"


def _format_problems(sample: Sample) -> Iterator[str]:
    firsts: dict[str, Slice] = {piece.origin: piece for piece in reversed(sample.slices)}
    problems = (format_problem(piece, sample.rules, sample.of_topics) for piece in reversed(firsts.values()))
    return filter(None, problems)


def _reads_vendors(sample: Sample) -> bool:
    return any(piece.format != "native" for piece in sample.slices)


def _either(names: Iterable[str]) -> str:
    return " or ".join(map(repr, names))


def _hint(wanted: Iterable[str], found: list[str], what: str = "names") -> str:
    for each in wanted:
        if hint := nearest(each.replace("*", ""), found[:_NAMES_COMPARED]):
            return hint
    return f"; the commonest {what} are {', '.join(repr(name[:60]) for name in found[:5])}" if found else ""


def _outcome_problems(sample: Sample) -> Iterator[str]:
    patterns, others = outcome_patterns(sample.rules), sample.names_of(OTHER)
    if sample.usable["outcome"]:
        if sample.trial.pools and not sample.trial.count("outcome", "used"):
            yield f"no outcome reaches an impression: {_why_unmatched(sample)}"
    elif sample.names_of("outcome"):
        yield "every outcome is rejected, or is from a bot"
    elif not sample.names:
        return
    elif not _reads_vendors(sample):
        yield f"no event has the type 'outcome'{_hint(['outcome'], others, 'types')}"
    elif patterns:
        yield f"no event is named {_either(patterns)}, as events.outcomes expects{_hint(patterns, others)}"
    else:
        yield f"events.outcomes names no event, so every reward would be 0{_hint([], others)}"


def _ids(events: Iterable[Event], field: str) -> set[str]:
    """Without junk."""
    ids = [getattr(event, field) for event in events]
    return {str(each) for each, hashed in zip(ids, hash_ids(ids), strict=True) if hashed}


def _why_unmatched(sample: Sample) -> str:
    impressions, outcomes = sample.usable["impression"], sample.usable["outcome"]
    links = [each for kind in sample.usable.values() for each in kind if each.visitor and each.user and each.links]
    seen, visitors, users = _ids(impressions, "visitor"), _ids(outcomes, "visitor"), _ids(outcomes, "user")
    their_users = _ids((link for link in links if str(link.visitor) in seen), "user")
    partial = "" if sample.complete else " (or they meet outside this sample; --records makes it larger)"
    if seen & visitors or their_users & users:
        return _why_not_counted(sample)
    if not visitors and not users:
        return "outcomes have only junk ids"
    if seen & users:
        return f"the ids never meet, since {min(seen & users)!r} is a visitor on impressions and a user on outcomes"
    example = f"impressions have visitors like {min(seen)[:60]!r}"
    if users and not links:
        return (
            f"the ids never meet: {example}, outcomes have users like {min(users)[:60]!r}, and no event links a "
            f"visitor to a user; send a link, or identify, when someone signs up or logs in{partial}"
        )
    if users and not their_users:
        return f"the ids never meet: {example}, but links have visitors like {str(links[0].visitor)[:60]!r}{partial}"
    if users:
        return (
            f"the ids never meet: those who saw a page are linked to users like {min(their_users)[:60]!r}, but "
            f"outcomes have users like {min(users)[:60]!r}{partial}"
        )
    return f"the ids never meet: {example}, but outcomes have visitors like {min(visitors)[:60]!r}{partial}"


def _why_not_counted(sample: Sample) -> str:
    pools, outcomes = sample.trial.pools, sample.usable["outcome"]
    named = Counter(None if each.pool in (None, "") else name_of(each.pool) for each in outcomes)
    if None not in named and not named.keys() & pools.keys():
        pool = str(named.most_common(1)[0][0])
        return f"outcomes name the pool {pool!r}, which has no impression{nearest(pool, pools)}"
    settings, names = [sample.rules.pool(name) for name in pools], sample.names_of("outcome")
    if all(each.outcomes and not set(each.outcomes) & set(names) for each in settings):
        listed = settings[0].outcomes or ()
        return f"none is named {_either(listed)}, as the pool's `outcomes` expects{_hint(listed, names)}"
    span = f"from {format_duration(settings[0].after)} to {format_duration(settings[0].window)} after its impression"
    return f"the ids meet, but no outcome falls {span}; look at `window`, `after` and the events' time zones"


def _idle_settings(sample: Sample) -> Iterator[str]:
    rules, unanswered = sample.rules, Unanswered(sample.rules)
    for piece in sample.slices:
        unanswered.note(piece)
    # With no outcome at all, that is already the problem.
    if sample.usable["outcome"]:
        yield from unanswered.warnings()
    undeclared = [name for name in sample.trial.pools if name not in rules.pools][:_NAMES_COMPARED]
    for name in [name for name in rules.pools if name not in sample.trial.pools][:_POOLS_EXAMINED]:
        yield f"the pool {name!r} is declared, but has no impression in the sample{nearest(name, undeclared)}"
    for name in _busiest(sample):
        pool = sample.trial.pools[name]
        for variate, values in rules.pool(name).context.items():
            if not any(pool.contexts[variate, value] for value in values):
                yield f"{name}: no impression has a declared value of the context {variate!r}, so all count as other"


def _busiest(sample: Sample) -> list[str]:
    pools = sample.trial.pools
    return sorted(pools, key=lambda name: -pools[name].windows)[:_POOLS_EXAMINED]


def _instant_rewards(sample: Sample) -> Iterator[str]:
    # The account's first bucket holds the outcomes within a minute, over all pools.
    if sample.trial.account["delays"]["counts"][0] < _ENOUGH:
        return
    for name in _busiest(sample):
        delays, windows = sample.first_outcome_delays(name), sample.trial.pools[name].windows
        if delays[0] >= max(_ENOUGH, _NEARLY_ALL * sum(delays)):
            yield (
                f"{name}: {delays[0] / sum(delays):.0%} of those who earn a reward ({delays[0] / windows:.0%} of "
                "visitors) earn it within a minute of the page. That measures the visit, not lasting use: leave out "
                'events such as page views, or set `after`, such as after = "1d"'
            )


def _existing_customers(sample: Sample) -> Iterator[str]:
    pools = sample.trial.pools
    names = [name for name in _busiest(sample) if pools[name].rewarded >= _ENOUGH]
    names = [name for name in names if sample.rules.pool(name).audience == "all"]
    newcomers = Trial(sample.slices, sample.rules.overridden(audience="new")).pools if names else {}
    for name in names:
        if (share := 1 - newcomers[name].reward / pools[name].reward) > 0.5:
            yield (
                f"{name}: {share:.0%} of the reward comes from people who were already users when they saw the page, "
                'and would have used the product anyway. To learn from newcomers only, set audience = "new"'
            )
