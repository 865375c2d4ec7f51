"""Small p-values against the truth, and the power of bins against that of rows."""

import itertools
from pathlib import Path

import numpy as np
from common import main, rate, repeat, row
from scipy import stats
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_kertest import FeatureSetScan, KernelAssociationTest, KernelSearchCV
from sklearn_kertest.kernels import Gaussian, Linear

CASES = Path(__file__).resolve().parents[1] / "tests" / "data" / "tail_cases.npz"
SEEDS = 200


def header():
    row("", "truth", "median", "too small", "level", "5%", "95%", width=40)


def report(name, truth, pvalues):
    """Ratios to the truth. The mean of truth / p is true over nominal level."""
    ratios = pvalues / truth
    too_small, level = np.mean(ratios < 0.1), np.mean(1 / ratios)
    spread = np.quantile(ratios, [0.05, 0.95])
    row(name, truth, np.median(ratios), too_small, level, *spread, width=40)


def single(rng, kernel, X, y):
    return KernelAssociationTest(kernel, random_state=rng).fit(X, y).pvalue_


def reference_cases():
    cases = np.load(CASES)
    for k, truth in enumerate(cases["pvalue"]):
        X, kernel = cases[f"X{k}"], Gaussian(cases["length_scale"][k])
        yield f"case {k}, {X.shape}", truth, kernel, X, cases[f"y{k}"]


def reference():
    """Nine cases whose p-values are known from long runs."""
    header()
    for name, truth, *problem in reference_cases():
        report(name, truth, repeat(single, SEEDS, *problem))


def form_by_overlap(n, n_carriers, n_cases, with_diagonal=False):
    """For binary x and y: each overlap, its probability, and the SNR that it gives."""
    overlaps = np.arange(min(n_carriers, n_cases) + 1)
    chances = stats.hypergeom(n, n_carriers, n_cases).pmf(overlaps)
    a, b, m, k = overlaps, n_carriers - overlaps, n_cases, n - n_cases
    mmd = a * (a - 1) / m / (m - 1) + b * (b - 1) / k / (k - 1) - 2 * a * b / m / k
    if with_diagonal:
        # What the carriers' own squared weights add, on the scale of MMD².
        own = (a - n_carriers * m / n) * (k - m) * (n - 1) / (m * k)
        mmd = mmd + own * (n - 2) / (n * (m - 1) * (k - 1))
    return overlaps, chances, mmd / np.sqrt(chances @ mmd**2)


def binary_case(n, n_carriers, n_cases, near):
    overlaps, chances, snr = form_by_overlap(n, n_carriers, n_cases)
    tails = np.array([chances[snr >= value - 1e-9].sum() for value in snr])
    above = (overlaps > n_carriers * n_cases / n) & (tails > 0)
    overlap = overlaps[above][np.abs(np.log(tails[above] / near)).argmin()]
    x = np.zeros((n, 1))
    x[:overlap] = x[n_cases : n_cases + n_carriers - overlap] = 1
    return tails[overlap], x, np.arange(n) < n_cases


def hypergeometric():
    """One binary column and a binary response: rows, carriers and cases."""
    header()
    shapes = [(100, 50, 50), (400, 12, 40), (1000, 20, 20), (3000, 30, 150)]
    shapes += [(500, 6, 6)]
    shapes += [(2000, 800, 1000), (6000, 1500, 1800)]
    for shape, near in itertools.product(shapes, (1e-5, 1e-8, 1e-11)):
        truth, x, y = binary_case(*shape, near)
        report(str(shape), truth, repeat(single, SEEDS, None, x, y))


def search(rng, X, y):
    grid = {"kernel": [Linear(weights) for weights in np.eye(X.shape[1])]}
    fitted = KernelSearchCV(KernelAssociationTest(), grid, random_state=rng).fit(X, y)
    return fitted.pvalue_


