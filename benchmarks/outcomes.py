"""Relatives, survival and distances: levels, and results on real data."""

import numpy as np
import pandas as pd
from common import SHARED, has_shared, main, rate, repeat, row
from real_data import GENOTYPES, lct
from scipy import sparse

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    MMDTwoSample,
)
from sklearn_kertest.io import read_plink
from sklearn_kertest.kernels import Distance, Linear, Variants

OUTCOMES = SHARED / "data" / "outcomes"


def _polygenic_scan(rng, estimator, n_sets, source, has_kinship):
    """Sets of 10 neighbouring markers on chromosome 1, for a heritability of 0.5."""
    mice = read_plink(GENOTYPES / "mice")
    is_tested = mice.chromosomes == "1"
    if source == "pedigree":
        kinship = sparse.load_npz(GENOTYPES / "mice_kinship.npz")
        root = np.linalg.cholesky(kinship.toarray() + 1e-9 * np.eye(len(mice)))
    else:
        root = np.asarray(mice[:, ~is_tested])
        root = np.nan_to_num((root - np.nanmean(root, 0)) / np.nanstd(root, 0))
        kinship = root @ root.T
    genetic, sex = root @ rng.normal(size=root.shape[1]), rng.random(len(mice)) < 0.5
    y = genetic / genetic.std() + 0.5 * sex + rng.normal(size=len(mice))
    starts = 10 * rng.choice(is_tested.sum() // 10, n_sets, replace=False)
    sets = {start: np.arange(start, start + 10) for start in starts}
    scan = FeatureSetScan(estimator, sets, random_state=rng)
    X = np.asarray(mice[:, is_tested])
    scan.fit(X, y, covariates=sex, kinship=kinship if has_kinship else None)
    return scan.results_["pvalue"]


def relatives():
    """The mice under a polygenic null: rejections, and those without kinship"""
    if not has_shared():
        return
    variants = KernelAssociationTest(Variants(beta=(1, 1)))
    row("", "tests", 0.05, "its error", 0.01, "without")
    for source, name, estimator, n_sets in (
        ("pedigree", "Variants", variants, 40),
        ("pedigree", "search of Variants", KernelSearchCV(variants), 40),
        ("pedigree", "Linear", KernelAssociationTest(Linear()), 20),
        ("pedigree", "default kernel", KernelAssociationTest(), 8),
        ("other chromosomes", "Variants", variants, 40),
    ):
        p = repeat(_polygenic_scan, 100, estimator, n_sets, source, True)
        without = repeat(_polygenic_scan, 20, estimator, n_sets, source, False)
        error = 2 * rate(p.T).std() / len(p) ** 0.5
        p = p.ravel()
        row(
            f"{source}, {name}",
            len(p),
            rate(p),
            error,
            rate(p, 0.01),
            rate(without.ravel()),
        )


def survival_of(rng, log_hazard, log_censoring, step=None):
    times = rng.exponential(np.exp(-log_hazard)) ** 0.7
    ends = rng.exponential(np.exp(-log_censoring)) ** 0.7
    if step is not None:
        times, ends = (np.ceil(a / step) for a in (times, ends))
    return pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})


def _censored(rng, n, design, is_search, effect):
    X, z = rng.normal(size=(n, 5)), rng.normal(size=n)
    hazard, metadata = effect * X[:, 1] * (200 / n) ** 0.5, {}
    if design != "plain":
        X[:, :2] += 0.5 * np.c_[z, z * z]
        hazard, metadata = hazard + 0.5 * z + 0.3 * z * z, {"covariates": z}
    if design == "ties and strata":
        metadata["strata"] = strata = rng.integers(4, size=n)
        X, hazard = X + 0.3 * strata[:, None], hazard + 0.5 * strata - 0.75
    y = survival_of(rng, hazard, X[:, 0] - 0.5, 0.25 if "strata" in metadata else None)
    test = KernelAssociationTest(random_state=rng)
    return (KernelSearchCV(test) if is_search else test).fit(X, y, **metadata).pvalue_


