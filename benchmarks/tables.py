"""The default search on raw tables: power, level, the columns named, and time."""

import runpy
import warnings

import numpy as np
import pandas as pd
import problems
from common import SHARED, has_shared, main, rate, repeat, row, seconds
from scipy import special, stats

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    MMDTwoSample,
    stack_samples,
)


def _search(kind, rng, n_resamples=499):
    """A fixed number of draws saves following each overwhelming case into its tail."""
    test = kind(method="permutation", n_resamples=n_resamples)
    return KernelSearchCV(test, random_state=rng)


def _common():
    return runpy.run_path(SHARED / "tools" / "table_problems.py")


def _against_per_column(rng, key, name):
    module = _common()
    X, y = module[key][name](rng)
    kind = MMDTwoSample if key == "DRIFT" else KernelAssociationTest
    return _search(kind, rng).fit(X, y).pvalue_, module["per_column"](X, y)


def common_problems():
    """Power at 0.05 on seeds 0 to 199, beside a classical test of each column."""
    if not has_shared():
        return
    for key in ("DRIFT", "ASSOCIATION"):
        row(key.lower(), "search", "per column")
        found = []
        for name in _common()[key]:
            found.append(rate(repeat(_against_per_column, 200, key, name)))
            row(name, *found[-1])
        row("mean", *np.mean(found, axis=0))


def _raw(rng, kind, problem):
    X, y = stack_samples(*problem(rng)) if kind is MMDTwoSample else problem(rng)
    search = _search(kind, rng, 199)
    return [search.set_params(subsets=s).fit(X, y).pvalue_ for s in (True, False)]


def raw_problems():
    """Power on the tables of problems.py, with and without subsets; 100 each."""
    for kind, named in [
        (MMDTwoSample, problems.RAW_DRIFT),
        (KernelAssociationTest, problems.RAW_ASSOCIATION),
    ]:
        row(kind.__name__, "search", "no subsets")
        found = []
        for name, problem in named.items():
            found.append(rate(repeat(_raw, 100, kind, problem)))
            row(name, *found[-1])
        row("mean", *np.mean(found, axis=0))


def _perturbed(rng, *setting):
    X, y = stack_samples(*problems.perturbed_uniform(rng, *setting))
    return _search(MMDTwoSample, rng).fit(X, y).pvalue_


def perturbed_uniform():
    """Power in two dimensions, where MMD-FUSE's authors report 0.88 and 0.69; 200."""
    for setting in (500, 0.8), (1500, 0.4):
        row(
            "{} a group, amplitude {}".format(*setting),
            rate(repeat(_perturbed, 200, *setting)),
        )


