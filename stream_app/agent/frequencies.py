"""The population's frequencies. Given k, they are Dirichlet with parameters n(x, y) + 2^k s / M_Y."""

import numpy as np

from stream_app.agent.counts import Floats
from stream_app.agent.prior import Mixture

Seed = int | np.random.Generator | None

_NEGLIGIBLE = 1e-12
_TOLERANCE = 1e-9


def draw_frequencies(counts: Floats, share: float | Floats, mixture: Mixture, number: int, seed: Seed) -> Floats:
    rng = np.random.default_rng(seed)
    concentrations = rng.choice(mixture.concentrations, size=(number, *[1] * counts.ndim), p=mixture.posterior)
    parameters = counts + concentrations * share / counts.shape[-1]
    # Gamma(a) is Gamma(a + 1) U^(1/a). Its logarithm survives a tiny a, where the draw itself would be 0.
    logs = np.log(rng.standard_gamma(parameters + 1)) - rng.standard_exponential(parameters.shape) / parameters
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def frequency_quantile(counts: Floats, share: float | Floats, mixture: Mixture, tail: float) -> Floats:
    """One outcome's frequency is a mixture of Beta distributions. Its quantile is found by bisection."""
    from scipy.special import betainc

    outcomes = counts.shape[-1]
    if outcomes == 1:
        return np.ones_like(counts)
    # In a large answer most outcomes are alike, so each distinct one is solved once.
    triples = np.stack(np.broadcast_arrays(counts, counts.sum(axis=-1, keepdims=True) - counts, share / outcomes))
    (hits, misses, part), inverse = np.unique(triples.reshape(3, -1), axis=1, return_inverse=True)
    likely = mixture.posterior > _NEGLIGIBLE
    imagined = mixture.concentrations[likely, None] * part
    a, b = hits + imagined, misses + imagined * (outcomes - 1)
    quantile, step = np.zeros(len(hits)), 0.5
    while step > _TOLERANCE:
        quantile += step * (mixture.posterior[likely] @ betainc(a, b, quantile + step) < tail)
        step /= 2
    return quantile[inverse].reshape(counts.shape)
