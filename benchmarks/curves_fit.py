"""Goodness of fit for curves: the tables of Wynne, Kasprzak and Duncan, and level.

Rates are at level 0.05, from 199 resamples.
"""

from functools import partial

import numpy as np
from common import main, margin, rate, repeat, row

from sklearn_kertest import KSDGoodnessOfFit, MMDTwoSample
from sklearn_kertest.datasets import (
    make_brownian,
    make_ornstein_uhlenbeck,
    make_sine_diffusion,
)
from sklearn_kertest.distributions import (
    BrownianBridge,
    BrownianMotion,
    ConditionedDiffusion,
    GaussianMeasure,
    GibbsMeasure,
)
from sklearn_kertest.functional import InverseCovariance, curve_kernels
from sklearn_kertest.kernels import IMQ, Gaussian

NAMES = "SE-T1", "SE-T2", "IMQ-T1", "IMQ-T2"


def stein_kernels(measure, kinds=(Gaussian, IMQ)):
    maps = None, InverseCovariance(measure)
    return [kind(transform=transform) for kind in kinds for transform in maps]


def pvalues(rng, draw, measure, kernels, serial="auto"):
    X = draw(random_state=rng)
    options = {
        "method": "wild",
        "n_resamples": 199,
        "serial": serial,
        "random_state": rng,
    }
    return [KSDGoodnessOfFit(measure, k, **options).fit(X).pvalue_ for k in kernels]


def brownian():
    """Rejection of Brownian motion on 100 points."""
    samples = {
        "Brownian motion, n = 50": (make_brownian, ".06 .05 .05 .05"),
        "cut to 5 terms, n = 50": (partial(make_brownian, n_terms=5), ".06 1 .05 .95"),
        "Ornstein-Uhlenbeck, n = 25": (make_ornstein_uhlenbeck, "1 1 1 1"),
        "2B(t), n = 25": (partial(make_brownian, 25, scale=2), ".86 .79 .33 .21"),
        "B(t) + 1.5t(t - 1), n = 25": (
            partial(make_brownian, 25, shift=1.5),
            ".52 .99 .61 .87",
        ),
    }
    measure = BrownianMotion(np.linspace(0, 1, 100))
    row("", *NAMES)
    for name, (draw, published) in samples.items():
        found = repeat(pvalues, 1000, draw, measure, stein_kernels(measure))
        row(name, *rate(found))
        row("  published", *published.split())
    print(f"Two standard errors are at most {margin(0.5, len(found)):.3f}.")


DELTAS = 0, 0.5, 1, 1.5, 2


def trend_pvalues(rng, measure):
    paths, kernels = make_sine_diffusion(random_state=rng), stein_kernels(measure)[1::2]
    trends = [paths + delta * measure.grid / 30 for delta in DELTAS]
    return [pvalues(rng, lambda X=X, **_: X, measure, kernels) for X in trends]


def diffusion():
    """Rejection of the sine diffusion plus δt/30, with the same 50 paths for each δ."""
    found = repeat(trend_pvalues, 200, ConditionedDiffusion())
    row("δ", *DELTAS)
    published = ".06 .12 .42 .68 .98", ".04 .10 .38 .70 .98"
    for name, rates, figures in zip(NAMES[1::2], rate(found).T, published, strict=True):
        row(name, *rates)
        row("  published", *figures.split())
    print(f"Two standard errors at 0.05 are {margin(0.05, len(found)):.3f}.")


def make_grid(size, even, zero):
    """Times up to 1; uneven ones have random gaps that widen along the way."""
    count = size - zero
    gaps = np.random.default_rng(0).uniform(0.2, 1, count) * np.linspace(1, 5, count)
    times = np.cumsum(np.ones(count) if even else gaps)
    return np.r_[[0] * zero, times / times[-1]]


def subset(pool, random_state):
    return random_state.choice(pool, 25, replace=False)


def level_pvalues(count, draw, measure):
    return repeat(pvalues, count, draw, measure, stein_kernels(measure, [IMQ]), False)


