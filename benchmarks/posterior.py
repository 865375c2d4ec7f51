"""Goodness of fit to correlated posteriors: power, level, and which parameters are off.

Rates are at level 0.05. "Test" is the default test, and "search" the default search.
"""

import warnings
from functools import cache

import numpy as np
from common import main, margin, rate, repeat, row, seconds
from scipy import signal, special, stats

from sklearn_kertest import KernelSearchCV, KSDGoodnessOfFit
from sklearn_kertest.distributions import BrownianBridge, BrownianMotion


def _t_pull(z):
    return z * (5 + z.shape[1]) / (5 + np.vecdot(z, z)[:, None])


# How to draw uncorrelated rows, minus their gradient, and their standard deviation.
LAWS = {
    "normal": (lambda r, size: r.normal(size=size), lambda z: z, 1.0),
    "multivariate t5": (
        lambda r, size: r.normal(size=size) / np.sqrt(r.gamma(2.5, 0.4, (size[0], 1))),
        _t_pull,
        (5 / 3) ** 0.5,
    ),
    "t5": (
        lambda r, size: r.standard_t(5, size),
        lambda z: 6 * z / (5 + z * z),
        (5 / 3) ** 0.5,
    ),
    "logistic": (
        lambda r, size: r.logistic(size=size),
        lambda z: np.tanh(z / 2),
        np.pi / 3**0.5,
    ),
    "log-gamma": (
        lambda r, size: np.log(r.gamma(2, size=size)) - special.digamma(2),
        lambda z: np.exp(z + special.digamma(2)) - 2,
        special.polygamma(1, 2) ** 0.5,
    ),
    "two modes": (
        lambda r, size: r.normal(size=size) + r.choice([-2, 2], size),
        lambda z: z - 2 * np.tanh(2 * z),
        5**0.5,
    ),
}


@cache
class Posterior:
    """A linear mixture of the columns of a law, with a mean of zero."""

    def __init__(self, law, structure, d):
        self._draw, self._pull, deviation = LAWS[law]
        rng, lags = np.random.default_rng(0), abs(np.arange(d)[:, None] - np.arange(d))
        matrix = {"independent": lags == 0, "AR": 0.9**lags}.get(structure)
        values, axes = np.linalg.eigh(0.9 ** (lags > 0) if matrix is None else matrix)
        if structure == "rotated":
            axes = stats.ortho_group.rvs(d, random_state=rng)
        self.root = axes * values**0.5 @ axes.T
        if structure in ("rotated", "flipped"):
            self.root *= rng.choice([-1, 1], d) * 10 ** rng.uniform(-2, 2, d)
        self._inverse = np.linalg.inv(self.root)
        self.deviations = deviation * np.linalg.norm(self.root, axis=0)

    def sample(self, rng, n, shift=0.0, stretch=1.0):
        X = self._draw(rng, (n, len(self.root))) @ self.root
        return X * stretch + shift * self.deviations

    def gradient(self, X):
        return -self._pull(X @ self._inverse) @ self._inverse.T


PLACES = np.arange(50)
THREE = np.isin(PLACES, [3, 20, 40])
# Shifts in standard deviations, and stretches.
ERRORS = {
    "SDs doubled": (0, 2),
    "SDs 15% too wide": (0, 1.15),
    "SDs 15% too narrow": (0, 0.85),
    "means off by 0.3": (0.3, 1),
    "means off by ±0.3": (0.3 * (-1) ** PLACES, 1),
    "3 means off by 0.3": (0.3 * THREE, 1),
    "3 SDs 15% too wide": (0, 1 + 0.15 * THREE),
    "3 SDs 15% too narrow": (0, 1 - 0.15 * THREE),
}


def _test(rng, target, n_resamples=99, serial=False, **params):
    options = {"method": "wild", "n_resamples": n_resamples, "serial": serial}
    return KSDGoodnessOfFit(target, random_state=rng, **options, **params)


def _pvalues(rng, draw, target, params):
    X, test = draw(rng), _test(rng, target, **params)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return [e.fit(X).pvalue_ for e in (test, KernelSearchCV(test))]


def _rates(count, draw, target, **params):
    return rate(repeat(_pvalues, count, draw, target, params))


