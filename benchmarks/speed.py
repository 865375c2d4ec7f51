"""Time and memory of the three tests and the search, against baselines and peers."""

import subprocess
import sys
import time
from functools import partial

import numpy as np
from common import main, row, seconds
from scipy import special, stats
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_kertest import (
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
    distributions,
    functional,
    kernels,
)

B = 999
association = partial(KernelAssociationTest, method="permutation", n_resamples=B)
two_sample = partial(MMDTwoSample, method="permutation", n_resamples=B)
goodness_of_fit = partial(KSDGoodnessOfFit, method="wild", n_resamples=B)


def null_data(n, p=10):
    rng = np.random.default_rng(n)
    return rng.normal(size=(n, p)), rng.normal(size=n), np.arange(n) % 2


def plain_baseline(X, y, kernel=rbf_kernel):
    """The kernel matrix, then one float64 product with all permutations."""
    weights = np.random.default_rng(0).permuted(
        np.tile(y - y.mean(), (B + 1, 1)), axis=1
    )
    return np.einsum("bi,bi->b", weights @ kernel(X), weights)


def exact_tests():
    """Exact tests with 999 resamples and 10 columns: seconds, and ratios."""
    row("N", "baseline", "MMD", "assoc.", "KSD", width=8)
    for n in (200, 2000, 8000):
        X, y, groups = null_data(n)
        base, mmd, assoc, ksd = seconds(
            partial(plain_baseline, X, y),
            partial(two_sample().fit, X, groups),
            partial(association().fit, X, y),
            partial(goodness_of_fit().fit, X),
            budget=3,
        )
        row(str(n), base, mmd, assoc, ksd, width=8)
        print(
            f"  faster than the baseline: MMD {base / mmd:.2f}, association "
            f"{base / assoc:.2f}; KSD over MMD {ksd / mmd:.2f}"
        )


def with_effect(n, snr, p=10):
    """Data of each kind whose effect has about this signal-to-noise ratio."""
    rng = np.random.default_rng(n)
    X, Z, groups = rng.normal(size=(n, p)), rng.normal(size=(n, 3)), np.arange(n) % 2
    noise, binary = rng.normal(size=n), rng.random(n) < special.expit(Z[:, 0])
    # The columns get no effect by chance, so that the shift alone sets the SNR.
    known = np.c_[np.ones(n), groups, noise, binary, Z]
    if snr:
        X -= known @ np.linalg.lstsq(known, X)[0]
    size = ((p + snr * (2 * p) ** 0.5) / n / p) ** 0.5 * bool(snr)

    def moved(y):
        return (
            X
            + size * stats.zscore(y - Z @ np.linalg.lstsq(Z, y - y.mean())[0])[:, None]
        )

    return {
        "two samples": (MMDTwoSample(), moved(groups), groups, {}),
        "association": (KernelAssociationTest(), moved(noise), noise, {}),
        "KSD": (KSDGoodnessOfFit(), X + size, None, {}),
        "covariates": (KernelAssociationTest(), moved(noise), noise, {"covariates": Z}),
        "covariates, binary": (
            KernelAssociationTest(),
            moved(binary * 1.0),
            binary,
            {"covariates": Z},
        ),
        "search, two samples": (
            KernelSearchCV(MMDTwoSample()),
            moved(groups),
            groups,
            {},
        ),
        "search, association": (
            KernelSearchCV(KernelAssociationTest()),
            moved(noise),
            noise,
            {},
        ),
    }


def passes():
    """Default settings, in passes: the time of ``rbf_kernel(X).sum()``."""
    row("", "p-value", "seconds", "passes", width=40)
    for n, snr in ((2000, 0), (2000, 11), (8000, 11), (16000, 11)):
        for name, (test, X, y, metadata) in with_effect(n, snr).items():
            fit = partial(test.set_params(random_state=0).fit, X, y, **metadata)
            ours, one = seconds(fit, lambda X=X: rbf_kernel(X).sum(), budget=1)
            row(f"N = {n:,}, {name}", test.pvalue_, ours, ours / one, width=40)


def small_and_wide():
    """Under a true null: seconds, and the baseline's over them."""
    row("", "baseline", "default", "ratio", f"{B} draws", "ratio", width=24)
    for n, p in ((200, 10), (200, 5000), (3000, 5000)):
        X, y, groups = null_data(n, p)
        default = MMDTwoSample(random_state=0)
        base, ours, fixed = seconds(
            partial(plain_baseline, X, y),
            partial(default.fit, X, groups),
            partial(two_sample().fit, X, groups),
        )
        row(f"n = {n}, p = {p}", base, ours, base / ours, fixed, base / fixed, width=24)


def refusals():
    """Seconds until a job beyond the limits is refused."""
    X, y, groups = null_data(10**6)
    classes = (np.arange(20_000) % 100).astype(str)
    jobs = {
        "a million rows": partial(MMDTwoSample().fit, X, groups),
        "the same, association": partial(KernelAssociationTest().fit, X, y),
        "the same, KSD": partial(KSDGoodnessOfFit().fit, X),
        "the same, search": partial(KernelSearchCV(MMDTwoSample()).fit, X, groups),
        "n_components=10**5": partial(
            MMDTwoSample(n_components=10**5).fit, X[:200_000], groups[:200_000]
        ),
        "100 classes with covariates": partial(
            KernelAssociationTest().fit, X[:20_000], classes, covariates=X[:20_000, :5]
        ),
    }
    for name, job in jobs.items():
        start = time.perf_counter()
        try:
            job()
        except ValueError:
            row(name, time.perf_counter() - start)
        else:
            row(name, "not refused")


