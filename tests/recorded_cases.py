"""Seeded fits across tests, methods, designs, searches and scans.

``data/recorded.json`` has what version 0.1 gave for each, with a linear adjustment and
no subsets.
Running this file prints the same for the installed version.
"""

import json

import numpy as np
from scipy import sparse, special, stats
from sklearn.feature_selection import SelectKBest
from sklearn.gaussian_process.kernels import RBF, Matern, RationalQuadratic
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
    datasets,
    distributions,
    functional,
    kernels,
)

A, M, K, S = KernelAssociationTest, MMDTwoSample, KSDGoodnessOfFit, KernelSearchCV


def two_sample_grid(n):
    """The default of version 0.1."""
    rows = [
        (kernels.Gaussian, 2.0, [0.003, 0.03]),
        (kernels.NormGaussian, 0.5, [0.03, None]),
        (kernels.Laplacian, 0.5, [0.003, 0.03]),
        (kernels.Laplacian, 0.25, [None]),
        (kernels.Gaussian, 0.0625, [None]),
    ]
    return [
        {
            "kernel": [kind(factor=factor, transform=StandardScaler())],
            "regularization": values,
            "n_components": [200 if n > 1000 and values[0] else None],
        }
        for kind, factor, values in rows
    ]


def cases(n):
    """For each name: an estimator, its data, and its metadata."""
    rng, rows = np.random.default_rng(n), np.arange(n)
    X, Z, noise = rng.normal(size=(n, 4)), rng.normal(size=(n, 2)), rng.normal(size=n)
    y = noise + 2 * X[:, 0] / n**0.5
    groups, three = y > 0.3, np.digitize(y, [-0.5, 0.5]).astype(str)
    binary = rng.random(n) < special.expit(Z[:, 0] + y)
    unequal = np.sort(rng.integers(n // 2, size=n))
    rare = rng.binomial(2, 0.02, (n, 6))
    thin = sparse.csr_array(rng.normal(size=(n, 2000)) * (rng.random((n, 2000)) < 0.01))
    sets = {"a": [0, 1], "b": [1, 2, 3], "c": [0, 3]}
    grid = {"kernel__factor": [0.5, 2], "regularization": [0.01, 1]}
    named = [
        *(kernels.Gaussian(), kernels.NormGaussian(), kernels.IMQ(), kernels.Linear()),
        *(kernels.Laplacian(), kernels.Polynomial(), kernels.HeExponential()),
        *(kernels.Energy(), RBF(2), Matern(2), kernels.Gaussian() + kernels.Linear()),
    ]
    methods = ["permutation", "wild", "pearson3", "satterthwaite", "normal", "skat"]
    designs = {
        "covariates": (y + Z[:, 0], {"covariates": Z}),
        "logistic": (binary, {"covariates": Z}),
        "multinomial": (three, {"covariates": Z}),
        "strata": (y, {"strata": rows % 3}),
        "pairs": (y, {"strata": rows // 2}),
        "strata and covariates": (y, {"strata": rows % 3, "covariates": Z}),
        "clusters": (y, {"clusters": rows // 2}),
        "unequal clusters": (y, {"clusters": unequal}),
        "two responses": (np.c_[y, Z[:, 0]], {}),
    }
    found = {
        **{f"kernel {kernel}": (M(kernel), (X, groups), {}) for kernel in named},
        **{f"method {m}": (A(method=m), (X, y), {}) for m in methods},
        **{
            f"method {m}, covariates": (A(method=m), (X, y), {"covariates": Z})
            for m in methods
        },
        **{name: (A(), (X, y), given) for name, (y, given) in designs.items()},
        "logistic, skat": (A(method="skat"), (X, binary), {"covariates": Z}),
        "three groups": (M(), (X, three), {}),
        "precomputed": (M("precomputed"), (RBF(2)(X), groups), {}),
        "sparse": (M(), (thin, groups), {}),
        "IBS": (A(kernels.IBS()), (rare, y), {}),
        "rare class": (M(), (X, y > 1.6), {}),
        "rare values and class": (M(), (rare, y > 1.6), {}),
        "regularised": (A(regularization=0.01), (X, y), {}),
        "n_components": (A(n_components=10), (X, y), {}),
        "KSD": (K(), (X + 1 / n**0.5,), {}),
        "KSD, pearson3": (K(method="pearson3"), (X,), {}),
        "KSD, Gaussian": (K(kernel=kernels.Gaussian()), (X,), {"gradients": -X}),
        "KSD, rational": (K(kernel=RationalQuadratic(2, 3)), (X,), {}),
        "KSD, gamma": (K(stats.gamma(3)), (rng.gamma(3, size=(n, 1)),), {}),
        "KSD, clusters": (K(), (X,), {"clusters": unequal}),
        "KSD, frequencies": (K(n_components=20), (X,), {}),
        "KSD, family": (K(GaussianMixture(), n_resamples=19), (X,), {}),
        "search, association": (S(A()), (X, y), {"covariates": Z}),
        "search, two samples": (S(M(), two_sample_grid(n)), (X, groups), {}),
        "search, clusters": (S(A()), (X, y), {"clusters": unequal}),
        "search, KSD": (S(K()), (X,), {}),
        "scan": (FeatureSetScan(A(), sets), (X, y), {}),
        "scan, linear": (FeatureSetScan(A(kernels.Linear()), sets), (X, binary), {}),
        "scan, joint": (
            FeatureSetScan(A(n_resamples=999), sets, correction="westfall_young"),
            (X, y),
            {},
        ),
        "scan of searches": (
            FeatureSetScan(S(M(), two_sample_grid(n)), sets),
            (X, groups),
            {},
        ),
    }
    if n > 1000:
        return found
    motion = distributions.BrownianMotion(np.linspace(0, 1, 20))
    rebuilt = make_pipeline(functional.GPReconstruction(), functional.L2())
    supervised = make_pipeline(SelectKBest(k=2), M(n_resamples=19))
    return found | {
        "search, power": (S(A(), grid, scoring="power"), (X, y), {}),
        "search, stability": (S(A(), grid, selection="stability"), (X, y), {}),
        "search, split": (S(A(), grid, calibration="split"), (X, y), {}),
        "search, multisplit": (
            S(A(), grid, calibration="multisplit", n_splits=3),
            (X, y),
            {},
        ),
        "search, supervised": (S(supervised, {}), (X, groups), {}),
        "KSD, curves": (K(motion), (motion.sample(n, 0),), {}),
        "reconstructed curves": (
            M(kernels.Gaussian(transform=rebuilt)),
            datasets.make_higher_order(n // 2, delta=0, random_state=0),
            {},
        ),
    }


def results(estimator, data, metadata):
    """The statistics, SNRs and p-values of one seeded fit."""
    linear = {key: "linear" for key in estimator.get_params() if "adjustment" in key}
    linear |= {key: False for key in estimator.get_params() if "subsets" in key}
    fitted = estimator.set_params(random_state=0, **linear).fit(*data, **metadata)
    keys = ("statistic", "snr", "pvalue")
    if isinstance(fitted, FeatureSetScan):
        return {key: fitted.results_[key].tolist() for key in keys}
    test = getattr(fitted, "best_estimator_", fitted)
    test = test[-1] if hasattr(test, "steps") else test
    return {key: [getattr(test, f"{key}_")] for key in keys}


SIZES = (60, 400, 1500)

if __name__ == "__main__":
    lines = [
        f"{json.dumps(f'{n}: {name}')}: {json.dumps(results(*case))}"
        for n in SIZES
        for name, case in cases(n).items()
    ]
    print("{\n" + ",\n".join(lines) + "\n}")
