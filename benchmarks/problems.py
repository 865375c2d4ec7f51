"""Alternatives of many kinds, on which the default grids were chosen.

Each function takes a NumPy Generator.
"""

import numpy as np
import pandas as pd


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


def perturbed_uniform(rng, n, amplitude):
    """Two by two cells of waves with random signs, as in Schrab et al. (2023)."""
    x, signs = rng.random((3 * n, 2)), rng.choice([-1, 1], (2, 2))
    cells, t = np.divmod(2 * x, 1)
    u = 4 * t - np.where(t < 0.5, 1, 3)
    waves = np.sign(0.5 - t) * np.exp(1 - 1 / np.maximum(1 - u * u, 1e-9))
    density = 1 + amplitude * signs[tuple(cells.astype(int).T)] * waves.prod(axis=1)
    return rng.random((n, 2)), x[2 * rng.random(3 * n) < density][:n]


def raw_table(rng, n):
    """Twenty columns of the kinds that logs and surveys have."""
    table = pd.DataFrame(_correlated(rng, n, 8, 0.4)).add_prefix("x")
    table[["y0", "y1", "y2"]] = rng.lognormal(0, 1.2, (n, 3))
    table["visits"], table["member"] = rng.poisson(3, n), rng.random(n) < 0.3
    table["spend"] = (rng.random(n) < 0.25) * rng.gamma(2, 30, n)
    table["rating"] = rng.integers(1, 6, n)
    table["income"] = np.where(rng.random(n) < 0.1, np.nan, rng.normal(50, 10, n))
    table["device"] = rng.choice(["phone", "desk", "pad"], n, p=[0.6, 0.3, 0.1])
    table["city"] = [f"c{code}" for code in rng.zipf(1.5, n) % 60]
    table["plan"] = pd.Categorical(rng.choice(list("abcdefghijkl"), n))
    days = pd.to_timedelta(rng.integers(3000, size=n), "D")
    return table.assign(born=pd.Timestamp("1980-01-01") + days)


def _drift(column, change, sizes=(150, 150)):
    def problem(rng):
        before, after = (raw_table(rng, n) for n in sizes)
        after[column] = change(rng, after[column])
        return before, after

    return problem


def _overwrite(share, value):
    return lambda rng, column: column.mask(rng.random(len(column)) < share, value)


def _tilt(rng, column):
    chances = np.exp(0.62 * np.cos(np.arange(12) * 2))
    return pd.Categorical(
        rng.choice(list("abcdefghijkl"), len(column), p=chances / chances.sum())
    )


_NUMBERS = [f"x{j}" for j in range(8)]
RAW_DRIFT = {
    "more missing": _drift("income", _overwrite(0.19, np.nan)),
    "a new category": _drift("device", _overwrite(0.07, "watch")),
    "one of many cities": _drift("city", _overwrite(0.1, "c7")),
    "all shares of a category": _drift("plan", _tilt),
    "a flag": _drift("member", _overwrite(0.28, True)),
    "a rating": _drift("rating", _overwrite(0.2, 5)),
    "larger amounts": _drift("spend", lambda r, x: 3 * x),
    "later dates": _drift("born", lambda r, x: x + pd.Timedelta(days=370)),
    "a cap": _drift("y0", lambda r, x: x.clip(upper=4)),
    "outliers": _drift("x0", lambda r, x: x + 5 * (r.random(len(x)) < 0.1)),
    "a broken link": _drift("x0", lambda r, x: r.permutation(x)),
    "two modes": _drift("x0", lambda r, x: 0.9 * r.choice([-1, 1], len(x)) + 0.44 * x),
    "shifts of both signs": _drift(
        _NUMBERS, lambda r, x: x + 0.14 * (-1) ** np.arange(8)
    ),
    "a shift, 400 against 40": _drift("y1", lambda r, x: 2.1 * x, (400, 40)),
}


def _raw_regression(effect):
    def problem(rng):
        table = raw_table(rng, 200)
        return table, np.asarray(effect(table), float) + rng.normal(size=200)

    return problem


RAW_ASSOCIATION = {
    "a category": _raw_regression(lambda X: 0.9 * (X.device == "pad")),
    "a gap": _raw_regression(lambda X: 0.9 * X.income.isna()),
    "a skewed amount": _raw_regression(lambda X: 0.075 * X.y0),
    "a product": _raw_regression(lambda X: 0.2 * (X.rating - 3) * X.x0),
    "a wave": _raw_regression(lambda X: 0.55 * np.sin(2.5 * X.x0)),
    "a threshold": _raw_regression(lambda X: 0.9 * (X.x0 > 1)),
    "all, with both signs": _raw_regression(
        lambda X: 0.14 * X[_NUMBERS] @ (-1) ** np.arange(8)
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
