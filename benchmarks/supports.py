"""Level and power at 0.05 for bounded targets, fitted families and uneven follow-up."""

from functools import partial

import numpy as np
import pandas as pd
from common import SHARED, has_shared, main, rate, repeat, row, seconds
from scipy import signal, stats
from sklearn.gaussian_process.kernels import Matern
from sklearn.pipeline import make_pipeline

from sklearn_kertest import KernelAssociationTest, KSDGoodnessOfFit, MMDTwoSample
from sklearn_kertest.functional import L2, GPReconstruction
from sklearn_kertest.kernels import Gaussian

HALF_LINE, UNIT = (0, None), (0, 1)


def _gamma(shape):
    return (
        lambda x: (shape - 1) / x - 1,
        HALF_LINE,
        lambda r, n, wrong: r.gamma(shape, 1 + wrong * 0.22 / shape**0.5, (n, 1)),
    )


def _beta(a, b):
    return (
        lambda x: (a - 1) / x - (b - 1) / (1 - x),
        UNIT,
        lambda r, n, wrong: r.beta(a * (1 + 0.27 * wrong), b, (n, 1)),
    )


def _half_normal(x):
    if np.any(x < 0):
        raise ValueError("negative")
    return -x


def _funnel(X):
    """An exponential scale, and two normals that have it as standard deviation."""
    scale, z = X[:, :1], X[:, 1:] / X[:, :1]
    return np.c_[(z**2 - 1).sum(axis=1, keepdims=True) / scale - 1, -z / scale]


def _draw_funnel(r, n, wrong):
    return r.exponential(size=(n, 1)) * np.c_[np.ones(n), r.normal(wrong, 1, (n, 2))]


def _draw_chain(r, n, wrong):
    """Exponential margins on an AR(1), with each state held for some draws."""
    z = signal.lfilter([0.75**0.5], [1, -0.5], r.normal(size=1020))[20:]
    held = np.cumsum(r.random(1000) < 0.5)
    return -np.log(stats.norm.cdf(z[held, None] * (1 + wrong * 0.3)))


# The gradient, the true bounds, and rows from the target or from one near it.
BOUNDED = {
    "lognormal": (
        lambda x: -(1 + np.log(x)) / x,
        HALF_LINE,
        lambda r, n, wrong: r.lognormal(0.2 * wrong, 1, (n, 1)),
    ),
    **{f"gamma({shape})": _gamma(shape) for shape in (0.5, 1, 1.5, 2, 3, 5)},
    "half-normal, raising below 0": (
        _half_normal,
        HALF_LINE,
        lambda r, n, wrong: abs(r.normal(0, 1 + 0.17 * wrong, (n, 1))),
    ),
    **{f"beta{s}": _beta(*s) for s in ((1, 1), (0.5, 0.5), (2, 2), (1, 3), (2, 5))},
    "Pareto(2)": (
        lambda x: -3 / x,
        (1, None),
        lambda r, n, wrong: 1 + r.pareto(2 - 0.4 * wrong, (n, 1)),
    ),
    "exponential below -5": (
        np.ones_like,
        (None, -5),
        lambda r, n, wrong: -5 - r.exponential(1 + 0.22 * wrong, (n, 1)),
    ),
    "exponential and 4 normals": (
        lambda X: np.c_[-np.ones(len(X)), -X[:, 1:]],
        [HALF_LINE] + 4 * [(None, None)],
        lambda r, n, wrong: np.c_[
            r.exponential(1 + 0.4 * wrong, n), r.normal(size=(n, 4))
        ],
    ),
    "a scale and 2 normals of it": (
        _funnel,
        [HALF_LINE] + 2 * [(None, None)],
        _draw_funnel,
    ),
    "exponential, chain of 1,000": (lambda x: -np.ones_like(x), HALF_LINE, _draw_chain),
}


def _three_ways(rng, gradient, bounds, draw, n, wrong):
    """P-values from the function, from its values alone, and with the bounds given."""
    X = draw(rng, n, wrong)
    serial, seed = "auto" if len(X) > n else False, int(rng.integers(2**31))
    test = partial(KSDGoodnessOfFit, n_resamples=199, serial=serial, random_state=seed)
    tests = [test(gradient).fit(X), test().fit(X, gradients=gradient(X))]
    if wrong:
        tests.append(test(gradient, bounds=bounds).fit(X))
    return [test.pvalue_ for test in tests]


def _correlated(X):
    return -X @ np.linalg.inv(0.4 * np.eye(X.shape[1]) + 0.6)


def _draw_correlated(r, n, d):
    return r.multivariate_normal(np.zeros(d), 0.4 * np.eye(d) + 0.6, n)