def power():
    """Power with 50 normal parameters at correlation 0.9 and 500 rows, 200 times."""
    row("", "test", "search")
    for structure, names in {
        "equal": list(ERRORS),
        "AR": ["SDs 15% too wide", "means off by 0.3"],
        "flipped": ["SDs 15% too wide", "means off by 0.3"],
        "rotated": ["SDs 15% too wide", "means off by 0.3"],
    }.items():
        target = Posterior("normal", structure, 50)
        for name in names:

            def draw(rng, target=target, errors=ERRORS[name]):
                return target.sample(rng, 500, *errors)

            row(f"{structure}, {name}", *_rates(200, draw, target.gradient))


def level():
    """The level at twice as many rows as columns, and at more, 1,000 times."""
    row(f"0.05 ± {margin(0.05, 1000):.3f}", "test", "search")
    laws = "normal", "multivariate t5", "t5", "logistic"
    cases = [(law, kind, 100, 50) for law in laws for kind in ("independent", "AR")]
    cases += [(law, "equal", 20, 10) for law in laws[1:3]]
    cases += [(law, "AR", 100, 10) for law in ("t5", "log-gamma", "two modes")]
    for law, structure, n, d in cases:
        target = Posterior(law, structure, d)

        def draw(rng, target=target, n=n):
            return target.sample(rng, n)

        row(f"{law}, {structure}, {n} x {d}", *_rates(1000, draw, target.gradient))


def other_levels():
    """The level with bounds, chains, curves and a family, 1,000 times."""
    target, grid = Posterior("normal", "AR", 5), np.linspace(0, 1, 30)
    motion, bridge = BrownianMotion(grid), BrownianBridge(grid)

    def chain(rng):
        return signal.lfilter([0.6], [1, -0.8], target.sample(rng, 450), axis=0)[50:]

    def lognormal(X):
        return (target.gradient(np.log(X)) - 1) / X

    row(f"0.05 ± {margin(0.05, 1000):.3f}", "test", "search")
    for name, (draw, law, params) in {
        "exponential, 100 x 10, bounds inferred": (
            lambda r: r.exponential(size=(100, 10)),
            lambda X: -np.ones_like(X),
            {},
        ),
        "lognormal, AR, 100 x 5, bounds given": (
            lambda r: np.exp(target.sample(r, 100)),
            lognormal,
            {"bounds": (0, None)},
        ),
        "chain, AR, 400 x 5": (chain, target.gradient, {"serial": "auto"}),
        "Brownian motion, 50 x 30": (lambda r: motion.sample(50, r), motion, {}),
        "Brownian bridge, 50 x 30": (lambda r: bridge.sample(50, r), bridge, {}),
        "normal family, AR, 40 x 5": (
            lambda r: target.sample(r, 40),
            stats.multivariate_normal,
            {"n_resamples": 19},
        ),
    }.items():
        row(name, *_rates(1000, draw, law, **params))


def _named(rng, target):
    """One column each is too high, too low, too wide and too narrow."""
    d, words = len(target.root), ["higher", "lower", "wider", "narrower"]
    off, shift, stretch = np.arange(4) * (d // 4), np.zeros(d), np.ones(d)
    shift[off[:2]], stretch[off[2:]] = (0.3, -0.3), (1.25, 0.8)
    search = KernelSearchCV(_test(rng, target.gradient, 19))
    found = search.fit(target.sample(rng, 500, shift, stretch)).feature_results_
    named = found["pvalue_adjusted"] <= 0.05
    return *(named[off] & (found["change"][off] == words)), np.delete(named, off).any()


def parameters():
    """Shifts of ±0.3 and stretches of 1.25 and 0.8: named rightly, and any other."""
    row("500 rows, 1,000 times", "higher", "lower", "wider", "narrower", "other")
    for case in [
        ("normal", "equal", 50),
        ("logistic", "AR", 20),
        ("multivariate t5", "AR", 20),
    ]:
        found = repeat(_named, 1000, Posterior(*case))
        row("{}, {}, {} columns".format(*case), *found.mean(axis=0))


def cost():
    """Seconds for a search without and with subsets."""
    rng, target = np.random.default_rng(0), Posterior("normal", "equal", 50)
    test = KSDGoodnessOfFit(target.gradient, random_state=0)
    row("500 x 50", "without", "with", "ratio")
    for name, stretch in ("no error", 1), ("SDs doubled", 2):
        X = target.sample(rng, 500, 0, stretch)
        searches = (KernelSearchCV(test, subsets=s) for s in (False, True))
        without, both = seconds(*(lambda s=s, X=X: s.fit(X) for s in searches))
        row(name, without, both, both / without)


if __name__ == "__main__":
    main(power, level, other_levels, parameters, cost)
