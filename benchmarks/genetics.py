"""Rare variants: agreement with R's SKAT, level, power and speed.

The parts that run R need ``Rscript`` with the package SKAT (conda-forge's r-skat).
"""

import multiprocessing
import os
import resource
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import create_bed
from common import SHARED, has_shared, main, options, rate, repeat, row
from real_data import COVARIATES, GENOTYPES, lct
from scipy import optimize, special
from threadpoolctl import threadpool_limits

from sklearn_kertest import FeatureSetScan, KernelAssociationTest, KernelSearchCV
from sklearn_kertest.io import read_plink
from sklearn_kertest.kernels import Variants

TRAITS = "normal", "lognormal", "1:20", "1:100"
# The effect of a variant of frequency 1%, for one sign and for both. They put the power
# of SKAT-O in the middle of its range.
EFFECTS = {"normal": (0.55, 0.75), "1:20": (1.4, 2.2), "1:100": (2.0, 2.8)}


def search():
    return KernelSearchCV(KernelAssociationTest(Variants()))


def trait(rng, kind, covariates, effect=0.0):
    z = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0)
    index, noise = z[:, :3] @ [0.3, 0.25, 0.3] + effect, rng.normal(size=len(z))
    if ":" not in kind:
        return index + (noise if kind == "normal" else np.exp(noise))
    share = 1 / (1 + int(kind[2:]))
    shift = optimize.brentq(lambda a: special.expit(a + index).mean() - share, -99, 9)
    return (rng.random(len(z)) < special.expit(shift + index)).astype(int)


def run_r(covariates, traits, genes, jobs):
    """The p-value and seconds of SKAT-O for each pair of a trait and a gene."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pd.DataFrame(covariates).to_csv(folder / "covariates.csv", index=False)
        frame = pd.DataFrame(np.transpose(traits)).add_prefix("y")
        frame.to_csv(folder / "traits.csv", index=False)
        for number, calls in genes.items():
            calls.T.astype(float).tofile(folder / f"g{number}")
        lines = [(f"y{y}", f"g{gene}") for y, gene in jobs]
        pd.DataFrame(lines, columns=["trait", "gene"]).to_csv(folder / "jobs.csv")
        script = Path(__file__).with_name("skat.R")
        # Idle threads of its BLAS would count as time.
        serial = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run(
            ["Rscript", script, folder], check=True, capture_output=True, env=serial
        )
        return np.loadtxt(folder / "found.csv", delimiter=",", ndmin=2).T


def has_r():
    if shutil.which("Rscript") is None:
        print("skipped: needs Rscript with the package SKAT")
    return shutil.which("Rscript") is not None


def reference():
    """The largest gap from R's p-values, in six windows"""
    if not has_shared():
        return
    table = pd.read_csv(GENOTYPES / "lct_traits.tsv", sep="\t", index_col="IID")
    expected = pd.read_csv(SHARED / "reference" / "skat_lct.csv")
    row("", "SKAT", "burden")
    warnings.filterwarnings("ignore", 'method="skat" is unreliable')
    for name, own in expected.groupby("trait"):
        gaps, sets = [], {window: lct()[1][window] for window in own["set"]}
        for rho, column in (0, "p_skat"), (1, "p_burden"):
            test = KernelAssociationTest(Variants(rho=rho), method="skat")
            scan = FeatureSetScan(test, sets)
            scan.fit(
                read_plink(GENOTYPES / "lct"), table[name], covariates=table[COVARIATES]
            )
            gaps.append(np.abs(scan.results_["pvalue"] - own[column]).max())
        row(name, *gaps)


def _null_scan(rng, kind, estimator):
    X, windows, covariates = lct()
    # Each window also with its variants under 1% and 0.1%, where tails are hardest.
    frequency = np.minimum(f := np.nanmean(X, axis=0) / 2, 1 - f)
    sets = {
        (name, most): own[frequency[own] <= most]
        for name, own in windows.items()
        for most in (0.5, 0.01, 0.001)
    }
    scan = FeatureSetScan(estimator, sets, random_state=rng)
    return scan.fit(X, trait(rng, kind, covariates), covariates=covariates).results_[
        "pvalue"
    ]