def _followed_carriers(rng, estimator, censoring, effect):
    """The carriers of a window's variants under 0.1% are followed otherwise."""
    X, windows, covariates = lct()
    calls = X[:, list(windows.values())[rng.integers(len(windows))]]
    calls = calls[:, np.nanmean(calls, axis=0) <= 0.002]
    carries, age = np.nansum(calls, axis=1) > 0, (covariates[:, 0] - 50) / 20
    y = survival_of(rng, age + effect * carries, 1 + censoring * carries)
    estimator.set_params(random_state=rng)
    return estimator.fit(calls, y, covariates=covariates).pvalue_


def _few_events(rng, estimator, n_carriers):
    """One in twenty has an event before the end. Each variant has one carrier."""
    times = rng.exponential(size=1200)
    y = pd.DataFrame({"time": times.clip(max=0.05), "event": times < 0.05})
    return (
        estimator.set_params(random_state=rng).fit(np.eye(1200, n_carriers), y).pvalue_
    )


def survival():
    """Censoring that depends on X: the level in 2,000 data sets, the power in 200"""
    row("", "level", "power")
    for n, design, is_search in (
        *(
            (200, design, False)
            for design in ("plain", "confounded", "ties and strata")
        ),
        *((200, design, True) for design in ("plain", "ties and strata")),
        (1500, "confounded", False),
    ):
        level = rate(repeat(_censored, 2000, n, design, is_search, 0.0))
        power = rate(repeat(_censored, 200, n, design, is_search, 0.35))
        row(f"{'search' if is_search else 'test'}, n = {n}, {design}", level, power)
    test = KernelAssociationTest(Variants())
    for name, estimator in ("Variants", test), ("their search", KernelSearchCV(test)):
        for n_carriers in 2, 10:
            level = rate(repeat(_few_events, 2000, estimator, n_carriers))
            row(f"{name}, few events, {n_carriers} carriers", level)
        if not has_shared():
            continue
        for how, censoring in ("longer", -3), ("as long", 0), ("shorter", 1):
            level = rate(repeat(_followed_carriers, 2000, estimator, censoring, 0.0))
            power = rate(repeat(_followed_carriers, 200, estimator, censoring, 0.7))
            row(f"{name}, carriers followed {how}", level, power)


def real():
    """P-values for the breast tumours and the throat microbiome"""
    if not has_shared():
        return
    table = pd.read_csv(OUTCOMES / "nki70.csv")
    y, clinical, genes = table.iloc[:, :2], table.iloc[:, 2:7], table.iloc[:, 7:]
    test = KernelAssociationTest(random_state=0)
    row("", "alone", "adjusted")
    for name, estimator in ("test", test), ("search", KernelSearchCV(test)):
        found = (
            estimator.fit(genes, y, covariates=z).pvalue_ for z in (None, clinical)
        )
        row(f"70 genes and survival, {name}", *found)
    scan = FeatureSetScan(test, {"all": genes.columns}).fit(
        genes, y, covariates=clinical
    )
    print("leading:", scan.results_["leading"][0])

    traits, counts, unifrac = (
        pd.read_csv(OUTCOMES / f"throat_{name}.csv", index_col=0)
        for name in ("traits", "otu", "unifrac_weighted")
    )
    for name, X, metric in (
        (
            "Bray–Curtis of proportions",
            counts.div(counts.sum(axis=1), axis=0),
            "braycurtis",
        ),
        ("Bray–Curtis of raw counts", counts, "braycurtis"),
        ("weighted UniFrac", unifrac, "precomputed"),
    ):
        smokes, kernel = traits["SmokingStatus"], Distance(metric)
        alone = MMDTwoSample(kernel, random_state=0).fit(X, smokes)
        test.set_params(kernel=kernel).fit(X, smokes, covariates=traits[["Age", "Sex"]])
        row(f"smoking, {name}", alone.pvalue_, test.pvalue_)


if __name__ == "__main__":
    main(relatives, survival, real)
