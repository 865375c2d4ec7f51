"""Alternatives of many kinds, on which the default grids were chosen.

Each function takes a NumPy Generator.
"""

import numpy as np


def _correlated(rng, n, p, correlation):
    common = rng.normal(size=(n, 1))
    return correlation**0.5 * common + (1 - correlation) ** 0.5 * rng.normal(
        size=(n, p)
    )


def _wavy(rng, n, frequency, depth):
    """Uniform on the unit interval, but for a sine wave in the density."""
    x = rng.random(4 * n)
    kept = 2 * rng.random(4 * n) < 1 + depth * np.sin(2 * np.pi * frequency * x)
    return x[kept][:n, None]


def _with_bump(rng, X, share, centre, width):
    bump = rng.random(len(X)) < share
    X[bump] = rng.normal(centre, width, X[bump].shape)
    return X


TWO_SAMPLE = {
    "correlation": lambda r: (_correlated(r, 80, 5, 0), _correlated(r, 80, 5, 0.3)),
    "heavy tails": lambda r: (
        r.normal(size=(80, 4)),
        r.standard_t(3, (80, 4)) / 3**0.5,
    ),
    "one of 50 shifts": lambda r: (
        r.normal(size=(60, 50)),
        r.normal(size=(60, 50)) + 0.9 * (np.arange(50) == 0),
    ),
    "weak direction": lambda r: (
        _correlated(r, 60, 8, 0.85),
        _correlated(r, 60, 8, 0.85) + 0.3 * np.eye(8)[0],
    ),
    "bump": lambda r: (
        r.normal(size=(90, 3)),
        _with_bump(r, r.normal(size=(90, 3)), 0.15, 0.5, 0.15),
    ),
    "wavy density": lambda r: (r.random((80, 1)), _wavy(r, 80, 4, 0.8)),
    "lognormal shift": lambda r: (
        r.lognormal(size=(50, 6)),
        r.lognormal(0.3, size=(50, 6)),
    ),
    "counts, 20 against 120": lambda r: (
        r.poisson(1.45, (20, 5)),
        r.poisson(1, (120, 5)),
    ),
    "one column": lambda r: (r.normal(size=(25, 1)), r.normal(0.7, 1, (25, 1))),
}


def _regression(draw, effect):
    def problem(rng):
        X = draw(rng)
        return X, effect(X) + rng.normal(size=len(X))

    return problem


def _normal(p):
    return lambda rng: rng.normal(size=(60, p))


ASSOCIATION = {
    "linear": _regression(_normal(5), lambda X: 0.22 * X.sum(axis=1)),
    "interaction": _regression(_normal(5), lambda X: 1.0 * X[:, 0] * X[:, 1]),
    "periodic": _regression(_normal(2), lambda X: 1.3 * np.sin(4 * X[:, 0])),
    "quadratic": _regression(_normal(5), lambda X: 0.55 * X[:, 0] ** 2),
    "step": _regression(_normal(10), lambda X: 1.4 * (X[:, 0] > 0.5)),
    "local bump": _regression(
        _normal(2), lambda X: 2 * np.exp(-2 * (X**2).sum(axis=1))
    ),
    "wide": _regression(_normal(200), lambda X: 0.2 * X.sum(axis=1)),
    "common factor": _regression(
        lambda r: _correlated(r, 24, 30, 0.5), lambda X: 0.8 * X.mean(axis=1)
    ),
    "weak direction": _regression(
        lambda r: _correlated(r, 60, 10, 0.8), lambda X: 0.9 * (X[:, 0] - X[:, 1])
    ),
    "genotypes": _regression(
        lambda r: r.binomial(2, 0.2, (100, 15)), lambda X: 0.4 * X[:, :3].sum(axis=1)
    ),
}

# Samples to test against the standard normal.
GOODNESS_OF_FIT = {
    "too wide": lambda r: r.normal(0, 1.15, (150, 3)),
    "too narrow": lambda r: r.normal(0, 0.9, (150, 10)),
    "correlated": lambda r: _correlated(r, 150, 5, 0.15),
    "skewed": lambda r: (r.gamma(4, size=(150, 2)) - 4) / 2,
    "two modes": lambda r: (
        0.85 * r.choice([-1, 1], (100, 1)) + r.normal(0, 0.53, (100, 1))
    ),
    "one of 30 shifts": lambda r: r.normal(size=(100, 30)) + 0.42 * np.eye(30)[0],
    "rounded": lambda r: (
        np.round(r.normal(size=(100, 1)) * 2) / 2 + r.normal(0, 0.14, (100, 1))
    ),
}