def against_dcor():
    """The energy test of dcor at N = 2,000, with 999 resamples."""
    from dcor.homogeneity import energy_test

    X, _, groups = null_data(2000)
    energy_test(X[:10], X[10:20], num_resamples=2)
    theirs = seconds(lambda: energy_test(X[::2], X[1::2], num_resamples=B))
    row("dcor", theirs)
    for name, kernel in (("default kernel", None), ("Energy", kernels.Energy())):
        ours = seconds(partial(two_sample(kernel).fit, X, groups))
        row(f"MMDTwoSample, {name}: seconds, ratio", ours, theirs / ours, width=44)


def searches():
    """The cost of many candidates, in single tests with the same 999 resamples."""
    grids = {
        "10 bandwidths, N = 2,000": (
            2000,
            None,
            {"kernel__factor": np.geomspace(0.1, 3, 10)},
        ),
        "161 values of γ, n = 500": (
            500,
            0.1,
            {"regularization": np.logspace(-3, 5, 161)},
        ),
    }
    row("", "single", "search", "ratio")
    for name, (n, regularization, grid) in grids.items():
        X, _, groups = null_data(n)
        test = two_sample(regularization=regularization)
        search = KernelSearchCV(test, grid)
        one, many = seconds(
            partial(test.fit, X, groups), partial(search.fit, X, groups)
        )
        row(name, one, many, many / one)


def curves():
    """2,000 curves of 1,000 points: seconds, and the ratio to the plain test."""
    grid = np.linspace(0, 1, 1000)
    measure, groups = distributions.BrownianMotion(grid), np.arange(2000) % 2
    X = measure.sample(2000, random_state=0)
    inverse = functional.InverseCovariance(measure)
    maps = [
        functional.L2(),
        functional.CosineExponential(),
        functional.FPCA(),
        functional.Derivative(),
        inverse,
    ]
    tests = {
        "plain two-sample test": two_sample(),
        **{type(m).__name__: two_sample(kernels.Gaussian(transform=m)) for m in maps},
        "plain KSD": goodness_of_fit(),
        "KSD, T1": goodness_of_fit(measure),
        "KSD, T2": goodness_of_fit(measure, kernels.IMQ(transform=inverse)),
    }
    times = seconds(*(partial(test.fit, X, groups) for test in tests.values()))
    for name, taken in zip(tests, times, strict=True):
        row(name, taken, taken / times[0])


def against_goodpoints():
    """Compress Then Test (g = 2) at N = 131,072: seconds, and power over 40 samples."""
    from goodpoints.ctt import ctt

    half, count = 65536, 40
    groups = np.repeat([0, 1], half)
    alternatives = {
        "mean shift 0.008": lambda X: X + 0.008,
        "scale 1.006": lambda X: X * 1.006,
    }
    row("", "CTT s", "ours s", "ratio", "CTT power", "our power", width=20)
    for name, change in alternatives.items():
        times, rejected = [], []
        for seed in range(count):
            first, second = np.random.default_rng(seed).normal(size=(2, half, 10))
            second = change(second)
            test = MMDTwoSample(n_components=128, random_state=seed)
            results = []
            times.append(
                seconds(
                    # Its kernel is exp(−d²/λ²), so the median heuristic is λ² = 2·18.7.
                    lambda a=first, b=second, s=seed, out=results: out.append(
                        ctt(a, b, g=2, lam=37.4**0.5, null_seed=s, statistic_seed=s)
                    ),
                    partial(test.fit, np.r_[first, second], groups),
                    budget=0,
                )
            )
            rejected.append([results[0].rejects, test.reject_])
        theirs, ours = np.median(times, axis=0)
        row(name, theirs, ours, theirs / ours, *np.mean(rejected, axis=0), width=20)


_IN_A_NEW_PROCESS = """
import time, numpy as np
from sklearn_kertest import *
rng = np.random.default_rng(0)
X, y, groups = rng.normal(size=({n}, 10)), rng.normal(size={n}), np.arange({n}) % 2
start = time.perf_counter()
{call}
print(time.perf_counter() - start, peak())
"""


def in_a_new_process(code):
    """The seconds and the peak gigabytes (on Linux) that a script prints."""
    # Not getrusage, whose peak a new process inherits from this one.
    status = "open('/proc/self/status').read()"
    peak = f"def peak(): return int({status}.split('VmHWM:')[1].split()[0])"
    output = subprocess.check_output([sys.executable, "-c", peak + code], text=True)
    taken, kilobytes = map(float, output.split())
    return taken, kilobytes * 1024 / 1e9


def memory():
    """Large samples: seconds, and the whole process's peak in GB."""
    exact = {
        "MMDTwoSample(random_state=0).fit(X, groups)": [40_000, 100_000],
        "KernelAssociationTest(random_state=0).fit(X, y)": [40_000, 100_000],
        "KSDGoodnessOfFit(random_state=0).fit(X)": [40_000, 100_000],
        "KernelSearchCV(MMDTwoSample(), random_state=0).fit(X, groups)": [20_000],
    }
    linear = [
        "MMDTwoSample(n_components=128, random_state=0).fit(X, groups)",
        "KernelAssociationTest(n_components=128, random_state=0).fit(X, y)",
        "KSDGoodnessOfFit(n_components=128, random_state=0).fit(X)",
    ]
    for call, sizes in (
        exact | dict.fromkeys(linear, (100_000, 300_000, 10**6))
    ).items():
        print(call)
        for n in sizes:
            code = _IN_A_NEW_PROCESS.format(n=n, call=call)
            row(f"  N = {n:,}", *in_a_new_process(code), width=20)


if __name__ == "__main__":
    main(
        passes,
        small_and_wide,
        refusals,
        exact_tests,
        against_dcor,
        searches,
        curves,
        against_goodpoints,
        memory,
    )