def level():
    """Rejections of true nulls over the level, in 204 sets for each trait"""
    if not has_shared():
        return
    levels = 0.05, 1e-2, 1e-3, 1e-4
    row("", "tests", *levels, "at 1e-4")
    for kind in TRAITS:
        for name, estimator in ("test", search().estimator), ("search", search()):
            p = repeat(_null_scan, 500, kind, estimator).ravel()
            ratios = (rate(p, alpha) / alpha for alpha in levels)
            row(f"{kind}, {name}", len(p), *ratios, np.sum(p <= 1e-4))


def effect_case(rng, kind, has_both_signs):
    """A window in which three in ten of the variants under 3% act, the rarer more."""
    X, windows, covariates = lct()
    window = rng.integers(len(windows))
    calls = X[:, list(windows.values())[window]]
    frequency = np.nanmean(calls, axis=0) / 2
    counts = np.nan_to_num(np.where(frequency > 0.5, 2 - calls, calls))
    frequency = np.minimum(frequency, 1 - frequency)
    acts = (frequency > 0) & (frequency < 0.03) & (rng.random(len(frequency)) < 0.3)
    effects = acts * EFFECTS[kind][has_both_signs] * -np.log10(frequency + 1e-9) / 2
    effects *= rng.choice([-1, 1], len(effects)) if has_both_signs else 1
    return window, calls, trait(rng, kind, covariates, counts @ effects)


def _our_power(rng, kind, has_both_signs):
    _, calls, y = effect_case(rng, kind, has_both_signs)
    fitted = search().set_params(random_state=rng).fit(calls, y, covariates=lct()[2])
    return fitted.pvalue_


def _their_power(rng, kind, has_both_signs):
    """For the 50 cases that follow from this generator's seed."""
    first = 50 * rng.bit_generator.seed_seq.entropy
    seeds = map(np.random.default_rng, range(first, first + 50))
    windows, genes, traits = zip(
        *(effect_case(s, kind, has_both_signs) for s in seeds), strict=True
    )
    genes = dict(zip(windows, genes, strict=True))
    return run_r(lct()[2], traits, genes, enumerate(windows))[0]


def power():
    """Power at 2.5e-6 on 400 traits, against SKAT-O (robust for classes)"""
    if not (has_shared() and has_r()):
        return
    row("", "search", "SKAT-O", "difference", "its error", "R failed")
    for kind in EFFECTS:
        for has_both_signs in False, True:
            theirs = repeat(_their_power, 8, kind, has_both_signs).ravel()
            ours = repeat(_our_power, len(theirs) / options.scale, kind, has_both_signs)
            gaps = 1.0 * (ours <= 2.5e-6) - (theirs <= 2.5e-6)
            row(
                f"{kind}, {'both signs' if has_both_signs else 'one sign'}",
                *rate(np.c_[ours, theirs], 2.5e-6),
                gaps.mean(),
                2 * gaps.std() / len(gaps) ** 0.5,
                np.isnan(theirs).sum(),
            )


def _null_cases(rng, kind):
    """The search's p-values, and SKAT-O's wherever those are under 0.003."""
    (X, windows, covariates), ours, traits, jobs = lct(), [], [], []
    for number in range(100):
        traits.append(y := trait(rng, kind, covariates))
        scan = FeatureSetScan(
            KernelSearchCV(KernelAssociationTest(Variants(), n_resamples=2000)),
            windows,
            random_state=rng,
        )
        ours.append(scan.fit(X, y, covariates=covariates).results_["pvalue"])
        jobs += [(number, window) for window in np.flatnonzero(ours[-1] < 0.003)]
    genes = {k: X[:, own] for k, own in enumerate(windows.values())}
    theirs = np.ones(np.shape(ours))
    theirs[tuple(np.transpose(jobs))] = run_r(covariates, traits, genes, jobs)[0]
    return theirs.ravel()


