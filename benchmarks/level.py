"""How often true null hypotheses are rejected."""

import itertools

import numpy as np
from common import has_shared, main, margin, rate, repeat, row
from real_data import go_sets, liver
from scipy import special, stats
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)

RESPONSES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "binary": lambda rng, n: rng.permutation(n) < n // 3,
}
FEATURES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "sparse": lambda rng, shape: rng.binomial(2, 0.05, shape),
}
SETTINGS = list(itertools.product((24, 100), RESPONSES, FEATURES))


def _many_sets(rng, n, response, features):
    """A scan gives each set the single test's p-value, and is much quicker."""
    sets = dict(enumerate(np.arange(1000).reshape(200, 5)))
    scan = FeatureSetScan(sets=sets, alpha=0.5, random_state=rng)
    scan.fit(FEATURES[features](rng, (n, 1000)), RESPONSES[response](rng, n))
    pvalues = scan.results_["pvalue"][scan.results_["skipped"] == ""]
    return rate(pvalues, 0.05), rate(pvalues, 0.001)


def default_method():
    """The default association test: 200 responses, each on 200 sets of 5 columns."""
    row("n, response, X", "at 0.05", "2 s.e.", "at 0.001", "2 s.e.")
    for setting in SETTINGS:
        rates = repeat(_many_sets, 200, *setting)
        cells = np.column_stack([rates.mean(axis=0), 2 * stats.sem(rates)]).ravel()
        row(", ".join(map(str, setting)), *cells)


LEVELS = np.array([1e-2, 1e-3, 1e-4, 1e-5])


def _true_levels(rng, n, response, features):
    """The share of 2 million permutations that each analytic method would reject."""
    X, y = FEATURES[features](rng, (n, 5)), RESPONSES[response](rng, n)
    fit = {
        method: KernelAssociationTest(method=method).fit(X, y)
        for method in ("pearson3", "satterthwaite")
    }
    null = KernelAssociationTest(
        method="permutation", n_resamples=2 * 10**6, random_state=rng
    )
    snr = null.fit(X, y).null_distribution_ * null.snr_ / null.statistic_
    # Neither law's shape changes under permutation, so one fit gives it.
    test = fit["pearson3"]
    shapes = np.linspace(0.01, 12, 2400)
    gaps = np.abs(stats.pearson3.sf(test.snr_, shapes) - test.pvalue_)
    nearby = np.abs(shapes - stats.skew(snr)) < 0.1 * stats.skew(snr) + 0.02
    critical = stats.pearson3.isf(LEVELS, shapes[nearby][gaps[nearby].argmin()])

    test = fit["satterthwaite"]
    K, z = test.kernel_(X), stats.zscore(y * 1.0, ddof=1)
    sums = K.sum(axis=1) - K.diagonal()
    K += sums.sum() / (n * (n - 1)) - (sums[:, None] + sums) / (n - 1)
    deviation = test.statistic_ * n * (n - 1) / test.snr_
    df = 2 * (np.trace(K) * (n - 1) / n / deviation) ** 2
    np.fill_diagonal(K, 0)
    permuted = (rng.permuted(np.tile(z, (20000, 1)), axis=1) for _ in range(100))
    he = np.concatenate([np.vecdot(w @ K, w) for w in permuted]) / deviation
    return [
        np.mean(snr[:, None] >= critical, axis=0),
        np.mean(
            he[:, None] >= (stats.chi2.isf(LEVELS, df) - df) / (2 * df) ** 0.5, axis=0
        ),
        np.mean(he[:, None] >= stats.norm.isf(LEVELS), axis=0),
    ]


def analytic_methods():
    """True over nominal level: median and worst of 9 settings, 2 data sets each."""
    row("", *(f"{level:g}" for level in LEVELS))
    for n in (24, 100):
        ratios = np.array(
            [
                repeat(_true_levels, 2, *s).mean(axis=0) / LEVELS
                for s in SETTINGS
                if s[0] == n
            ]
        )
        for number, method in enumerate(("pearson3", "satterthwaite", "normal")):
            row(f"n = {n}, {method}, median", *np.median(ratios[:, number], axis=0))
            row(f"n = {n}, {method}, worst", *ratios[:, number].max(axis=0))


def _fit_pvalue(rng, kind, n):
    target, X = None, rng.normal(size=(n, 5))
    if kind == "gamma":
        target, X = stats.gamma(3), rng.gamma(3, size=(n, 1))
    elif kind != "normal":
        mixture = GaussianMixture(2, random_state=0).fit(
            np.random.default_rng(0).normal(size=(200, 2))
            + np.repeat([0, 3], 100)[:, None]
        )
        seed = int(rng.integers(2**31))
        X = rng.permutation(mixture.set_params(random_state=seed).sample(n)[0])
        target = FrozenEstimator(mixture) if kind == "mixture" else GaussianMixture(2)
    test = KSDGoodnessOfFit(target, random_state=rng)
    if kind == "mixture family":
        test.set_params(method="wild", n_resamples=19)
    return test.fit(X).pvalue_


def goodness_of_fit():
    """KSD by default; the family of mixtures with 19 refits."""
    row("target, n", "data sets", "at 0.05", "2 s.e.", "at 0.001")
    cases = [
        *itertools.product(("normal", "gamma", "mixture"), (24, 100), [8000]),
        ("mixture family", 100, 1000),
    ]
    for kind, n, count in cases:
        p = repeat(_fit_pvalue, count, kind, n)
        row(f"{kind}, {n}", len(p), rate(p), margin(0.05, len(p)), rate(p, 0.001))


