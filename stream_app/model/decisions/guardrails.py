"""Whether the lines that would be served do harm: they are proved worse, shown to be within a tolerance, or neither."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, ratio
from stream_app.model.decisions.contests import Scope
from stream_app.model.decisions.proof import Looks
from stream_app.model.priors import PRIORS
from stream_app.snapshots import Guardrail

_WORST_FIRST: tuple[Literal["harmed", "unsettled", "safe"], ...] = "harmed", "unsettled", "safe"


class Watched(NamedTuple):
    name: str
    scope: Scope | None
    """None until the metric has varied."""
    sign: int
    """1 if higher is better, else -1."""
    tolerance: float


class Check(NamedTuple):
    guardrail: Guardrail
    line: int
    against: int
    missing: float
    """The pages' worth that it would take to settle, which may be infinite."""


def check(watched: Watched, names: list[str], line: int, others: Ints, needed: float, contexts: Ints | None) -> Check:
    """One line against the control's. Against other rivals, its status is that which at least half of them give it."""
    # A metric with a window of its own has its own list of lines.
    places = {name: at for at, name in enumerate(scope.found.lineup.ids)} if (scope := watched.scope) else {}
    if not (scope and all(names[each] in places for each in (line, *others))):
        unknown = Guardrail(watched.name, "unsettled", names[line], names[others[0]], None, None)
        return Check(unknown, line, int(others[0]), np.inf)
    if contexts is not None:
        scope = scope.within(np.isin(scope.found.likelihood.contexts, contexts))
    own, rivals = np.full(len(others), places[names[line]]), np.array([places[names[each]] for each in others])
    looks = scope.looks(own, rivals)
    worse = replace(looks, score=-watched.sign * looks.score)
    # That it is worse by more than the tolerance is a claim like any other, and is refuted by the same test.
    within = replace(looks, score=watched.sign * looks.score + watched.tolerance * abs(looks.behind))
    is_harmed = scope.proofs(worse, own, rivals, needed * PRIORS.other_claims)[0].any(axis=0)
    is_safe = np.logical_and(*scope.proofs(within, own, rivals, PRIORS.proof)).any(axis=0)
    is_safe &= within.score[-1] > PRIORS.confirming_lead * np.sqrt(looks.noise[-1])
    status = np.where(is_harmed, 0, np.where(is_safe, 2, 1))

    at = int(np.lexsort((within.difference[-1], status))[(len(others) - 1) // 2])
    against = ratio(looks.behind[-1], looks.worth[-1])[at]
    means = scope.found.scale * np.array([against + looks.difference[-1, at], against])
    figures = means.tolist() if looks.worth[-1, at] else (None, None)
    guardrail = Guardrail(watched.name, _WORST_FIRST[status[at]], names[line], names[others[at]], *figures)
    missing = _missing(scope, worse, within, watched.sign * _expected_gaps(scope, own[:1], rivals), needed)[at]
    return Check(guardrail, line, int(others[at]), float(missing) if status[at] == 1 else 0.0)


def worst(checks: list[Check]) -> Guardrail:
    return min((each.guardrail for each in checks), key=lambda each: _WORST_FIRST.index(each.status))


def _expected_gaps(scope: Scope, line: Ints, others: Ints) -> Floats:
    gaps: Floats = scope.belief.gaps(line, others)[0][0]
    return gaps


def _missing(scope: Scope, worse: Looks, within: Looks, lead: Floats, needed: float) -> Floats:
    """Whichever way it would settle sooner, if the line is `lead` better on the metric."""
    allowance = within.difference[-1] + worse.difference[-1]
    to_harm = worse.missing_precision(-lead, needed * PRIORS.other_claims)
    to_safety = within.missing_precision(lead + allowance, PRIORS.proof * PRIORS.proof_margin)
    return np.minimum(to_harm, to_safety) / scope.found.likelihood.precision