def _design(rng, name, n=150):
    """A raw table that is independent of y, given the metadata."""
    X, rows = problems.raw_table(rng, n), np.arange(n)
    z, noise = rng.normal(size=(2, n))
    if name in ("covariates", "binary y, covariates"):
        X["x0"], X["member"] = X["x0"] + z * z, z + rng.normal(size=n) > 0.5
        X["income"] = X["income"].mask(z + rng.normal(size=n) > 1.5)
    if name == "unequal clusters":
        clusters = np.sort(rng.integers(50, size=n))
        X["x0"] += rng.normal(size=50)[clusters]
        return MMDTwoSample, X, clusters % 3 == 0, {"clusters": clusters}
    binary = rng.random(n) < special.expit(z * z / 2 + z - 1)
    return {
        "two groups": (MMDTwoSample, X, rows < n / 2, {}),
        "135 against 15": (MMDTwoSample, X, rows < 15, {}),
        "pairs": (MMDTwoSample, X, rows % 2, {"strata": rows // 2}),
        "lognormal y": (KernelAssociationTest, X, np.exp(noise), {}),
        "covariates": (
            KernelAssociationTest,
            X,
            z * z + noise * np.exp(z / 3),
            {"covariates": z},
        ),
        "binary y, covariates": (KernelAssociationTest, X, binary, {"covariates": z}),
    }[name]


def _errors(rng, name):
    warnings.filterwarnings("ignore", "The clusters differ")
    kind, X, y, metadata = _design(rng, name)
    search = KernelSearchCV(kind(n_resamples=199), random_state=rng)
    pvalue = search.fit(X, y, **metadata).pvalue_
    # A shift, a spread and a gap, in columns that are correlated with the others.
    high = y > np.median(y) if len(np.unique(y)) > 2 else y.astype(bool)
    X["x1"], X["x2"] = X["x1"] + 1.5 * high, X["x2"] * (1 + 2 * high)
    X["x3"] = X["x3"].mask(high & (rng.random(len(y)) < 0.5))
    if "clusters" not in metadata:
        search.set_params(estimator__method="permutation")
    found = search.fit(X, y, **metadata).feature_results_["pvalue_adjusted"]
    return pvalue, np.delete(found, [1, 2, 3]).min(), *found[1:4]


def level():
    """1,000 raw tables of 150 rows (2 s.e. 0.014); then three of 20 columns change."""
    row("design", "level", "wrong one", "found")
    for name in (
        *("two groups", "135 against 15", "pairs", "unequal clusters"),
        *("lognormal y", "covariates", "binary y, covariates"),
    ):
        found = rate(repeat(_errors, 1000, name))
        row(name, *found[:2], found[2:].mean())


def time():
    """A default search's time over that with subsets=False, on 4 data sets each."""
    row("test, rows, columns", "no effect", "p near 0.001", "overwhelming", "seconds")
    for kind, n, width in [
        (MMDTwoSample, 200, 10),
        (MMDTwoSample, 600, 30),
        (MMDTwoSample, 600, 50),
        (MMDTwoSample, 600, 200),
        (MMDTwoSample, 5000, 20),
        (KernelAssociationTest, 200, 20),
        (KernelAssociationTest, 200, 100),
        (KernelAssociationTest, 200, 2000),
        (KernelAssociationTest, 3000, 100),
    ]:
        ratios, y = [], np.arange(n) % 2 - 0.5
        # Shifts of both signs in all columns, which the kernels find as well.
        for snr in (0, 4, 40):
            shift = 2 * (snr * (2 / width) ** 0.5 / n) ** 0.5 * (-1) ** np.arange(width)
            noise = np.random.default_rng(0).normal(size=(4, n, width))
            data = noise + y[:, None] * shift

            def fit_all(subsets, kind=kind, data=data, y=y):
                for X in data:
                    KernelSearchCV(kind(), subsets=subsets, random_state=0).fit(X, y)

            both = seconds(lambda: fit_all(True), lambda: fit_all(False), budget=0.7)
            ratios.append(both[0] / both[1])
        row(f"{kind.__name__}, {n}, {width}", *ratios, both[0] / 4)


def scan_of_columns():
    """A two-sample scan of each column of 600 x 50 frames, against ks_2samp; 8 each."""
    row("columns that shift", "scan, ms", "loop, ms", "ratio")
    y = np.arange(600) >= 300
    for count, shift in (0, 0), (1, 0.3), (3, 0.6):
        frames = [
            pd.DataFrame(
                rng.normal(size=(600, 50))
                + shift * y[:, None] * (np.arange(50) < count)
            )
            for rng in map(np.random.default_rng, range(8))
        ]

        def scan(frames=frames):
            for X in frames:
                FeatureSetScan(MMDTwoSample(), random_state=0).fit(X, y)

        def loop(frames=frames):
            for X in frames:
                for _, column in X.items():
                    stats.ks_2samp(column[y], column[~y])

        ours, theirs = seconds(scan, loop)
        row(f"{count}, by {shift}", 125 * ours, 125 * theirs, ours / theirs)


if __name__ == "__main__":
    main(common_problems, raw_problems, perturbed_uniform, level, time, scan_of_columns)