def _search_pvalue(rng, test, options):
    X, y = rng.normal(size=(40, 4)), np.arange(40) % 2
    estimator = {
        "association": KernelAssociationTest(),
        "two-sample": MMDTwoSample(),
        "KSD": KSDGoodnessOfFit(serial=False),
        "SelectKBest": make_pipeline(
            SelectKBest(k=3), MMDTwoSample(method="permutation", n_resamples=19)
        ),
    }[test]
    grid = None
    if test == "association":
        y = rng.lognormal(size=40)
    elif test == "SelectKBest":
        X, grid = rng.normal(size=(40, 30)), {"mmdtwosample__kernel__factor": [0.5, 1]}
    if options is None:
        return (
            estimator.set_params(mmdtwosample__random_state=rng).fit(X, y)[-1].pvalue_
        )
    return (
        KernelSearchCV(estimator, grid, random_state=rng, **options).fit(X, y).pvalue_
    )


def searches():
    """Searches on 2,000 null data sets of 40 rows (2 s.e. is 0.010)."""
    calibrations = [
        {},
        {"calibration": "split"},
        {"calibration": "multisplit", "n_splits": 5},
    ]
    row("", "resampling", "split", "multisplit")
    for test in ("association", "two-sample", "KSD", "SelectKBest"):
        row(test, *(rate(repeat(_search_pvalue, 2000, test, o)) for o in calibrations))
    for option in ({"selection": "stability"}, {"scoring": "power"}):
        found = (
            repeat(_search_pvalue, 2000, "association", o | option)
            for o in calibrations[:2]
        )
        row(f"association, {option}", *map(rate, found))
    row(
        "SelectKBest in a plain Pipeline",
        rate(repeat(_search_pvalue, 500, "SelectKBest", None)),
    )


def _confounded(rng, n, errors, methods):
    """Two covariates drive both X and y."""
    Z = np.column_stack([rng.normal(size=n), rng.integers(2, size=n)])
    X = rng.normal(size=(n, 5)) + Z @ [[1.0] * 5, [1.0, -1, 1, -1, 0]]
    mean, noise = Z @ [1.0, 1.0], rng.normal(size=n)
    y = {
        "normal": 2 * mean + noise,
        "lognormal": 2 * mean + np.exp(noise),
        "spread with a covariate": 2 * mean + noise * np.exp(Z[:, 0] / 2),
        "binary": rng.random(n) < special.expit(mean - 0.5),
        "three classes": np.digitize(mean + rng.logistic(size=n), [-0.3, 1.3]).astype(
            str
        ),
    }[errors]
    tests = (
        KernelAssociationTest(method=m, n_resamples=999, random_state=rng)
        for m in methods
    )
    return [test.fit(X, y, covariates=Z).pvalue_ for test in tests]


def covariates():
    """Confounding covariates, 4,000 data sets (2 s.e. is 0.007 and 0.003)."""
    row("n, errors", "auto 0.05", "auto 0.01", "wild 0.05", "wild 0.01")
    for n, errors in itertools.product(
        (24, 100), ("normal", "lognormal", "spread with a covariate")
    ):
        p = repeat(_confounded, 4000, n, errors, ("auto", "wild"))
        row(f"{n}, {errors}", *np.column_stack([rate(p), rate(p, 0.01)]).ravel())
    for errors in ("binary", "three classes"):
        p = repeat(_confounded, 4000, 100, errors, ("auto",))
        row(f"100, {errors}", *rate(p), *rate(p, 0.01))


def _in_bins(rng, design):
    n, rows = 1200, np.arange(1200)
    X, y = rng.lognormal(size=(n, 3)), rng.lognormal(size=n)
    if design in ("lognormal", "binary", "three classes"):
        return _confounded(rng, n, design, ["auto"])[0]
    if design.endswith("rows"):
        n_classes, n = {
            "2 classes, 650 rows": (2, 650),
            "5 classes, 520 rows": (5, 520),
        }[design]
        return MMDTwoSample(random_state=rng).fit(X[:n], rows[:n] % n_classes).pvalue_
    if design == "KSD":
        return KSDGoodnessOfFit(random_state=rng).fit(np.log(X)).pvalue_
    strata = {"6 strata": rows % 6, "pairs": rows // 2}.get(design)
    if strata is not None:
        X, y = X + np.cos(strata)[:, None], y + np.cos(strata)
    y = rows % 8 == 0 if design == "one row in 8" else y
    return KernelAssociationTest(random_state=rng).fit(X, y, strata=strata).pvalue_


def many_rows():
    """Tables of bins, on 4,000 data sets of 1,200 rows (2 s.e. is 0.007 and 0.003)."""
    row("", "at 0.05", "at 0.01")
    plain = ["skewed", "one row in 8", "6 strata", "pairs", "KSD"]
    plain += ["2 classes, 650 rows", "5 classes, 520 rows"]
    for design in [*plain, "lognormal", "binary", "three classes"]:
        p = repeat(_in_bins, 4000, design)
        row(
            design + ", with covariates" * (design not in plain), rate(p), rate(p, 0.01)
        )


def _any_discovery(rng, X, y, sets):
    scan = FeatureSetScan(sets=sets, min_size=5, random_state=rng)
    return scan.fit(X, rng.permutation(y)).results_["reject"].any()


def shuffled_liver():
    """The share of shuffles of liver glucose with any GO set found at FDR 0.05."""
    if has_shared():
        X, y = liver()
        found = repeat(_any_discovery, 200, X, y.to_numpy(), go_sets())
        row(
            "shuffles, share, 2 s.e.",
            len(found),
            found.mean(),
            margin(0.05, len(found)),
        )


if __name__ == "__main__":
    main(
        default_method,
        analytic_methods,
        goodness_of_fit,
        searches,
        covariates,
        many_rows,
        shuffled_liver,
    )
