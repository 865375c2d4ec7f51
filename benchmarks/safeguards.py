"""What the default checks and models cost on clean, independent, linear data."""

import numpy as np
from common import main, rate, repeat, row, seconds

from sklearn_kertest import KernelAssociationTest, KSDGoodnessOfFit, MMDTwoSample

CASES = (
    "two samples",
    "association",
    "2 covariates",
    "6 covariates",
    "binary y",
    "fit",
)


def _problem(rng, case, n, effect=1.0):
    """The default test, the same told the design, and their data."""
    X, shift, told = rng.normal(size=(n, 5)), effect / n**0.5, {"serial": False}
    kind, y, metadata = KernelAssociationTest, rng.normal(size=n), {}
    if case == "two samples":
        kind, y = MMDTwoSample, np.arange(n) >= n // 2
        X[y, 0] += 7 * shift
    elif case == "fit":
        kind, y, told["bounds"] = KSDGoodnessOfFit, None, (None, None)
        X[:, 0] += 3.5 * shift
    else:
        y, told["adjustment"] = (
            y + (7 if case == "binary y" else 4) * shift * X[:, 0],
            "linear",
        )
    if case in CASES[2:5]:
        Z = metadata["covariates"] = rng.normal(size=(n, 6 if case[0] == "6" else 2))
        X, y = X + Z[:, :1] / 2, y + Z.sum(axis=1) / 2
        y = y + rng.normal(size=n) > 0 if case == "binary y" else y
    return kind(random_state=0), kind(random_state=0, **told), X, y, metadata


def _pvalues(rng, case, n):
    *tests, X, y, metadata = _problem(rng, case, n)
    method = "wild" if case == "fit" else "permutation"
    tests = [test.set_params(method=method, n_resamples=199) for test in tests]
    return [test.fit(X, y, **metadata).pvalue_ for test in tests]


def power():
    """Power at 0.05 by default, and when told the design; 1,000 data sets."""
    row("", "n = 30", "told", "n = 200", "told")
    for case in CASES:
        row(case, *np.ravel([rate(repeat(_pvalues, 1000, case, n)) for n in (30, 200)]))


def time():
    """Time by default over that when told the design; 8 data sets each."""
    sizes = (200, 2000, 8000)
    row("", *(f"{n}, null" for n in sizes), *(f"{n}" for n in sizes))
    for case in CASES:
        ratios = []
        for effect, n in ((effect, n) for effect in (0, 1.5) for n in sizes):
            data = [
                _problem(np.random.default_rng(s), case, n, effect) for s in range(8)
            ]

            def fit_all(which, data=data):
                for *tests, X, y, metadata in data:
                    tests[which].fit(X, y, **metadata)

            default, told = seconds(lambda: fit_all(0), lambda: fit_all(1), budget=1.5)
            ratios.append(default / told)
        row(case, *ratios)


if __name__ == "__main__":
    main(power, time)
