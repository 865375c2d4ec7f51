"""Independence, and conditional independence: against hyppo and causal-learn."""

import warnings

import dcor
import numpy as np
from causallearn.utils.KCI.KCI import KCI_CInd
from common import main, rate, repeat, row, seconds
from hyppo.independence import MGC, Dcorr, Hsic
from hyppo.tools import SIMULATIONS, indep_sim
from scipy.special import expit

from sklearn_kertest import HSICIndependence, KernelSearchCV
from sklearn_kertest.kernels import Energy

N_ROWS = 40
FEW_DRAWS = {"method": "permutation", "n_resamples": 199}


def simulate(rng, name, n_columns):
    """hyppo's simulations draw from NumPy's global generator."""
    np.random.seed(rng.integers(2**31))  # noqa: NPY002
    noiseless = name in ("multiplicative_noise", "multimodal_independence")
    return indep_sim(name, N_ROWS, n_columns, **({} if noiseless else {"noise": True}))


def statistic():
    """With Energy on both sides: four times the statistic, over dcor's"""
    rng = np.random.default_rng(0)
    for n in 50, 2000:
        x, y = rng.normal(size=(2, n, 3))
        ours = HSICIndependence(Energy(), Energy()).fit(x, y + x * x).statistic_
        row(
            f"{n:,} rows",
            f"{4 * ours / dcor.u_distance_covariance_sqr(x, y + x * x):.10f}",
        )


def _ours(rng, name, n_columns):
    x, y = simulate(rng, name, n_columns)
    test = HSICIndependence(**FEW_DRAWS, random_state=rng)
    return KernelSearchCV(test).fit(x, y).pvalue_, test.fit(x, y).pvalue_


def _theirs(rng, name, n_columns):
    """Each statistic on the data, and on one permutation of them."""
    warnings.simplefilter("ignore")
    x, y = simulate(rng, name, n_columns)
    shuffled = rng.permutation(y)
    return [
        [peer().statistic(x, b) for b in (y, shuffled)] for peer in (Dcorr, Hsic, MGC)
    ]


def their_power(name, n_columns):
    """Against the 95% quantile of the permuted statistics, as hyppo's `power` does."""
    found = repeat(_theirs, 200, name, n_columns)
    return np.mean(found[..., 0] > np.quantile(found[..., 1], 0.95, axis=0), axis=0)


def power():
    """hyppo's 20 simulations with noise, at 40 rows: power over 200 data sets"""
    for n_columns in 1, 3:
        row(f"{n_columns} column(s)", "search", "test", "Dcorr", "Hsic", "MGC")
        table = []
        for name in SIMULATIONS:
            ours = rate(repeat(_ours, 200, name, n_columns))
            table.append([*ours, *their_power(name, n_columns)])
            row(name, *table[-1])
        row("mean", *np.mean(table, axis=0))


def confounded(rng, n, kind, n_covariates, effect):
    """x and y follow the covariates; with an effect, a shared term moves both."""
    z = rng.normal(size=(n, n_covariates))
    u, (a, b, shared) = z.sum(axis=1) / n_covariates**0.5, rng.normal(size=(3, n))
    a, b = (
        a + effect * shared,
        b + effect * (shared if kind != "scale" else abs(shared) * 1.6),
    )
    if kind == "non-linear":
        x, y = np.sin(2 * z[:, 0]) + u * u / 2 + a, np.cos(z[:, -1]) + np.abs(u) + b
    elif kind == "interacting":
        product = z[:, 0] * (z[:, -1] if n_covariates > 1 else np.abs(z[:, 0]))
        x, y = product + u + a, np.tanh(product) * 2 + b
    else:
        x, y = np.exp(u / 2) * a, u + np.exp(u / 2) * b
    return x[:, None], y[:, None], z


def _conditional(rng, kind, n_covariates, effect):
    x, y, z = confounded(rng, 300, kind, n_covariates, effect)
    return (
        HSICIndependence(**FEW_DRAWS, random_state=rng).fit(x, y, covariates=z).pvalue_
    )