def maxima():
    """The larger SNR of a balanced column and of a flag with few carriers."""
    header()
    n = 400
    for n_flags, n_cases, near in itertools.product(
        (5, 12), (40, 120), (1e-5, 1e-8, 1e-11)
    ):
        _, smooth, y = binary_case(n, n // 2, n_cases, near)
        flag = np.zeros(n)
        flag[np.flatnonzero((smooth[:, 0] == 0) & ~y)[:n_flags]] = 1
        # No row is in both, so the two overlaps are jointly hypergeometric.
        first = form_by_overlap(n, n // 2, n_cases)
        # Linear keeps its diagonal on a column that is nearly constant.
        second = form_by_overlap(n, n_flags, n_cases, with_diagonal=True)
        a, b = np.meshgrid(first[0], second[0], indexing="ij")
        law = stats.multivariate_hypergeom([n // 2, n_flags, n // 2 - n_flags], n_cases)
        chances = np.nan_to_num(law.pmf(np.stack([a, b, n_cases - a - b], axis=-1)))
        largest = np.maximum(first[2][a], second[2][b])
        truth = chances[largest >= largest[int(smooth[y].sum()), 0] - 1e-9].sum()
        pvalues = repeat(search, SEEDS, np.c_[smooth, flag], y)
        report(f"{n_flags} carriers, {n_cases} cases, {near:g} alone", truth, pvalues)


def in_a_scan(rng, kernel, X, y):
    sets = {"tested": range(X.shape[1])} | {k: [X.shape[1] + k] for k in range(64)}
    scan = FeatureSetScan(KernelAssociationTest(kernel), sets, min_size=1, alpha=0.5)
    X = np.c_[X, rng.normal(size=(len(X), 64))]
    return scan.set_params(random_state=rng).fit(X, y).results_["pvalue"][0]


def rough():
    """The same cases among 64 null sets, far below the threshold of 0.5 / 65."""
    header()
    for name, truth, *problem in reference_cases():
        report(name, truth, repeat(in_a_scan, SEEDS // 2, *problem))
    for near in (1e-7, 1e-10):
        truth, x, y = binary_case(400, 12, 40, near)
        report("(400, 12, 40)", truth, repeat(in_a_scan, SEEDS // 2, None, x, y))


def by_rows(rng, K, y, n_draws):
    """A plain test that permutes every row, and stops at its hundredth hit."""
    np.fill_diagonal(K, 0)
    sums, n = K.sum(axis=1), len(K)
    K -= (sums[:, None] + sums) / (n - 2) - sums.sum() / (n - 1) / (n - 2)
    np.fill_diagonal(K, 0)
    K, z = K.astype("f"), y.astype("f")

    def forms(w):
        if 0 < z.sum() == np.count_nonzero(z) < n / 10:
            # The rows of K add up to zero, so only those of the rare class count.
            cases = np.nonzero(w)[1].reshape(len(w), -1)
            return K[cases[:, :, None], cases[:, None]].sum(axis=(1, 2))
        return np.vecdot((w - z.mean()) @ K, w - z.mean())

    observed, hits, drawn = forms(z[None])[0], 0, 0
    while drawn < n_draws and hits < 100:
        values = forms(rng.permuted(np.tile(z, (200, 1)), axis=1))
        hits += np.sum(values >= observed - 1e-4 * values.std())
        drawn += 200
    return (1 + hits) / (1 + drawn)


def both(rng, n, kind, n_draws):
    X = rng.normal(size=(n, 5))
    signal = 2.9 * X[:, 0] / n**0.5
    if kind == "balanced":
        y = 1.3 * signal + rng.normal(size=n) > 0
    elif kind == "rare class":
        y = 2 * signal + rng.normal(size=n) > 1.65
    elif kind == "skewed":
        y = np.exp(1.3 * signal + rng.normal(size=n))
    else:
        X = (rng.random((n, 5)) < 8 / n) * 1.0
        y = rng.random(n) < np.where(X.any(axis=1), 0.25, 0.03)
    test = KernelAssociationTest(Gaussian(3.0), n_resamples=n_draws, random_state=rng)
    plain = by_rows(rng, rbf_kernel(X, gamma=1 / 18), y, n_draws)
    return test.fit(X, y).pvalue_, plain


def power():
    """The default test, and a plain permutation of rows on the same data sets."""
    row("", "level", "default", "plain", "difference", "its error", width=40)
    kinds = ["balanced", "rare class", "skewed", "rare values and class"]
    for n, kind in itertools.product((700, 3000), kinds):
        level, n_draws = (0.001, 9999) if "values" in kind else (0.05, 999)
        pvalues = repeat(both, 1000 if n < 1000 else 600, n, kind, n_draws)
        gains = np.diff((pvalues <= level)[:, ::-1] * 1.0)
        cells = level, *rate(pvalues, level), gains.mean(), 2 * stats.sem(gains[:, 0])
        row(f"N = {n:,}, {kind}", *cells, width=40)


if __name__ == "__main__":
    main(reference, hypergeometric, maxima, rough, power)
