"""The time of every public feature, at a small and a large size.

Each is set against the plain baseline for the same job: the kernel matrix from
scikit-learn or SciPy, then one float64 product with all 999 permutations for each
column of the response, for each candidate and each set.
"""

from functools import partial

import numpy as np
import pandas as pd
from common import main, row, seconds
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from sklearn.feature_selection import SelectKBest, mutual_info_regression
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics.pairwise import (
    euclidean_distances,
    laplacian_kernel,
    linear_kernel,
    polynomial_kernel,
    rbf_kernel,
)
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from speed import association, goodness_of_fit, null_data, plain_baseline, two_sample

from sklearn_kertest import (
    FeatureSetScan,
    KernelDepth,
    KernelSearchCV,
    functional,
    kernel_association,
    kernels,
)


def _regularised(X):
    K = rbf_kernel(X)
    return K - K @ np.linalg.solve(0.01 * len(K) * np.eye(len(K)) + K, K)


def _cases(n):
    """For each feature: our call, the other call, and how often that one is needed."""
    rng = np.random.default_rng(0)
    X, y, groups = null_data(n)
    wide, genotypes = rng.normal(size=(n, 5000)), rng.binomial(2, 0.3, (n, 100))
    thin = sparse.random_array((n, 20000), density=0.002, format="csr", rng=rng)
    curves = rng.normal(size=(n, 200)).cumsum(axis=1)
    gaps = np.where(rng.random(curves.shape) < 0.1, curves, np.nan)
    frame, K = pd.DataFrame(X).add_prefix("x"), rbf_kernel(X)
    many, labels = rng.normal(size=(n, 50)), np.arange(n) % 50
    sets = dict(enumerate(np.arange(500).reshape(50, 10)))
    plain = partial(plain_baseline, X, y)

    def kernel(ours, theirs, data=X):
        return (
            partial(two_sample(ours).fit, data, groups),
            partial(plain_baseline, data, y, theirs),
            1,
        )

    def fit(estimator, *data, times=1, **params):
        return partial(estimator.fit, *data, **params), plain, times

    def search(test, target, **options):
        fitted = KernelSearchCV(test, **options).fit(
            X[:50], None if target is None else target[:50]
        )
        return fit(fitted, X, target, times=len(fitted.cv_results_["params"]))

    mixture = GaussianMixture(2, random_state=0)
    rebuilt = make_pipeline(functional.GPReconstruction(), functional.L2())
    witness = two_sample().fit(X, groups)
    return {
        "two samples": fit(two_sample(), X, groups),
        "two samples, DataFrame": fit(two_sample(), frame, groups),
        "two samples, Pipeline": fit(
            make_pipeline(StandardScaler(), two_sample()), X, groups
        ),
        "two samples, auto": fit(
            two_sample(method="auto", n_resamples=None, random_state=0), X, groups
        ),
        "50 groups": fit(two_sample(), X, labels, times=49),
        "strata": fit(two_sample(), X, groups, strata=np.arange(n) // 10),
        "clusters of 4": fit(
            two_sample(), X, np.arange(n) // 4 % 2, clusters=np.arange(n) // 4
        ),
        "n_components=100": fit(two_sample(n_components=100), X, groups),
        "regularization": (
            partial(two_sample(regularization=0.01).fit, X, groups),
            partial(plain, _regularised),
            1,
        ),
        "association": fit(association(), X, y),
        "50 responses": fit(association(), X, many, times=50),
        "covariates": fit(association(), X, y, covariates=many[:, :5]),
        "covariates, binary": fit(association(), X, groups, covariates=many[:, :5]),
        **{
            m: fit(association(method=m), X, y)
            for m in ("wild", "pearson3", "satterthwaite")
        },
        "skat, linear": fit(association(kernels.Linear(), method="skat"), X, y),
        "wide, p = 5,000": kernel(None, rbf_kernel, wide),
        "sparse, p = 20,000": kernel(None, rbf_kernel, thin),
        "Laplacian": kernel(kernels.Laplacian(), laplacian_kernel),
        "IBS, p = 100": kernel(
            kernels.IBS(), lambda G: 1 - cdist(G, G, "cityblock") / 200, genotypes
        ),
        "IMQ": kernel(
            kernels.IMQ(), lambda X: (1 + euclidean_distances(X, squared=True)) ** -0.5
        ),
        "Linear": kernel(kernels.Linear(), linear_kernel),
        "Polynomial": kernel(kernels.Polynomial(), polynomial_kernel),
        "Energy": kernel(kernels.Energy(), euclidean_distances),
        "HeExponential": kernel(kernels.HeExponential(), rbf_kernel),
        "scikit-learn's RBF": kernel(RBF(3), RBF(3)),
        "scikit-learn's Matern": kernel(Matern(3), Matern(3)),
        "precomputed": kernel("precomputed", np.asarray, K),
        "curves, FPCA": kernel(
            kernels.Gaussian(transform=functional.FPCA()), rbf_kernel, curves
        ),
        "curves, reconstructed": (
            partial(two_sample(kernels.Gaussian(transform=rebuilt)).fit, gaps, groups),
            partial(plain_baseline, curves, y),
            1,
        ),
        "KSD": fit(goodness_of_fit(), X),
        "KSD, SciPy gamma": fit(goodness_of_fit(stats.gamma(3)), np.exp(X[:, :1])),
        "KSD, n_components=100": fit(goodness_of_fit(n_components=100), X),
        "KSD, 19 refits of a mixture": fit(
            goodness_of_fit(mixture, n_resamples=19), X, times=20
        ),
        "search, two samples": search(two_sample(), groups),
        "search, association": search(association(), y),
        "search, KSD": search(goodness_of_fit(), None),
        "search, split": search(association(), y, calibration="split"),
        "scan, 50 sets": fit(
            FeatureSetScan(association(), sets), wide[:, :500], y, times=50
        ),
        "scan of searches, 50 sets": fit(
            FeatureSetScan(KernelSearchCV(association()), sets),
            wide[:, :500],
            y,
            times=250,
        ),
        "SelectKBest / mutual information": (
            partial(SelectKBest(kernel_association, k=2).fit, X, y),
            partial(SelectKBest(mutual_info_regression, k=2).fit, X, y),
            1,
        ),
        "witness / rbf_kernel": (
            partial(witness.witness, X),
            lambda: rbf_kernel(X) @ y,
            1,
        ),
        "KernelDepth / KernelDensity": (
            partial(KernelDepth().fit, X),
            lambda: KernelDensity().fit(X).score_samples(X),
            1,
        ),
    }


def table():
    """Milliseconds, and how many times faster than the baseline, at two sizes."""
    row("", "n = 200", "ratio", "n = 3,000", "ratio", width=34)
    small, large = _cases(200), _cases(3000)
    for name in small:
        cells = []
        for ours, theirs, times in (small[name], large[name]):
            own, other = seconds(ours, theirs, budget=0.35)
            cells += [f"{1000 * own:,.1f}", f"{other * times / own:.2f}"]
        row(name, *cells, width=34)


if __name__ == "__main__":
    main(table)