def _searched(rng, kind, n_covariates, effect):
    x, y, z = confounded(rng, 300, kind, n_covariates, effect)
    search = KernelSearchCV(HSICIndependence(**FEW_DRAWS), random_state=rng)
    return search.fit(x, y, covariates=z).pvalue_


def _kci(rng, kind, n_covariates, effect):
    return KCI_CInd().compute_pvalue(*confounded(rng, 300, kind, n_covariates, effect))[
        0
    ]


def _level_and_power(*methods):
    for kind in "non-linear", "interacting", "scale":
        for n_covariates in 1, 2, 5:
            runs = (400, 0.0), (200, 0.9 if kind == "scale" else 0.45)
            found = [
                rate(repeat(method, count, kind, n_covariates, effect))
                for method in methods
                for count, effect in runs
            ]
            row(f"{kind}, {n_covariates} covariate(s)", *found)


def conditional():
    """Given covariates, at 300 rows: the level in 400 data sets, the power in 200"""
    row("", "test", "its power", "search", "its power")
    _level_and_power(_conditional, _searched)


def kci():
    """The same for causal-learn's KCI, on the same data sets"""
    _level_and_power(_kci)


def _other_null(rng, kind, n):
    z = rng.normal(size=(n, 2))
    u, chance = z.sum(axis=1) / 2**0.5, expit(2 * np.sin(2 * z[:, 0]) + z[:, 1])
    draw = {
        "binary": lambda: 1.0 * (rng.random(n) < chance),
        "counts": lambda: rng.poisson(np.exp(1 + u)),
        "many zeros": lambda: (rng.random(n) < chance) * rng.exponential(size=n),
        "skewness": lambda: np.sign(z[:, 0]) * (rng.exponential(size=n) - 1),
        "little noise": lambda: rng.normal(np.sin(2 * z[:, 0]) + z[:, 1] ** 2, 0.2),
        "lognormal": lambda: rng.lognormal(u),
        "saturating": lambda: np.tanh(rng.normal(2 * u)),
    }[kind]
    test = HSICIndependence(**FEW_DRAWS, random_state=rng)
    return test.fit(draw()[:, None], draw(), covariates=z).pvalue_


def other_nulls():
    """The level where two covariates drive x and y alike, in 400 data sets"""
    row("", "n = 300", "n = 1,000")
    kinds = "binary", "counts", "many zeros", "skewness", "little noise"
    for kind in *kinds, "lognormal", "saturating":
        row(kind, *(rate(repeat(_other_null, 400, kind, n)) for n in (300, 1000)))


def _timing(label, ours, theirs):
    mine, other = seconds(ours, theirs, budget=1.0)
    row(label, mine, other, other / mine)


def speed():
    """Seconds, against the approximation of hyppo's Hsic, and against KCI"""
    row("", "ours", "theirs", "ratio")
    rng, test = np.random.default_rng(0), HSICIndependence(random_state=0)
    Hsic().test(*rng.normal(size=(2, 50, 1)))
    for n in 1000, 5000:
        for name, effect in ("no effect", 0.0), ("an effect", 1.0):
            x, y = rng.normal(size=(n, 3)), rng.normal(size=(n, 1))
            y += effect * 8 * x[:, :1] / n**0.5
            _timing(
                f"{n:,} rows, {name}",
                lambda x=x, y=y: test.fit(x, y),
                lambda x=x, y=y: Hsic().test(x, y, auto=True),
            )
        x, y, z = confounded(rng, n, "non-linear", 3, 3 / n**0.25)
        _timing(
            f"{n:,} rows, given covariates, an effect",
            lambda x=x, y=y, z=z: test.fit(x, y, covariates=z),
            lambda x=x, y=y, z=z: KCI_CInd().compute_pvalue(x, y, z),
        )


if __name__ == "__main__":
    main(statistic, power, conditional, kci, other_nulls, speed)
