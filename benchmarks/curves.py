"""Two samples of curves: the experiments of Wynne and Duncan, level, and real data.

Rates are at level 0.05, from 199 permutations.
"""

from functools import partial

import numpy as np
import pandas as pd
from common import SHARED, has_shared, main, margin, rate, repeat, row
from sklearn.gaussian_process.kernels import Matern
from sklearn.pipeline import make_pipeline

from sklearn_kertest import KernelAssociationTest, KernelSearchCV, MMDTwoSample
from sklearn_kertest.datasets import (
    make_higher_order,
    make_mean_shift,
    make_variance_shift,
)
from sklearn_kertest.functional import (
    L2,
    Derivative,
    GPReconstruction,
    curve_kernels,
)
from sklearn_kertest.kernels import Gaussian

NAMES = "ID", "CEXP", "SQR", "FPCA", "COV"


def mmd(rng, kernel=None):
    return MMDTwoSample(kernel, method="permutation", n_resamples=199, random_state=rng)


def search(test):
    return KernelSearchCV(test, {"kernel": curve_kernels()})


def reconstructing_search(test):
    pipeline = make_pipeline(GPReconstruction(), test)
    return KernelSearchCV(pipeline, {"mmdtwosample__kernel": curve_kernels()})


def reconstructing_kernel():
    return Gaussian(transform=make_pipeline(GPReconstruction(), L2()))


def map_pvalues(rng, make, delta):
    X, y = make(delta=delta, random_state=rng)
    grid = {"kernel": curve_kernels(), "regularization": [None, 0.003]}
    tests = [mmd(rng, kernel) for kernel in curve_kernels()]
    tests += [search(mmd(rng)), KernelSearchCV(mmd(rng), grid)]
    pvalues = [test.fit(X, y).pvalue_ for test in tests]
    named = pd.DataFrame(X, columns=np.linspace(0, 1, X.shape[1]))
    return [*pvalues, KernelSearchCV(mmd(rng)).fit(named, y).pvalue_]


def power_table(make, deltas, count, published):
    """Each map, and three searches; `published` has "-" for no figure.

    The searches are over the five maps, over these with and without regularisation,
    and the default one on columns that name the grid.
    """
    row(
        "δ", *NAMES, "search", "with γ", "default", "search/best", "def./best", width=12
    )
    for delta in deltas:
        found = repeat(map_pvalues, count, make, delta)
        rates = rate(found)
        shares = rates[[-3, -1]] / (rates[: len(NAMES)].max() or np.nan)
        row(str(delta), *rates, *(shares if delta != deltas[0] else ()), width=12)
        if delta in published:
            row("  published", *published[delta].split(), width=12)
    print(f"Two standard errors are at most {margin(0.5, len(found)):.3f}.")


def mean_shift():
    """Mean shift: 100 curves a group."""
    power_table(make_mean_shift, [0, 0.5, 1, 1.5, 2], 300, {})


def variance_shift():
    """Variance shift: 25 curves a group."""
    deltas = [1, 1.2, 1.4, 1.6, 1.8, 2]
    pairs = ".05 .05", ".09 .11", ".17 .26", ".34 .47", ".50 .63", ".66 .76"
    published = {
        d: p.replace(" ", " - - - ") for d, p in zip(deltas, pairs, strict=True)
    }
    power_table(make_variance_shift, deltas, 200, published)


def make_reconstructed(**params):
    X, y = make_higher_order(**params)
    prior = GPReconstruction(kernel=Matern(1.0, nu=1.5), noise=1e-3, center=False)
    return prior.fit_transform(X), y


def higher_order():
    """Higher-order difference: 15 curves a group, reconstructed from 20 points."""
    pairs = ".06 .07", ".28 .47", ".88 .97", "1 1", "1 1"
    published = {d: pair.replace(" ", " - - - ") for d, pair in enumerate(pairs)}
    power_table(make_reconstructed, range(5), 200, published)
    print("The groups' noise differs even at δ = 0. With equal noise:")
    power_table(partial(make_reconstructed, noise=0.1), [0], 400, {})


def identifier_pvalues(rng, n_shifted, shift):
    X, y = rng.normal(size=(60, 100)), np.repeat([0, 1], 30)
    X[30:, rng.choice(100, n_shifted, replace=False)] += shift * rng.choice(
        [-1, 1], n_shifted
    )
    X *= rng.lognormal(size=100)
    names = np.sort(rng.choice(10**5, 100, replace=False)), np.arange(1, 101)
    tables = X, *(pd.DataFrame(X, columns=columns) for columns in names)
    search = KernelSearchCV(mmd(int(rng.integers(2**31))))
    return [search.fit(table, y).pvalue_ for table in tables]


def identifiers():
    """The default search on a table whose column names happen to be sorted numbers."""
    row("30 rows a group, 100 columns", "no names", "scattered", "1 to 100")
    for n_shifted, shift in (2, 0.9), (100, 0.15):
        found = repeat(identifier_pvalues, 200, n_shifted, shift)
        row(f"{n_shifted} columns shift by {shift}", *rate(found))
    print(f"Two standard errors are at most {margin(0.5, len(found)):.3f}.")


