"""A pool's lines as its weights rate them.

The agent's own counts would favour a line that ran in a good fortnight, or that the sampler gave to a better context.
"""

from collections.abc import Collection, Mapping

from stream_app.snapshots import Weights


def chances_of_reward(weights: Weights, given: Mapping[str, Collection[str]], rewarded: float) -> dict[str, float]:
    """For each live line that has been tried, the chance that a visitor who sees it earns a reward.

    `rewarded` is the share of all windows that did. Where rewards are amounts, a visitor who earns twice the usual
    amount counts twice, so the lines always rank as their weights do.
    """
    is_rate = weights.measure is not None and weights.measure.unit == "rate"
    scale = 1.0 if is_rate else rewarded / (abs(weights.mean_reward) or weights.sd_reward or 1.0)
    means = _means_in_context(weights, given) or [
        weights.mean_reward + line.weight if line.mean is None else line.mean for line in weights.lines
    ]
    return {
        line.id: scale * mean
        for line, mean in zip(weights.lines, means, strict=True)
        if line.tried and not line.retired
    }


def _means_in_context(weights: Weights, given: Mapping[str, Collection[str]]) -> list[float] | None:
    """Over the groups of contexts that fit what is given. None if the weights do not tell those from the others."""
    split = weights.by_context
    if split is None or given.keys().isdisjoint(split.variates):
        return None
    groups = [
        group
        for group in split.groups
        if all(value in given.get(variate, [value]) for variate, value in group.context.items())
    ]
    if not (windows := sum(group.windows for group in groups)):
        return None
    base = sum(group.windows * group.mean_reward for group in groups) / windows
    means = [base + line.weight for line in weights.lines]
    for place, line in enumerate(split.lines):
        means[line] = sum(group.windows * group.mean[place] for group in groups) / windows
    return means
