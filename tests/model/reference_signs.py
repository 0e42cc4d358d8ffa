"""The ladder of early signs once more, from the windows themselves, with a full Kalman step for each hypothesis."""

from itertools import product

import numpy as np

from stream_app.model.priors import PRIORS
from tests.model.reference import centred, log_evidence, normalised


class Windows:
    """`columns` are the sign-up, the active steps of each span, and the reward. `span` is the one that each is in."""

    def __init__(self, pages, columns, span):
        self.raw, self.span, self.fade = columns, span, pages.fade
        self.x, self.columns, sets, projection = centred(pages, pages.x, columns)
        self.freedom = pages.fade * (1 - np.einsum("ij,ji->i", sets, projection))

    def in_units(self, rows, y):
        """The centred column, where 1 is its mean or half its standard deviation. None if it has not varied."""
        values, fade, freedom = self.columns[rows] @ y, self.fade[rows], self.freedom[rows].sum()
        if freedom < 0.5 or fade @ values**2 < 1e-9:
            return None
        return values / min(np.average(self.raw[rows] @ y, weights=fade), np.sqrt(fade @ values**2 / freedom) / 2)

    def rung(self, samples):
        """The precision and shift of z = t - b t', and the slope b. Each sample is rows, y, y' and its straying."""
        used = []
        for rows, y, before, stray in samples:
            if (own := self.in_units(rows, y)) is not None:
                earlier = self.in_units(rows, before)
                used.append((rows, own, 0 * own if earlier is None else earlier, stray))
        if not used:
            return None

        def moment(rows, one, other):
            return self.fade[rows] @ (one * other) / self.freedom[rows].sum()

        both, earlier = sum(
            self.freedom[rows].sum() / moment(rows, y, y) * np.array([moment(rows, y, was), moment(rows, was, was)])
            for rows, y, was, _ in used
        )
        slope, precision, shift = both / earlier if earlier else 0, 0, 0
        for rows, y, was, stray in used:
            if was.any() or not slope:
                x, residual = self.x[rows], y - slope * was
                xx = x.T @ (self.fade[rows, None] * x)
                noise = max(moment(rows, residual, residual), PRIORS.least_noise * moment(rows, y, y))
                noise += stray**2 * xx.diagonal().mean()
                precision, shift = precision + xx / noise, shift + x.T @ (self.fade[rows] * residual) / noise
        return precision, shift, slope


def rungs_of(windows):
    unit, spans, span = np.eye(windows.raw.shape[1]), windows.raw.shape[1] - 2, windows.span

    def closeness(y):
        sign, reward = windows.columns @ y, windows.columns[:, -1]
        return (windows.fade @ (sign * reward)) ** 2 / max(windows.fade @ sign**2, 1e-300)

    adds_up = windows.columns[:, -1].any() and closeness(unit[:-1].sum(axis=0)) >= closeness(unit[-2])
    adds_up = adds_up or (windows.columns[:, -1].any() and not windows.columns[:, -2].any())
    rungs, before = [], 0 * unit[0]
    for at in range(spans):
        y = unit[: at + 2].sum(axis=0) if adds_up or not at else unit[at + 1]
        rungs.append(windows.rung([(span == at, y, before, 0), (span > at, y, before, 0)]))
        before = y if rungs[-1] else before
    so_far = [(span == at, unit[-1], unit[1:-1].sum(axis=0), PRIORS.reward_so_far * spans**0.5) for at in range(spans)]
    return [*rungs, windows.rung([*so_far, (span == spans, unit[-1], before, 0)])]


def stepped(mean, covariance, rung, turned, variance):
    """The mean and covariance of t = t' + turned + N(0, variance) after the rung's evidence, and its log likelihood."""
    (precision, shift, slope), one = rung, np.eye(len(mean))
    prior_mean = np.append(mean, mean + turned)
    prior = np.block([[covariance, covariance], [covariance, covariance + variance * one]])
    z = np.hstack([-slope * one, one])
    xx, xr = z.T @ precision @ z, z.T @ shift
    after = np.linalg.inv(np.linalg.inv(prior) + xx)
    log = log_evidence(xx, xr - xx @ prior_mean, prior) + prior_mean @ (xr - xx @ prior_mean / 2)
    return (prior_mean + after @ (xr - xx @ prior_mean))[len(mean) :], after[len(mean) :, len(mean) :], log


def ladder(pages, columns, span):
    """The mean and covariance of the lines' effects on the reward, and the chance that the first sign is idle."""
    rungs, one = rungs_of(Windows(pages, columns, span)), np.eye(pages.x.shape[1])
    top, (precision, shift, _), prior = len(rungs) - 1, rungs[0], PRIORS.first_sign.beside(*PRIORS.idle_sign)
    chance = normalised(np.log(prior.chances) + [log_evidence(precision, shift, v * one) for v in prior.variances])
    covariance = sum(each * np.linalg.inv(precision + one / v) for each, v in zip(chance, prior.variances, strict=True))
    mean = first = covariance @ shift
    idle, size = chance[0], np.exp(np.average(np.log(prior.sizes[1:]), weights=chance[1:]))

    below, turn = 0, 0
    for at in [at for at in range(1, top) if rungs[at]] + [top]:
        rung, share = rungs[at] or (0 * one, 0 * first, 0), (at - below) / top
        unseen = np.clip(idle + PRIORS.unseen_chance * (at == top) * (1 - idle), 1e-9, PRIORS.most_unseen_chance)
        seen, other = PRIORS.later_effects, PRIORS.unseen_effects
        sizes = [
            *zip(
                seen.variances * max(size, PRIORS.least_first_size) ** 2 * share,
                (1 - unseen) * seen.shares,
                strict=True,
            ),
            *zip(other.variances * (1 if at == top else share), unseen * other.shares, strict=True),
        ]
        variances, turns, means, logs = [], [], [], []
        for (variance, its_chance), (own, odds) in product(sizes, PRIORS.turns):
            variances.append(variance)
            turns.append(own + PRIORS.momentum * turn)
            its_mean, _, log = stepped(mean, covariance, rung, turns[-1] * first, variance)
            means.append(its_mean)
            logs.append(log + np.log(its_chance) + odds + np.log(share) * (own != 0))
        chance = normalised(np.array(logs))
        usual = stepped(mean, covariance, rung, 0 * first, chance @ variances)[1]
        mean, turn, below = chance @ means, chance @ turns, at
        covariance = usual + np.cov(np.array(means).T, aweights=chance, bias=True)
    return mean, covariance, idle
