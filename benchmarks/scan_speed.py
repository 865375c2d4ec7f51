"""Time and memory of scans."""

import shutil
import subprocess
from functools import partial

import numpy as np
import pandas as pd
from common import has_shared, main, row, seconds
from real_data import go_sets, leukemia, liver
from scipy.spatial.distance import pdist, squareform
from speed import in_a_new_process

from sklearn_kertest import FeatureSetScan, KernelAssociationTest, KernelSearchCV
from sklearn_kertest.datasets import make_gene_sets
from sklearn_kertest.kernels import Gaussian, HeExponential, Linear, Polynomial

KERUTEST_SECONDS = 80 * 3600

_SKAT_LOOP = """suppressMessages(library(SKAT))
sizes <- scan(file("stdin"), quiet = TRUE)
X <- matrix(rnorm(24 * 24123), 24)
y <- rnorm(24)
model <- SKAT_Null_Model(y ~ 1, out_type = "C", Adjustment = FALSE)
sets <- lapply(sizes, function(size) sample(24123, size))
test <- function(set) SKAT(X[, set], model, "linear", is_check_genotype = FALSE)
cat(system.time(for (set in sets) test(set))[["elapsed"]])"""


def against_skat():
    """The shape of He's section 6: mean seconds over 10 null data sets."""
    times = []
    for seed in range(10):
        X, y, sets = make_gene_sets(random_state=seed)
        genes = np.array([f"G{j}" for j in range(X.shape[1])], dtype=object)
        frame, named = (
            pd.DataFrame(X, columns=genes),
            {k: list(genes[v]) for k, v in sets.items()},
        )
        skat = KernelAssociationTest(Linear(), method="skat")
        scans = [
            (FeatureSetScan(sets=sets), X),
            (FeatureSetScan(sets=named), frame),
            (FeatureSetScan(skat, sets), X),
        ]
        fits = (
            partial(scan.set_params(random_state=seed).fit, data, y)
            for scan, data in scans
        )
        times.append(seconds(*fits, budget=0.5))
    theirs = np.nan
    if shutil.which("Rscript"):
        sizes = " ".join(str(len(columns)) for columns in sets.values())
        command = ["Rscript", "-e", _SKAT_LOOP.replace("\n", ";")]
        theirs = float(subprocess.check_output(command, input=sizes, text=True))
    row("A loop of SKAT (needs R and its package)", theirs)
    names = ("default, array", "default, data frame and names", 'method="skat", linear')
    for name, ours in zip(names, np.mean(times, axis=0), strict=True):
        row(f"{name}: seconds, ratio", ours, theirs / ours, width=48)


def plain_loop(X, y, sets):
    """For each set: the default kernel, and 199 permutations in one product."""
    rng, pvalues = np.random.default_rng(0), []
    z = np.tile(y - y.mean(), (200, 1))
    for columns in sets.values():
        squares = pdist(X[:, columns] / X[:, columns].std(axis=0), "sqeuclidean")
        K = squareform(np.exp(-squares / (2 * np.median(squares))))
        w = rng.permuted(z, axis=1)
        w[0] = z[0]
        values = np.vecdot(w @ K, w)
        pvalues.append(np.mean(values >= values[0]))
    return pvalues


def against_a_loop():
    """8,000 null sets of 5 to 19 columns at n = 30: seconds, and the ratio."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 20_000)), rng.normal(size=30)
    sets = {k: rng.choice(20_000, rng.integers(5, 20), False) for k in range(8000)}
    scan = FeatureSetScan(sets=sets, random_state=0)
    ours, theirs = seconds(partial(scan.fit, X, y), partial(plain_loop, X, y, sets))
    row("scan, plain loop, ratio", ours, theirs, theirs / ours)


def he_procedure():
    """Searches in every set of that shape: seconds, and KerUTest's 80 hours over it."""
    X, y, sets = make_gene_sets(random_state=0)
    grid = {
        "kernel": [
            Linear(),
            Gaussian("dimension"),
            HeExponential(),
            Polynomial(coef0=1),
        ],
        "regularization": np.logspace(-3, 5, 161),
    }
    searches = {
        "default search": KernelSearchCV(KernelAssociationTest()),
        "4 kernels, 161 γ, stability, 50 splits": KernelSearchCV(
            KernelAssociationTest(),
            grid,
            selection="stability",
            calibration="multisplit",
        ),
    }
    for name, search in searches.items():
        scan = FeatureSetScan(
            search, sets, correction="storey", alpha=0.01, random_state=0
        )
        time = seconds(partial(scan.fit, X, y))
        row(name, time, round(KERUTEST_SECONDS / time))


def real_data():
    """All GO sets: seconds, sets tested, and sets found at FDR 0.05."""
    if has_shared():
        for name, (X, y) in {"liver, glucose": liver(), "leukemia": leukemia()}.items():
            scan = FeatureSetScan(sets=go_sets(), random_state=0)
            time, results = seconds(partial(scan.fit, X, y)), scan.results_
            row(name, time, np.sum(results["skipped"] == ""), results["reject"].sum())


_SCAN = """
import time, numpy as np
from sklearn_kertest import *
rng = np.random.default_rng(0)
{data}
before, start = peak(), time.perf_counter()
FeatureSetScan({test}, sets, random_state=0).fit(X, y)
print(time.perf_counter() - start, peak() - before)
"""


def scaling():
    """Seconds, and peak GB above the data."""
    for copies in (1, 10):
        data = (
            "X, y, some = datasets.make_gene_sets(random_state=0)\n"
            f"sizes = [len(columns) for columns in some.values()] * {copies}\n"
            "sets = "
            "{k: rng.choice(24123, s, replace=False) for k, s in enumerate(sizes)}"
        )
        row(
            f"{6176 * copies:,} sets",
            *in_a_new_process(_SCAN.format(data=data, test=None)),
        )
    data = (
        "X, y = rng.integers(3, size=(100_000, 2000), dtype='i1'), "
        "rng.normal(size=100_000)\nsets = dict(enumerate(np.arange(2000).reshape(100, "
        "20)))"
    )
    for method in ("auto", "skat"):
        test = f"KernelAssociationTest(kernels.Linear(), method={method!r})"
        code = _SCAN.format(data=data, test=test)
        row(f"100 sets of 20, n = 100,000, linear, {method}", *in_a_new_process(code))


if __name__ == "__main__":
    main(against_skat, against_a_loop, he_procedure, real_data, scaling)
