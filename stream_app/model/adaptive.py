"""The adaptive model: from a pool's evidence to each line's weight, how sure it is, and what a sampler needs.

    reward = the base rate of the page's day and context + the sum of its lines' weights + noise

It is a Bayesian linear regression, in these steps. tests/model/reference.py has them again, dense and slow.

1. `likelihood`: take out the base rates, which leaves a normal likelihood of the weights for each epoch.
2. `drift`: weigh each epoch by how far it still speaks for the present.
3. `shrinkage`: learn how large effects are, and combine that prior with the likelihood.
4. `contexts`: let the weights differ by context, as far as the evidence supports it.
5. Here: contrasts within each slot, their intervals, and the sampler's scores.
"""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Flags, Floats, Ints
from stream_app.model.contexts import Segments, segments_of
from stream_app.model.drift import drift_of
from stream_app.model.evidence import Evidence
from stream_app.model.latent import latent_weights, rank_for
from stream_app.model.likelihood import Likelihood, likelihood_of
from stream_app.model.priors import PRIORS, Z_90
from stream_app.model.shrinkage import Posterior, learn_prior, shrink

_DRAWS = 2_000


class Scores(NamedTuple):
    """A sampler ranks lines by `score + spread * noise`."""

    score: Floats
    spread: Floats


class Estimate(NamedTuple):
    """Weights are in reward units, against the mean of the slot's live lines."""

    rank: int
    weight: Floats
    interval: Floats | None
    p_best: Floats
    scores: Scores
    segments: Segments | None = None
    segment_scores: Scores | None = None


def estimate(evidence: Evidence, fade: Floats, slot: Ints, live: Flags, context_sizes: list[int]) -> Estimate:
    """`slot` numbers each line's slot, and `context_sizes` count each variate's values."""
    dim = evidence.dim
    same_slot = slot[:, None] == np.arange(slot.max(initial=0) + 1)
    rivals = same_slot & live[:, None]
    likelihood = likelihood_of(evidence, fade) if dim and len(evidence.day) else None
    if likelihood is None:
        even = live / rivals.sum(axis=0).clip(1)[slot]
        return Estimate(0, np.zeros(dim), None, even, Scores(np.zeros(dim), np.ones(dim)))

    memory, drift_variance = drift_of(likelihood)
    rank = rank_for(float(memory @ likelihood.pages) + 1e-6, dim)
    latent, posterior = _fit(likelihood, memory, rank)
    covariance = posterior.covariance + np.diag(drift_variance)
    known = memory @ likelihood.diagonal.sum(axis=1)

    members = np.where(rivals.any(axis=0), rivals, same_slot)
    average = members / members.sum(axis=0).clip(1)
    weight, mean = (each - (each @ average)[slot] for each in (latent, posterior.mean))
    margin = Z_90 * np.sqrt(_contrast_variance(covariance, average, slot))
    interval = np.column_stack([np.minimum(mean - margin, weight), np.maximum(mean + margin, weight)])
    boldness = _boldness(known, average, slot)
    spread = boldness * _spread(posterior.covariance, known + posterior.ridge, same_slot, slot)

    scale, scores = likelihood.scale, None
    if segments := segments_of(likelihood, memory, posterior, context_sizes):
        at = segments.lines
        own_spread = boldness[at] * _spread(segments.covariance, segments.precision, same_slot[at], slot[at])
        scores = Scores(scale * (segments.mean + (mean - posterior.mean)[at]), scale * own_spread)
    p_best = _p_best(posterior.mean, covariance, rivals)
    return Estimate(
        rank, scale * weight, scale * interval, p_best, Scores(scale * mean, scale * spread), segments, scores
    )


def _fit(likelihood: Likelihood, memory: Floats, rank: int) -> tuple[Floats, Posterior]:
    """The latent weights and the posterior.

    Whether a visitor converts is far less noisy than by how much, so each gets its own shrinkage, and the two add up.
    """
    memories = np.array([memory, 1 / likelihood.fade])
    xx, unfaded = (likelihood.pooled(each)[0] for each in memories)
    spectrum, axes = np.linalg.eigh(unfaded)
    xr = memories @ likelihood.xr.sum(axis=1)
    parts = [(xr, 1.0, 1.0)]
    if conversion := likelihood.conversion:
        converting = memories @ conversion.xr
        parts = [(converting, conversion.noise, 1.0), (xr - converting, 1 - conversion.noise, PRIORS.amount_size)]
    fits = []
    for shifts, noise, size in parts:
        gain, (shift, unfaded_shift) = size**2 / noise, shifts * (size / noise)
        prior = learn_prior(spectrum * gain, axes, unfaded_shift)
        mean, covariance, ridge = shrink(xx * gain, shift, prior)
        # With each line in units of its own prior, the ridge is the same for all.
        unit = ridge**-0.5
        latent = unit * latent_weights(xx * (gain * unit) * unit[:, None], shift * unit, rank, ridge=1.0)
        fits.append((size * latent, size * mean, size**2 * covariance, size**2 / ridge))
    latent, mean, covariance, variance = (reduce(np.add, each) for each in zip(*fits, strict=True))
    return latent, Posterior(mean, covariance, 1 / variance)


def _boldness(known: Floats, average: Floats, slot: Ints) -> Floats:
    """How much of its doubt a line's draws use: more if it is newer than its rivals, so that it gets tried."""
    learned = known / (known + PRIORS.usual_precision)
    boldness: Floats = PRIORS.exploration * (1 + ((learned @ average)[slot] - learned).clip(0))
    return boldness


def _contrast_variance(covariance: Floats, average: Floats, slot: Ints) -> Floats:
    """Of each line less an average of its slot. `average` has a row per line and a column per slot."""
    with_average = covariance @ average
    between = with_average[..., np.arange(len(slot)), slot]
    variance: Floats = covariance.diagonal(0, -2, -1) - 2 * between + (average * with_average).sum(axis=-2)[..., slot]
    return variance.clip(0)


def _spread(covariance: Floats, precision: Floats, same_slot: Flags, slot: Ints) -> Floats:
    """Independent noise per line that gives the differences within a slot about the variance that they have."""
    average = precision[..., None] * same_slot
    average /= average.sum(axis=-2, keepdims=True).clip(1e-300)
    others = 1 - average.sum(axis=-1)
    variance = np.where(others > 1e-9, _contrast_variance(covariance, average, slot) / others.clip(1e-9), 1 / precision)
    return np.sqrt(variance)


def _p_best(mean: Floats, covariance: Floats, rivals: Flags) -> Floats:
    chance = np.zeros(len(mean))
    for lines in map(np.flatnonzero, rivals.T):
        if len(lines):
            noise = _noise(1 << len(lines).bit_length())[:, : len(lines)]
            draws = noise @ np.linalg.cholesky(covariance[lines[:, None], lines]).T
            draws += mean[lines]
            chance[lines] = np.bincount(draws.argmax(axis=1), minlength=len(lines)) / _DRAWS
    return chance


@cache
def _noise(lines: int) -> Floats:
    """The same on every call, so that a snapshot follows from the evidence alone."""
    half = np.random.RandomState(0).standard_normal((_DRAWS // 2, lines))
    return np.vstack([half, -half])
