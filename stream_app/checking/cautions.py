"""Says what in a sample might teach the wrong thing."""

from collections import Counter
from collections.abc import Iterator

from stream_app.checking.sample import Sample, name_of
from stream_app.checking.unanswered import Unanswered
from stream_app.errors import nearest
from stream_app.settings.pool import PoolSettings, Watch
from stream_app.wording.diagnoses import mostly_returning
from stream_app.wording.formatting import counted

# Fewer rewarded windows than this say nothing about a share.
_ENOUGH = 10
_NEARLY_ALL, _MUCH = 0.8, 0.3
_POOLS_EXAMINED = 10
_NAMES_COMPARED = 500


def cautions(sample: Sample) -> list[str]:
    of_settings = (_idle_settings, _refunds_left_out, _guardrails_at_odds)
    checks = (*of_settings, _instant_rewards, _existing_customers, _returning, _colleagues, _outcomes_without_ids)
    return [caution for check in checks for caution in check(sample)] if sample.dry_run.pools else []


def _idle_settings(sample: Sample) -> Iterator[str]:
    rules, unanswered = sample.rules, Unanswered(sample.rules)
    for piece in sample.slices:
        unanswered.note(piece)
    # With no outcome at all, that is already the problem.
    if sample.usable["outcome"]:
        yield from unanswered.warnings()
    undeclared = [name for name in sample.dry_run.pools if name not in rules.pools][:_NAMES_COMPARED]
    for name in [name for name in rules.pools if name not in sample.dry_run.pools][:_POOLS_EXAMINED]:
        yield f"the pool {name!r} is declared, but has no impression in the sample{nearest(name, undeclared)}"
    for name in _busiest(sample):
        pool = sample.dry_run.pools[name]
        for variate, values in rules.pool(name).context.items():
            if not any(pool.contexts[variate, value] for value in values):
                yield f"{name}: no impression has a declared value of the context {variate!r}, so all count as other"


def _busiest(sample: Sample) -> list[str]:
    pools = sample.dry_run.pools
    return sorted(pools, key=lambda name: -pools[name].windows)[:_POOLS_EXAMINED]


def _refunds_left_out(sample: Sample) -> Iterator[str]:
    events = sample.rules.events
    refunds = [each for each in sample.names_of("outcome") if events.is_refund(each)]
    orders = {each for each in events.values if not events.is_refund(each)}
    for name in _busiest(sample) if refunds else ():
        pool = sample.rules.pool(name)
        metrics: list[PoolSettings | Watch] = [pool, *pool.watch.values()]
        sums = [set(each.outcomes or events.values) for each in metrics if each.reward == "sum"]
        # One that is net of refunds shows that the others are meant to be gross.
        if (revenues := [each for each in sums if each & orders]) and not any(map(set(refunds).intersection, revenues)):
            yield f"{name}: {refunds[0]!r} is not subtracted. To subtract it, list it in `outcomes` beside the orders"


def _guardrails_at_odds(sample: Sample) -> Iterator[str]:
    events = sample.rules.events
    for name in _busiest(sample):
        pool = sample.rules.pool(name)
        for metric, watch in pool.watch.items():
            if watch.better != "lower":
                continue
            if watch.reward in ("sum", "max") and events.are_refunds(watch.outcomes):
                yield (
                    f'{name}: refunds are negative, so with better = "lower", {metric!r} prefers more of them. '
                    'Set better = "higher", or reward = "any"'
                )
            elif not (pool.outcomes or events.outcomes):
                unwanted = {each for each in watch.outcomes or () if not events.is_refund(each)}
                names = (name_of(each.name) for each in sample.usable["outcome"] if not each.only_watched)
                if rewarded := next(filter(unwanted.__contains__, names), None):
                    yield (
                        f"{name}: {rewarded!r} adds to the goal, which counts every outcome, though {metric!r} "
                        "wants fewer of them. List the goal's own `outcomes`"
                    )


def _instant_rewards(sample: Sample) -> Iterator[str]:
    for name in _busiest(sample):
        pool = sample.dry_run.pools[name]
        if pool.at_once >= max(_ENOUGH, _NEARLY_ALL * pool.answered):
            yield (
                f"{name}: {pool.at_once / pool.answered:.0%} of those who earn a reward "
                f"({pool.at_once / pool.windows:.0%} of visitors) earn it within a minute of the page. "
                "That measures the visit, not lasting use: leave out "
                'events such as page views, or set `after`, such as after = "1d"'
            )


def _existing_customers(sample: Sample) -> Iterator[str]:
    pools = sample.dry_run.pools
    names = [name for name in _busiest(sample) if pools[name].rewarded >= _ENOUGH]
    names = [name for name in names if sample.rules.pool(name).audience == "all"]
    newcomers = sample.pools_with(audience="new") if names else {}
    for name in names:
        if (share := 1 - newcomers[name].reward / pools[name].reward) > 0.5:
            yield (
                f"{name}: {share:.0%} of the reward comes from people who were already users when they saw the page, "
                'and would have used the product anyway. To learn from newcomers only, set audience = "new"'
            )


def _returning(sample: Sample) -> Iterator[str]:
    trials, repeats = sample.dry_run.count("impression", "used"), sample.dry_run.repeats()
    returning = repeats.get("returning", 0)
    # Reloads say nothing either way, so they are left out of the share.
    if returning >= max(_ENOUGH, _NEARLY_ALL * (trials + returning)):
        yield str(mostly_returning(returning, trials + sum(repeats.values())))


def _colleagues(sample: Sample) -> Iterator[str]:
    """Their use is lost if they saw no page, and is credited to a page of their own if they saw one later."""
    names = [name for name in _busiest(sample) if sample.rules.pool(name).unit == "person"]
    if not names or all(event.account is None for events in sample.usable.values() for event in events):
        return
    people, accounts = (sample.pools_with(unit=unit, reward="count", cap=None) for unit in ("person", "account"))
    for name in names:
        alone, together = people[name], accounts[name]
        unseen = 1 - alone.reward / together.reward if together.reward >= _ENOUGH else 0
        later = 1 - together.answered / alone.answered if alone.answered >= _ENOUGH else 0
        if max(unseen, later) >= _MUCH:
            share = (
                f"{unseen:.0%} of the use comes from" if unseen >= later else f"{later:.0%} of the active visitors are"
            )
            yield (
                f"{name}: {share} colleagues of someone who saw the page before them. "
                'To credit a page with all that its account does, set unit = "account"'
            )


def _outcomes_without_ids(sample: Sample) -> Iterator[str]:
    bare = [event for event in sample.usable["outcome"] if event.id in (None, "")]
    kinds = Counter((name_of(each.pool or ""), name_of(each.name or "")) for each in bare)
    has_refunds = any(map(sample.rules.events.is_refund, sample.rules.events.values))
    # Whether any was kept is a sum too, once there are refunds.
    adding = ("sum", "count", "any") if has_refunds else ("sum", "count")
    for name in _busiest(sample):
        pool = sample.rules.pool(name)
        metrics = [(pool.reward, pool.outcomes), *((each.reward, each.outcomes) for each in pool.watch.values())]
        listed = [outcomes for reward, outcomes in metrics if reward in adding]
        count = sum(
            count
            for (for_pool, outcome), count in kinds.items()
            if for_pool in ("", name) and any(each is None or outcome in each for each in listed)
        )
        if count:
            yield (
                f"{name}: {counted(count, 'outcome')} without an id would count twice if delivered twice, as retries "
                "and overlapping exports do. Give each outcome an id"
            )
            return