def density_pvalues(rng):
    X, y = make_higher_order(
        30, delta=0, n_observed=(4, 30), noise=0.1, random_state=rng
    )
    filled = GPReconstruction().fit_transform(X)
    default = KernelSearchCV(make_pipeline(GPReconstruction(), mmd(rng)))
    return [
        mmd(rng, reconstructing_kernel()).fit(X, y).pvalue_,
        reconstructing_search(mmd(rng)).fit(X, y).pvalue_,
        mmd(rng, Gaussian(transform=L2())).fit(filled, y).pvalue_,
        search(mmd(rng)).fit(filled, y).pvalue_,
        default.fit(X[..., None], y).pvalue_,
    ]


def densities():
    """Level with 30 curves of 4 points against 30 of 30 points, with equal noise."""
    found = repeat(density_pvalues, 600)
    row("", "ID", "search", "default", "2 s.e.")
    row("reconstructed by the test", *rate(found)[[0, 1, 4]], margin(0.05, len(found)))
    row("reconstructed beforehand (not valid)", *rate(found)[2:4])


def read(name):
    """The columns that describe the rows, and the curves."""
    frame = pd.read_csv(SHARED / "data" / "curves" / f"{name}.csv")
    is_point = pd.to_numeric(frame.columns, errors="coerce").notna()
    return frame.loc[:, ~is_point], frame.loc[:, is_point]


def growth_pvalues(rng, X, sex, size):
    groups = (np.flatnonzero(sex == label) for label in ("male", "female"))
    rows = np.concatenate([rng.choice(group, size, replace=False) for group in groups])
    # Five against five have 252 arrangements, which this enumerates.
    kernels = Gaussian(transform=L2(X.columns.astype(float))), Gaussian()
    tests = (MMDTwoSample(k, n_resamples=999, random_state=rng) for k in kernels)
    return [t.fit(X.to_numpy()[rows], sex.to_numpy()[rows]).pvalue_ for t in tests]


def growth():
    """Berkeley growth: power of ID on random subsets of the boys and the girls."""
    if not has_shared():
        return
    info, X = read("berkeley_growth")
    row("children a group", "L²", "plain sum", "2 s.e.", "published")
    for size, count, published in (5, 1000, ".54"), (15, 200, "1"):
        found = repeat(growth_pvalues, count, X, info["sex"], size)
        row(str(size), *rate(found), margin(rate(found)[0], len(found)), published)


def report(label, fitted):
    test = getattr(fitted, "best_estimator_", fitted)
    test = test[-1] if hasattr(test, "steps") else test
    chosen = NAMES[fitted.best_index_] if hasattr(fitted, "best_index_") else ""
    row(label, test.snr_, fitted.pvalue_, fitted.pvalue_method_, chosen)


def real_data():
    """Real curves, with the tests' default resampling.

    The MRI/DTI data were collected at Johns Hopkins University and the
    Kennedy-Krieger Institute.
    """
    if not has_shared():
        return
    test = MMDTwoSample(random_state=0)
    row("", "SNR", "p-value", "method", "chosen")
    info, X = read("berkeley_growth")
    report("growth, boys against girls", search(test).fit(X, info["sex"]))

    info, X = read("tecator")
    once = ~X.duplicated()
    for transform in L2(), Derivative(order=2):
        fat = KernelAssociationTest(Gaussian(transform=transform), random_state=0)
        label = f"Tecator fat, {once.sum()} spectra, {transform}"
        report(label, fat.fit(X[once], info["fat"][once]))

    info, X = read("dti_cca")
    first, case = info["visit"] == 1, info["case"]
    label = f"DTI, {first.sum()} first visits, {X[first].isna().sum().sum()} missing"
    report(label, reconstructing_search(test).fit(X[first], case[first]))
    label = f"DTI, {len(X)} visits clustered by subject"
    report(label, reconstructing_search(test).fit(X, case, clusters=info["subject"]))


def cd4():
    """CD4 counts: errors at one hidden point of each curve that has two or more."""
    if not has_shared():
        return
    _, X = read("cd4")
    rng, counts = np.random.default_rng(0), X.to_numpy()
    seen = ~np.isnan(counts)
    rows = np.flatnonzero(seen.sum(axis=1) > 1)
    hidden = rows, np.array([rng.choice(np.flatnonzero(seen[i])) for i in rows])
    rest = counts.copy()
    rest[hidden] = np.nan
    model = GPReconstruction().fit(frame := pd.DataFrame(rest, columns=X.columns))
    months, known = model.grid_, ~np.isnan(rest)
    guesses = {
        "GPReconstruction": model.transform(frame).to_numpy()[hidden],
        "linear interpolation": [
            np.interp(months[j], months[known[i]], rest[i, known[i]])
            for i, j in zip(*hidden, strict=True)
        ],
        "the mean curve": model.mean_[0, hidden[1]],
    }
    row(f"{len(rows)} of {len(X)} curves", "RMSE")
    for name, guess in guesses.items():
        row(name, np.sqrt(np.mean((guess - counts[hidden]) ** 2)))

    def pvalue(rng):
        labels = rng.permutation(len(X)) % 2
        return mmd(rng, reconstructing_kernel()).fit(X, labels).pvalue_

    found = repeat(pvalue, 200)
    row("level of ID on random halves, 2 s.e.", rate(found), margin(0.05, len(found)))


if __name__ == "__main__":
    main(
        mean_shift,
        variance_shift,
        higher_order,
        identifiers,
        densities,
        growth,
        real_data,
        cd4,
    )