# The gradient, and wrong rows.
UNBOUNDED = {
    "normal, shifted": (np.negative, lambda r, n: r.normal(2.5 / n**0.5, 1, (n, 1))),
    "5 correlated normals, wider": (
        _correlated,
        lambda r, n: _draw_correlated(r, n, 5) * (1 + 4 / n**0.5),
    ),
    "t(5), shifted": (
        lambda x: -6 * x / (5 + x**2),
        lambda r, n: r.standard_t(5, (n, 1)) + 3 / n**0.5,
    ),
    "exp(-x^4 / 4), shifted": (
        lambda x: -(x**3),
        lambda r, n: stats.gennorm.rvs(4, 2 / n**0.5, 2**0.5, (n, 1), random_state=r),
    ),
    "log of an exponential, shifted": (
        lambda x: 1 - np.exp(x),
        lambda r, n: np.log(r.exponential(size=(n, 1))) + 2.5 / n**0.5,
    ),
    "normal, narrow rows to one side": (
        np.negative,
        lambda r, n: r.normal(0.7, 0.3, (n, 1)),
    ),
    "normal, uniform rows": (
        np.negative,
        lambda r, n: r.uniform(-1, 1, (n, 1)) * (1.7 - 4 / n**0.5),
    ),
    "normal, half-normal rows": (np.negative, lambda r, n: abs(r.normal(size=(n, 1)))),
    "normal, exponential rows": (np.negative, lambda r, n: r.exponential(size=(n, 1))),
}


def bounds():
    """Bounds at n = 200; 1,000 samples for the level (2 s.e. 0.014), else 200."""
    row("target", "level", "gradients", "power", "gradients", "given", width=32)
    for name, case in BOUNDED.items():
        level = list(rate(repeat(_three_ways, 1000, *case, 200, False)))
        power = list(rate(repeat(_three_ways, 200, *case, 200, True)))
        if case[0] is _half_normal:
            # Its values are those of a normal's gradient, so they show no bound.
            level[1] = power[1] = "-"
        row(name, *level, *power, width=32)

    row("\nunbounded target: power", "n", "function", "gradients", "open", width=33)
    for name, (gradient, draw) in UNBOUNDED.items():
        for n in (200, 30):
            case = gradient, (None, None), lambda r, n, _, draw=draw: draw(r, n)
            row(name, n, *rate(repeat(_three_ways, 200, *case, n, True)), width=32)

    row("\nms a fit, 20 normal samples", "function", "gradients", "open", width=33)
    for d in (1, 10):
        samples = np.random.default_rng(0).normal(size=(20, 200, d))

        def fit(distribution, bounds, samples=samples):
            test = KSDGoodnessOfFit(distribution, bounds=bounds, random_state=0)
            for X in samples:
                test.fit(X, gradients=None if distribution else -X)

        cases = (np.negative, "auto"), (None, "auto"), (np.negative, (None, None))
        times = seconds(*(partial(fit, *case) for case in cases))
        row(f"{d} column(s)", *(1000 * t / len(samples) for t in times), width=32)


# A member, rows from outside its family, and how many samples its fits allow.
FAMILIES = {
    "norm": (stats.norm(3, 2), stats.t(5), 1000),
    "multivariate_normal": (
        stats.multivariate_normal([1, 2, 3], np.eye(3) + 1),
        stats.multivariate_t([1, 2, 3], np.eye(3) + 1, df=6),
        1000,
    ),
    "expon": (stats.expon(5, 2), stats.weibull_min(1.3), 1000),
    "gamma(3)": (stats.gamma(3), stats.lognorm(0.9), 600),
    "gamma(0.5)": (stats.gamma(0.5), stats.lognorm(1.8), 400),
    "lognorm(1)": (stats.lognorm(1), stats.gamma(1), 400),
    "t(4)": (stats.t(4), stats.skewnorm(4), 400),
}


def _refitted(rng, family, law, n_resamples):
    X = law.rvs(200, random_state=rng).reshape(200, -1)
    test = KSDGoodnessOfFit(family, serial=False, random_state=rng)
    if n_resamples:
        test.set_params(method="wild", n_resamples=n_resamples)
    test.fit(X)
    return test.snr_, test.snr_ * test.null_distribution_[0] / test.statistic_


def families():
    """Families at n = 200; the bootstrap pools one resample from each sample."""
    row("member", "samples", "level", "power", "seconds", width=32)
    for name, (member, other, count) in FAMILIES.items():
        family, rates = getattr(member, "dist", stats.multivariate_normal), []
        for law, samples in ((member, count), (other, 100)):
            observed, resampled = repeat(_refitted, samples, family, law, 1).T
            rates.append(np.mean(observed > np.quantile(resampled, 0.95)))
        whole = partial(_refitted, np.random.default_rng(0), family, member, None)
        row(name, count, *rates, seconds(whole, budget=0), width=32)


