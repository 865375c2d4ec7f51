"""Level and power at 0.05 for bounded targets, fitted families and uneven follow-up."""

from functools import partial

import numpy as np
from common import main, rate, repeat, row, seconds
from scipy import signal, stats

from sklearn_kertest import KSDGoodnessOfFit

HALF_LINE, UNIT = (0, None), (0, 1)


def _gamma(shape):
    return (
        lambda x: (shape - 1) / x - 1,
        HALF_LINE,
        lambda r, n, wrong: r.gamma(shape, 1 + wrong * 0.22 / shape**0.5, (n, 1)),
    )


def _beta(a, b):
    return (
        lambda x: (a - 1) / x - (b - 1) / (1 - x),
        UNIT,
        lambda r, n, wrong: r.beta(a * (1 + 0.27 * wrong), b, (n, 1)),
    )


def _half_normal(x):
    if np.any(x < 0):
        raise ValueError("negative")
    return -x


def _funnel(X):
    """An exponential scale, and two normals that have it as standard deviation."""
    scale, z = X[:, :1], X[:, 1:] / X[:, :1]
    return np.c_[(z**2 - 1).sum(axis=1, keepdims=True) / scale - 1, -z / scale]


def _draw_funnel(r, n, wrong):
    return r.exponential(size=(n, 1)) * np.c_[np.ones(n), r.normal(wrong, 1, (n, 2))]


def _draw_chain(r, n, wrong):
    """Exponential margins on an AR(1), with each state held for some draws."""
    z = signal.lfilter([0.75**0.5], [1, -0.5], r.normal(size=1020))[20:]
    held = np.cumsum(r.random(1000) < 0.5)
    return -np.log(stats.norm.cdf(z[held, None] * (1 + wrong * 0.3)))


# The gradient, the true bounds, and rows from the target or from one near it.
BOUNDED = {
    "lognormal": (
        lambda x: -(1 + np.log(x)) / x,
        HALF_LINE,
        lambda r, n, wrong: r.lognormal(0.2 * wrong, 1, (n, 1)),
    ),
    **{f"gamma({shape})": _gamma(shape) for shape in (0.5, 1, 1.5, 2, 3, 5)},
    "half-normal, raising below 0": (
        _half_normal,
        HALF_LINE,
        lambda r, n, wrong: abs(r.normal(0, 1 + 0.17 * wrong, (n, 1))),
    ),
    **{f"beta{s}": _beta(*s) for s in ((1, 1), (0.5, 0.5), (2, 2), (1, 3), (2, 5))},
    "Pareto(2)": (
        lambda x: -3 / x,
        (1, None),
        lambda r, n, wrong: 1 + r.pareto(2 - 0.4 * wrong, (n, 1)),
    ),
    "exponential below -5": (
        np.ones_like,
        (None, -5),
        lambda r, n, wrong: -5 - r.exponential(1 + 0.22 * wrong, (n, 1)),
    ),
    "exponential and 4 normals": (
        lambda X: np.c_[-np.ones(len(X)), -X[:, 1:]],
        [HALF_LINE] + 4 * [(None, None)],
        lambda r, n, wrong: np.c_[
            r.exponential(1 + 0.4 * wrong, n), r.normal(size=(n, 4))
        ],
    ),
    "a scale and 2 normals of it": (
        _funnel,
        [HALF_LINE] + 2 * [(None, None)],
        _draw_funnel,
    ),
    "exponential, chain of 1,000": (lambda x: -np.ones_like(x), HALF_LINE, _draw_chain),
}


def _three_ways(rng, gradient, bounds, draw, n, wrong):
    """P-values from the function, from its values alone, and with the bounds given."""
    X = draw(rng, n, wrong)
    serial, seed = "auto" if len(X) > n else False, int(rng.integers(2**31))
    test = partial(KSDGoodnessOfFit, n_resamples=199, serial=serial, random_state=seed)
    tests = [test(gradient).fit(X), test().fit(X, gradients=gradient(X))]
    if wrong:
        tests.append(test(gradient, bounds=bounds).fit(X))
    return [test.pvalue_ for test in tests]


def _correlated(X):
    return -X @ np.linalg.inv(0.4 * np.eye(X.shape[1]) + 0.6)


def _draw_correlated(r, n, d):
    return r.multivariate_normal(np.zeros(d), 0.4 * np.eye(d) + 0.6, n)


# The gradient, and wrong rows.
UNBOUNDED = {
    "normal, shifted": (np.negative, lambda r, n: r.normal(2.5 / n**0.5, 1, (n, 1))),
    "5 correlated normals, wider": (
        _correlated,
        lambda r, n: _draw_correlated(r, n, 5) * (1 + 4 / n**0.5),
    ),
    "t(5), shifted": (
        lambda x: -6 * x / (5 + x**2),
        lambda r, n: r.standard_t(5, (n, 1)) + 3 / n**0.5,
    ),
    "exp(-x^4 / 4), shifted": (
        lambda x: -(x**3),
        lambda r, n: stats.gennorm.rvs(4, 2 / n**0.5, 2**0.5, (n, 1), random_state=r),
    ),
    "log of an exponential, shifted": (
        lambda x: 1 - np.exp(x),
        lambda r, n: np.log(r.exponential(size=(n, 1))) + 2.5 / n**0.5,
    ),
    "normal, narrow rows to one side": (
        np.negative,
        lambda r, n: r.normal(0.7, 0.3, (n, 1)),
    ),
    "normal, uniform rows": (
        np.negative,
        lambda r, n: r.uniform(-1, 1, (n, 1)) * (1.7 - 4 / n**0.5),
    ),
    "normal, half-normal rows": (np.negative, lambda r, n: abs(r.normal(size=(n, 1)))),
    "normal, exponential rows": (np.negative, lambda r, n: r.exponential(size=(n, 1))),
}


def bounds():
    """Bounds at n = 200; 1,000 samples for the level (2 s.e. 0.014), else 200."""
    row("target", "level", "gradients", "power", "gradients", "given", width=32)
    for name, case in BOUNDED.items():
        level = rate(repeat(_three_ways, 1000, *case, 200, False))
        power = rate(repeat(_three_ways, 200, *case, 200, True))
        row(name, *level, *power, width=32)

    row("\nunbounded target: power", "n", "function", "gradients", "open", width=33)
    for name, (gradient, draw) in UNBOUNDED.items():
        for n in (200, 30):
            case = gradient, (None, None), lambda r, n, _, draw=draw: draw(r, n)
            row(name, n, *rate(repeat(_three_ways, 200, *case, n, True)), width=32)

    row("\nms a fit, 20 normal samples", "function", "gradients", "open", width=33)
    for d in (1, 10):
        samples = np.random.default_rng(0).normal(size=(20, 200, d))

        def fit(distribution, bounds, samples=samples):
            test = KSDGoodnessOfFit(distribution, bounds=bounds, random_state=0)
            for X in samples:
                test.fit(X, gradients=None if distribution else -X)

        cases = (np.negative, "auto"), (None, "auto"), (np.negative, (None, None))
        times = seconds(*(partial(fit, *case) for case in cases))
        row(f"{d} column(s)", *(1000 * t / len(samples) for t in times), width=32)


if __name__ == "__main__":
    main(bounds)
