"""Level and power at 0.05 where covariates act non-linearly, or on the spread."""

import numpy as np
from common import main, rate, repeat, row
from scipy import special

from sklearn_kertest import KernelAssociationTest


def _sites(rng, n, count):
    site = rng.integers(count, size=n)
    return site[:, None], rng.normal(size=count)[site]


def _of(function, n_covariates=2, law="normal"):
    def make(rng, n):
        Z = getattr(rng, law)(size=(n, n_covariates))
        return Z, function(*Z.T)

    return make


def _age(rng, n):
    age, sex = rng.integers(20, 80, n), rng.integers(2, size=n)
    return np.c_[age, sex], (age - 50.0) ** 2


# Each gives the covariates, and the term of them that drives both X and y.
MEANS = {
    "linear": _of(lambda a, b: a + b),
    "square of whole years": _age,
    "product": _of(lambda a, b: a * b),
    "product, 2 of 10": _of(lambda a, b, *_: a * b, 10),
    "product of three": _of(lambda a, b, c: (1 + a) * (1 + b) * c, 3),
    "exponential of a sum": _of(lambda a, b, c: np.exp((a + b + c) / 2), 3),
    "sine": _of(lambda a, b: np.sin(3 * a)),
    "absolute value": _of(lambda a, b: np.abs(a - 0.5)),
    "step": _of(lambda a, b: (a > 0.3) * 1.0),
    "log of a lognormal": _of(lambda a, b: np.log(a), law="lognormal"),
    "8 sites as integers": lambda rng, n: _sites(rng, n, 8),
    "25 sites as integers": lambda rng, n: _sites(rng, n, 25),
}
SPREADS = {
    "exp(0.7 z)": lambda Z: np.exp(0.7 * Z[:, 0]),
    "|z|": lambda Z: np.abs(Z[:, 0]),
    "threefold by sex": lambda Z: 1 + 2 * Z[:, 1],
    "exp(0.3 z)": lambda Z: np.exp(0.3 * Z[:, 0]),
}


def _pvalue(X, y, adjustment="auto", method="permutation", **metadata):
    """A fixed number of draws saves following each overwhelming case into its tail."""
    test = KernelAssociationTest(adjustment=adjustment, method=method, random_state=0)
    test.set_params(n_resamples=199)
    return test.fit(X, y, **metadata).pvalue_


def _respond(rng, kind, mean):
    if kind == "binary":
        return rng.random(len(mean)) < special.expit(mean)
    if kind == "counts":
        return rng.poisson(np.exp(0.5 + mean.clip(max=6) / 2))
    if kind == "three classes":
        return np.digitize(mean + rng.logistic(size=len(mean)), [-1, 1]).astype(str)
    return mean + rng.normal(size=len(mean))


def _confounded(rng, name, kind, strength, effect, n=200):
    Z, term = MEANS[name](rng, n)
    term = (term - term.mean()) / term.std()
    own = rng.normal(size=(n, 3))
    X, y = (
        own + term[:, None],
        _respond(rng, kind, strength * term + effect * own[:, 0]),
    )
    if not effect:
        return _pvalue(X, y, covariates=Z), _pvalue(X, y, "linear", covariates=Z)
    true = np.exp(term / 2) if kind == "counts" else term
    given = _pvalue(X, y, "linear", covariates=np.c_[Z, term, true])
    return _pvalue(X, y, covariates=Z), given


def _report(label, function, *args, effect):
    level = rate(repeat(function, 1000, *args, 0))
    row(label, *level, *rate(repeat(function, 400, *args, effect)))


def means():
    """n = 200; 1,000 data sets for the level (2 s.e. 0.014), 400 for the power."""
    row("term, response, strength", "level", "if linear", "power", "true terms")
    cases = [(name, "numbers", strength) for name in MEANS for strength in (0.2, 1.5)]
    for name in ("linear", "square of whole years", "product", "8 sites as integers"):
        cases += [(name, kind, 1.0) for kind in ("binary", "counts", "three classes")]
    for name, kind, strength in cases:
        effect = 0.25 if kind == "numbers" else 0.5
        label = f"{name}, {kind}, {strength}"
        _report(label, _confounded, name, kind, strength, effect=effect)


def _uneven(rng, name, strata, errors, effect, n=200):
    Z = np.c_[rng.normal(size=n), rng.integers(2, size=n)]
    spread, own = SPREADS[name](Z), rng.normal(size=(n, 3))
    # X is more scattered where y is, which is the worst case for permutation.
    X = own * (spread[:, None] / spread.mean()) ** 0.5 + Z[:, :1]
    noise = getattr(rng, errors)(size=n)
    noise = (noise - 1.649) / 2.161 if errors == "lognormal" else noise
    y = Z.sum(axis=1) + spread / spread.mean() * noise + effect * own[:, 0]
    metadata = {"covariates": Z}
    if strata:
        metadata["strata"] = labels = np.arange(n) % strata
        X, y = X + np.cos(labels)[:, None], y + np.cos(labels)
    if not effect:
        return _pvalue(X, y, **metadata), _pvalue(X, y, "linear", **metadata)
    return _pvalue(X, y, **metadata), _pvalue(X, y, "linear", "wild", **metadata)


def spreads():
    """n = 200; 1,000 data sets for the level, 400 for the power."""
    row("spread, strata, errors", "level", "if linear", "power", "signs")
    for name in SPREADS:
        for case in ((0, "normal"), (4, "normal"), (40, "normal"), (0, "lognormal")):
            _report(f"{name}, {case[0]}, {case[1]}", _uneven, name, *case, effect=0.3)


if __name__ == "__main__":
    main(means, spreads)