def their_level():
    """SKAT-O's rejections of true nulls in the 68 windows, at the least"""
    if not (has_shared() and has_r()):
        return
    levels = np.array([1e-4, 1e-5, 2.5e-6])
    row("", "tests", *levels)
    for kind in TRAITS[1:]:
        p = repeat(_null_cases, 8, kind).ravel()
        row(kind, len(p), *np.sum(p[:, None] <= levels, axis=0))
    row("expected", "", *(len(p) * levels))


def write_exome(path, n_samples, n_genes, width=50):
    """Frequencies are log-uniform from one carrier to 1%; 0.2% of calls are missing."""
    rng, n_variants = np.random.default_rng(0), n_genes * width
    with create_bed(path, iid_count=n_samples, sid_count=n_variants) as bed:
        for frequency in np.exp(
            rng.uniform(-np.log(2 * n_samples), np.log(0.01), n_variants)
        ):
            calls = np.zeros(n_samples, np.int8)
            calls[rng.integers(n_samples, size=rng.poisson(0.002 * n_samples))] = -127
            calls[
                rng.integers(
                    n_samples, size=max(1, rng.poisson(2 * frequency * n_samples))
                )
            ] = 1
            bed.write(calls)


def _study(path, kind, width=50):
    genotypes, rng = read_plink(path), np.random.default_rng(1)
    covariates = rng.normal(size=(len(genotypes), 10))
    sets = dict(enumerate(genotypes.variants.reshape(-1, width).tolist()))
    return genotypes, sets, trait(rng, kind, covariates), covariates


def speed():
    """Milliseconds a null gene of 50 variants, with 10 covariates, on one thread"""
    if not has_r():
        return
    row("", "scan", "SKAT-O", "ratio", "with effect", "SKAT-O")
    n_genes = 1000
    for n_samples in 2000, 20_000, 200_000:
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            write_exome(path := Path(folder, "exome.bed"), n_samples, n_genes)
            for kind in "normal", "1:20":
                genotypes, sets, y, covariates = _study(path, kind)
                start = time.perf_counter()
                FeatureSetScan(search(), sets, random_state=0).fit(
                    genotypes, y, covariates=covariates
                )
                ours = 1000 * (time.perf_counter() - start) / n_genes
                if n_samples > 20_000:
                    row(f"{n_samples:,} samples, {kind}", ours)
                    continue
                genes = {k: np.asarray(genotypes[:, sets[k]]) for k in range(20)}
                burden = np.nansum(genes[0], axis=1)
                size = (7 if kind == "normal" else 22) / np.linalg.norm(
                    burden - burden.mean()
                )
                driven = trait(
                    np.random.default_rng(2), kind, covariates, size * burden
                )
                jobs = [*((0, k) for k in genes), (1, 0)]
                theirs = 1000 * run_r(covariates, [y, driven], genes, jobs)[1]
                start = time.perf_counter()
                search().set_params(random_state=0).fit(
                    genes[0], driven, covariates=covariates
                )
                alone = 1000 * (time.perf_counter() - start)
                typical = np.median(theirs[:-1])
                row(
                    f"{n_samples:,} samples, {kind}",
                    ours,
                    typical,
                    typical / ours,
                    alone,
                    theirs[-1],
                )


def _scan_exome(path):
    start = time.perf_counter()
    genotypes, sets, y, covariates = _study(path, "normal")
    scan = FeatureSetScan(search(), sets, random_state=0)
    p = scan.fit(genotypes, y, covariates=covariates).results_["pvalue"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return time.perf_counter() - start, peak, rate(p), rate(p, 1e-3), p.min()


def exome():
    """A null exome of 20,000 genes of 50 variants in 20,000 samples (5 GB)"""
    with tempfile.TemporaryDirectory() as folder:
        write_exome(
            path := Path(folder, "exome.bed"), 20_000, round(20_000 * options.scale)
        )
        row("", "seconds", "peak GiB", "p ≤ 0.05", "p ≤ 0.001", "least p")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            row("search", *pool.apply(_scan_exome, [path]))


if __name__ == "__main__":
    main(reference, level, power, their_level, speed, exome)