TIMES = np.linspace(0, 1, 30)
PRIOR = Matern(0.15, nu=1.5)
ROOT = np.linalg.cholesky(PRIOR(TIMES[:, None]))
STEP, ALL = np.arange(30), np.ones(30, bool)


def _sparse(r, density=1):
    return r.random((200, 30)) < 0.2 * density


def _ragged(r):
    return r.uniform(0.3, 1.1, (200, 1)) > TIMES


# The points that each group has. The fair comparison gives all groups the last pattern.
FOLLOW_UP = {
    "ends a third early": lambda r: (ALL, TIMES < 2 / 3),
    "ends one point early": lambda r: (ALL, TIMES < 1),
    "starts late; 10% missing": lambda r: (m := _sparse(r, 4.5), m & (TIMES > 0.3)),
    "a gap in the middle": lambda r: (ALL, abs(TIMES - 0.5) > 0.2),
    "ragged dropout": lambda r: (ALL, _ragged(r)),
    "every 2nd, every 3rd": lambda r: (STEP % 2 == 0, STEP % 3 == 0, STEP % 6 == 0),
    "sparse, early or late": lambda r: (
        _sparse(r, 0.4 + 1.2 * TIMES),
        _sparse(r, 1.6 - 1.2 * TIMES),
        _sparse(r, 1 - 1.2 * abs(TIMES - 0.5)),
    ),
    "sparse, ragged dropout": lambda r: (m := _sparse(r), m & _ragged(r)),
    "sparse, a tenth fewer": lambda r: (_sparse(r), _sparse(r, 0.9)),
    "sparse, alike": lambda r: (m := _sparse(r), m),
    "2 channels, one ends early": lambda r: (np.r_[ALL, ALL], np.r_[ALL, TIMES < 0.5]),
    "3 groups": lambda r: (ALL, TIMES > 0.2, TIMES < 0.7, abs(TIMES - 0.45) < 0.25),
    "numeric y": lambda r: (ALL, TIMES < 0.5),
}


def _curve_pvalue(rng, kind, X, y, how, prior):
    test = kind(Gaussian(), n_resamples=199, random_state=rng)
    steps = make_pipeline(prior, L2(prior.grid))
    if how == "kernel":
        return test.set_params(kernel__transform=steps).fit(X, y).pvalue_
    return test.fit(steps.fit_transform(X, y if how == "pipeline" else None), y).pvalue_


def _followed_up(rng, name, shift, how):
    """A p-value with the gaps evened out, left unevened, or cut by hand."""
    masks = FOLLOW_UP[name](rng)
    kind, y = MMDTwoSample, np.arange(200) % (3 if name == "3 groups" else 2)
    seen = np.choose(y[:, None], masks[: y.max() + 1])
    if name == "numeric y":
        kind, y = KernelAssociationTest, rng.random(200) * 1.7
        seen = 0.5 + y[:, None] / 3.4 > TIMES
    X = rng.normal(size=(200, seen.shape[1] // 30, 30)) @ ROOT.T
    X = X.reshape(200, -1) + rng.normal(0, 0.2, seen.shape) + shift * y[:, None]
    prior = GPReconstruction(TIMES, kernel=PRIOR, noise=0.04)
    X = np.where(masks[-1] if how == "by hand" else seen, X, np.nan)
    if how == "evened":
        # The kernel's transform and a pipeline take turns.
        how = rng.choice(["kernel", "pipeline"])
    return _curve_pvalue(rng, kind, X, y, how, prior)


def _halved(rng, X, how):
    y = rng.permutation(len(X)) % 2
    X = np.where((y[:, None] == 1) & (np.arange(X.shape[1]) >= 62), np.nan, X)
    return _curve_pvalue(rng, MMDTwoSample, X, y, how, GPReconstruction())


def follow_up():
    """200 curves; 1,000 samples for the level (2 s.e. 0.014), 200 for power."""
    row("one group", "level", "unevened", "power", "by hand", width=32)
    for name in FOLLOW_UP:
        shift = 0.15 if name == "3 groups" else 0.3
        cases = (
            (1000, 0, "evened"),
            (100, 0, "unevened"),
            (200, shift, "evened"),
            (200, shift, "by hand"),
        )
        rates = (rate(repeat(_followed_up, n, name, *case)) for n, *case in cases)
        row(name, *rates, width=32)
    if has_shared():
        # The MRI/DTI data were collected at Johns Hopkins University and the
        # Kennedy-Krieger Institute.
        frame = pd.read_csv(SHARED / "data" / "curves" / "dti_cca.csv")
        cases = frame.query("case == 1 and visit == 1")
        X = cases.loc[:, pd.to_numeric(frame.columns, errors="coerce").notna()]
        for how in ("kernel", "pipeline"):
            level = rate(repeat(_halved, 100, X.to_numpy(), how))
            row(f"100 DTI halvings, {how}", level, width=32)


if __name__ == "__main__":
    main(bounds, families, follow_up)
