"""Says why a sample gives nothing to learn from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stream_app.checking.cautions import cautions
from stream_app.checking.formats import format_problem
from stream_app.checking.sample import Sample, name_of
from stream_app.errors import nearest
from stream_app.events.mapping import outcome_patterns
from stream_app.events.native import OTHER, Event
from stream_app.files.events import Slice
from stream_app.settings.events import several
from stream_app.stages.ids import hash_ids
from stream_app.times import format_duration
from stream_app.wording.diagnoses import nameless_outcomes, no_impressions, no_links, wrong_outcome_names

_PATHS = {"no pool": "pool", "no lines": "lines"}


class Findings(NamedTuple):
    problems: list[str]
    """Nothing would be learned, or some source would be lost."""
    warnings: list[str]


def find(sample: Sample) -> Findings:
    if not sample.dry_run.account["read"]:
        return Findings(["there are no records to try"], [])
    problems = list(impression_problems(sample))
    # Under the wrong format, all else follows from that.
    if not any(_format_problems(sample)):
        problems += _outcome_problems(sample)
    return Findings(problems, cautions(sample))


def impression_problems(sample: Sample) -> Iterator[str]:
    if misread := list(_format_problems(sample)):
        yield from misread
    if sample.dry_run.pools or misread:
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
        yield str(no_impressions(several(sample.rules.events.impression), sample.names_of(OTHER, "outcome")))
    else:
        yield str(no_impressions(["impression"], sample.names_of(OTHER), setting=""))


def _format_problems(sample: Sample) -> Iterator[str]:
    firsts: dict[str, Slice] = {piece.origin: piece for piece in reversed(sample.slices)}
    problems = (format_problem(piece, sample.rules, sample.of_topics) for piece in reversed(firsts.values()))
    return filter(None, problems)


def _reads_vendors(sample: Sample) -> bool:
    return any(piece.format != "native" for piece in sample.slices)


def _outcome_problems(sample: Sample) -> Iterator[str]:
    patterns, others = outcome_patterns(sample.rules), sample.names_of(OTHER)
    if sample.usable["outcome"]:
        pools = sample.dry_run.pools.values()
        if pools and not sample.dry_run.count("outcome", "used"):
            yield f"no outcome reaches an impression: {_why_unmatched(sample)}"
        elif all(each.value == 0 for each in sample.usable["outcome"]) and not any(each.rewarded for each in pools):
            yield "every outcome has the value 0. Leave it out to count 1, and in Protobuf declare it `optional`"
    elif sample.names_of("outcome"):
        yield "every outcome is rejected, or is from a bot"
    elif not sample.names:
        return
    elif not _reads_vendors(sample):
        commonest = f"; the commonest types are {', '.join(repr(name[:60]) for name in list(others)[:5])}"
        yield f"no event has the type 'outcome'{nearest('outcome', others) or commonest * bool(others)}"
    else:
        yield str(wrong_outcome_names("events.outcomes", patterns, others))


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
    if not visitors and not users and _ids(outcomes, "account"):
        return 'outcomes have only an account, which needs unit = "account", and an event with that account and a user'
    if not visitors and not users:
        return "outcomes have only junk ids"
    if seen & users:
        return f"the ids never meet, since {min(seen & users)!r} is a visitor on impressions and a user on outcomes"
    example = f"impressions have visitors like {min(seen)[:60]!r}"
    if users and not links:
        return f"the ids never meet{partial}. {no_links(sum(not each.visitor for each in outcomes), 0)}"
    if users and not their_users:
        return f"the ids never meet: {example}, but links have visitors like {str(links[0].visitor)[:60]!r}{partial}"
    if users:
        return (
            f"the ids never meet: those who saw a page are linked to users like {min(their_users)[:60]!r}, but "
            f"outcomes have users like {min(users)[:60]!r}{partial}"
        )
    return f"the ids never meet: {example}, but outcomes have visitors like {min(visitors)[:60]!r}{partial}"


def _why_not_counted(sample: Sample) -> str:
    pools, outcomes = sample.dry_run.pools, sample.usable["outcome"]
    named = Counter(None if each.pool in (None, "") else name_of(each.pool) for each in outcomes)
    if None not in named and not named.keys() & pools.keys():
        pool = str(named.most_common(1)[0][0])
        return f"outcomes name the pool {pool!r}, which has no impression{nearest(pool, pools)}"
    settings, names = [sample.rules.pool(name) for name in pools], sample.names_of("outcome")
    if all(each.outcomes for each in settings) and all(each.name in (None, "") for each in outcomes):
        return str(nameless_outcomes(len(outcomes), settings[0].outcomes or ()))
    if all(each.outcomes and not set(each.outcomes) & set(names) for each in settings):
        return str(wrong_outcome_names("outcomes", settings[0].outcomes or (), names))
    span = f"from {format_duration(settings[0].after)} to {format_duration(settings[0].window)} after its impression"
    return f"the ids meet, but no outcome falls {span}; look at `window`, `after` and the events' time zones"
