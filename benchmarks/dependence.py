"""Level and power at 0.05 with repeated rows, clusters and strata."""

import itertools
import warnings

import numpy as np
from common import main, rate, repeat, row

from sklearn_kertest import (
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)


def _repeated(rng, kind, d, n_copies, decimals, effect, n=200):
    X = rng.normal(size=(n, d)).round(decimals)
    y = np.arange(n) >= n // 2 if kind is MMDTwoSample else rng.normal(size=n)
    if kind is KSDGoodnessOfFit:
        X, y = X + effect * 0.15, np.zeros(n)
    else:
        X = X + effect * 0.17 * ((y - y.mean()) / y.std())[:, None]
    rows = np.r_[np.arange(n), rng.choice(n, n_copies)]
    search = KernelSearchCV(kind(n_resamples=199), random_state=0)
    found = search.fit(X[rows], y[rows]).pvalue_
    return found, search.fit(X, y).pvalue_ if effect else 1


def copies():
    """Default searches on 200 rows; 1,000 samples for the level, 200 for the power."""
    row("test, columns, copies, decimals", "level", "power", "no copies")
    for kind, *case in [
        (MMDTwoSample, 5, 10, 15),
        (MMDTwoSample, 1, 10, 15),
        (MMDTwoSample, 5, 60, 15),
        (MMDTwoSample, 5, 10, 2),
        (KernelAssociationTest, 5, 10, 15),
        (KSDGoodnessOfFit, 5, 10, 15),
    ]:
        level = rate(repeat(_repeated, 1000, kind, *case, 0))[0]
        power = rate(repeat(_repeated, 200, kind, *case, 1))
        row(", ".join(map(str, [kind.__name__, *case])), level, *power)


# The sizes of each group's clusters; and the least size that a user would keep.
LOPSIDED = {
    "1 and 15 of 13": (lambda r: ([1] + [13] * 7, [13] * 8), 13),
    "1 and 39 of 5": (lambda r: ([1] + [5] * 19, [5] * 20), 5),
    "3 of 1, 13 of 15": (lambda r: ([1] * 3 + [15] * 5, [15] * 8), 15),
    "16 of 5 to 20": (lambda r: r.integers(5, 21, (2, 8)), 1),
    "8 of 5, 8 of 20": (lambda r: ([5] * 8, [20] * 8), 1),
    "5 of 2 to 6, 20 of 6 to 12": (
        lambda r: (r.integers(2, 7, 5), r.integers(6, 13, 20)),
        1,
    ),
}


def _lopsided(rng, design, shift):
    (first, second), least = LOPSIDED[design][0](rng), LOPSIDED[design][1]
    sizes = np.r_[first, second]
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    y = clusters < len(first)
    X, trait = (
        0.3 * rng.normal(size=(len(sizes), d))[clusters] + rng.normal(size=(len(y), d))
        for d in (3, 1)
    )
    X += shift * y[:, None]
    kept = sizes[clusters] >= least

    def pvalue(kind, X, y, rows=slice(None), **params):
        test = kind(n_resamples=199, random_state=0, **params)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return test.fit(X[rows], y[rows], clusters=clusters[rows]).pvalue_

    found = [
        pvalue(MMDTwoSample, X, y),
        pvalue(MMDTwoSample, X, y, method="permutation"),
    ]
    if shift:
        return *found, pvalue(MMDTwoSample, X, y, kept)
    found.append(pvalue(MMDTwoSample, X, y, regularization=0.01))
    return (
        *found,
        pvalue(MMDTwoSample, X > 1.5, y),
        pvalue(KernelAssociationTest, X, trait),
    )


def lopsided_clusters():
    """Few or very unequal clusters; 1,000 samples for the level, 400 for the power."""
    levels = "level", "permuted", "regularised", "rare X", "assoc."
    row("clusters", *levels, "power", "permuted", "by hand", width=28)
    for design in LOPSIDED:
        level = rate(repeat(_lopsided, 1000, design, 0))
        row(design, *level, *rate(repeat(_lopsided, 400, design, 0.4)), width=28)


DESIGNS = {
    "30 and 30 of 1 to 8": lambda r: (r.integers(1, 9, 30), r.integers(1, 9, 30)),
    "15 of 1, 45 of 2 to 8": lambda r: (np.ones(15, int), r.integers(2, 9, 45)),
    "5 of 6 to 12, 40 of 1 to 3": lambda r: (
        r.integers(6, 13, 5),
        r.integers(1, 4, 40),
    ),
}


def _clustered(rng, design, effect, shift):
    first, second = DESIGNS[design](rng)
    clusters = np.repeat(np.arange(len(first) + len(second)), np.r_[first, second])
    y = clusters < len(first)
    X = effect * rng.normal(size=(clusters.max() + 1, 3))[clusters] + rng.normal(
        size=(len(y), 3)
    )
    X = X / np.hypot(1, effect)
    rare = X[:, :1] > 1.5
    tests = [
        MMDTwoSample(random_state=rng).fit(X + shift * y[:, None], y, clusters=c)
        for c in (clusters, None)
    ]
    stein = KSDGoodnessOfFit(random_state=rng).fit(X + shift / 2, clusters=clusters)
    sparse = MMDTwoSample(random_state=rng).fit(rare, y, clusters=clusters)
    return tests[0].pvalue_, stein.pvalue_, sparse.pvalue_, tests[1].pvalue_


def clusters():
    """Clusters of unequal size; 1,000 samples for the level, 200 for the power."""
    row(
        "design, cluster sd over row sd",
        "MMD level",
        "KSD level",
        "rare X",
        "ignored",
        "MMD power",
        "KSD power",
    )
    for design, effect in itertools.product(DESIGNS, (0.3, 2.0)):
        level = rate(repeat(_clustered, 1000, design, effect, 0))
        power = rate(repeat(_clustered, 200, design, effect, 0.5))
        row(f"{design}, {effect}", *level, *power[:2])


def _stratified(rng, effect):
    """Six batches that move X, the share of cases and the mean of a trait."""
    batch = np.repeat(np.arange(6), 20)
    case, trait = rng.random(120) < 0.15 + 0.14 * batch, rng.normal(batch / 2)
    X = rng.normal(size=(120, 3)) + batch[:, None] / 2
    return [
        kind(random_state=rng)
        .fit(X + effect * size * y[:, None], y, strata=strata)
        .pvalue_
        for strata in (batch, None)
        for kind, y, size in (
            (MMDTwoSample, case, 1),
            (KernelAssociationTest, trait, 0.4),
        )
    ]


def strata():
    """Strata that confound; 2,000 samples for the level, 200 for the power."""
    row("", "MMD", "assoc.", "MMD, none", "assoc., none")
    for name, count, effect in (
        ("level", 2000, 0),
        ("power, with the confounding", 200, 0.5),
        ("power, against it", 200, -0.5),
    ):
        row(name, *rate(repeat(_stratified, count, effect)))


if __name__ == "__main__":
    main(copies, lopsided_clusters, clusters, strata)