def level():
    """Level of IMQ-T1 and IMQ-T2 with 25 curves, and serial=False.

    Paths of the diffusion are slow to draw, so its samples are subsets of 600 paths.
    That leaves the rates unbiased, and their errors a little above those printed.
    """
    settings = [(50, even, zero, 600) for even in (1, 0) for zero in (1, 0)]
    settings += [(200, 1, 0, 400), (200, 0, 1, 400), (1000, 0, 0, 150)]
    settings += [(1000, 1, 1, 150)]
    names = (f"{m} T{t}" for m in ("motion", "bridge", "sine") for t in (1, 2))
    row("grid", *names, "2 s.e.", width=32)
    for size, even, zero, count in settings:
        grid = make_grid(size, even, zero)
        sine = ConditionedDiffusion(30 * grid)
        pool = sine.sample(600, random_state=np.random.default_rng([size, even, zero]))
        cases = [(BrownianMotion(grid), None), (BrownianBridge(grid), None)]
        rates = []
        for measure, draw in [*cases, (sine, partial(subset, pool))]:
            draw = draw or partial(measure.sample, 25)
            found = level_pvalues(count, draw, measure)
            rates += list(rate(found))
        label = f"{size}, {'even' if even else 'uneven'}, {'with' if zero else 'no'} 0"
        row(label, *rates, margin(0.05, len(found)), width=32)

    # The measure on a coarse grid only approximates the law of the process there.
    kept = np.linspace(0, size - 1, 50).round().astype(int)
    coarse, draw = ConditionedDiffusion(sine.grid[kept]), partial(subset, pool[:, kept])
    found = level_pvalues(600, draw, coarse)
    cells = *[""] * 4, *rate(found), margin(0.05, len(found))
    row("50 of the last 1000 points", *cells, width=32)


def smooth_statistics(grid):
    """The statistics of the same 60 smooth curves, on any grid."""
    frequencies = (np.arange(8)[:, None] + 0.5) * np.pi
    y = np.repeat([0, 1], 30)
    X = np.random.default_rng(0).standard_normal((60, 8)) * (1 + y[:, None])
    X = X @ (np.sqrt(2) * np.sin(frequencies * grid) / frequencies) + np.outer(y, grid)
    measure = BrownianMotion(grid)
    tests = [MMDTwoSample(kernel) for kernel in curve_kernels(grid)]
    tests += [
        KSDGoodnessOfFit(measure, k, serial=False) for k in stein_kernels(measure)
    ]
    found = [t.set_params(method="pearson3").fit(X, y).statistic_ for t in tests]
    # COV, being a Polynomial, divides its inner product by the number of columns.
    found[4] *= len(grid) ** 2
    return np.array(found)


def refinement():
    """Relative change of the statistics against a grid of 1,601 points."""
    limit = smooth_statistics(np.linspace(0, 1, 1601))
    row("points", "ID", "CEXP", "SQR", "FPCA", "COV × p²", *NAMES, width=12)
    for name, exponent in ("even", 1), ("uneven", 1.5):
        for size in 51, 101, 201, 401:
            found = smooth_statistics(np.linspace(0, 1, size) ** exponent)
            errors = (f"{error:.1e}" for error in abs(found / limit - 1))
            row(f"{size} {name}", *errors, width=12)


def gibbs():
    """A logistic density on R^5 as a Gibbs measure with C = cI: KSD² / c²."""
    grid = np.array([0, 0.1, 0.4, 0.5, 1])
    roots = BrownianMotion(grid).root_weights
    Z = np.random.default_rng(0).normal(0.5, 1, (100, 5))
    row("", "gradients", "Gibbs", "rel. diff.")
    for kernel in Gaussian(), IMQ():
        plain = KSDGoodnessOfFit(lambda Z: -np.tanh(Z / 2), kernel).fit(Z).statistic_
        for c in 1, 3:
            measure = GibbsMeasure(
                GaussianMeasure(np.diag(c / roots**2), grid),
                lambda X, c=c: np.tanh(X * roots / 2) / roots - X / c,
            )
            found = KSDGoodnessOfFit(measure, kernel).fit(Z / roots).statistic_ / c**2
            row(f"{kernel}, c = {c}", plain, found, abs(found / plain - 1))


if __name__ == "__main__":
    main(brownian, diffusion, level, refinement, gibbs)
