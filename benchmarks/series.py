"""Level and power at 0.05 on series and on the output of samplers, of 1,000 rows."""

import warnings

import numpy as np
from common import main, rate, repeat, row
from scipy import signal

from sklearn_kertest import KernelAssociationTest, KSDGoodnessOfFit, MMDTwoSample

N = 1000
ROWS = np.arange(N)


def ar1(rng, rho, *shape):
    """Standard normal along the first axis, started in that law."""
    steps = rng.normal(size=shape)
    steps[1:] *= (1 - rho**2) ** 0.5
    return signal.lfilter([1], [1, -rho], steps, axis=0)


def _under_noise(rng, d):
    return 0.5 * ar1(rng, 0.9, N, d) + 0.75**0.5 * rng.normal(size=(N, d))


def _one_column(rng, d):
    return np.c_[ar1(rng, 0.8, N), rng.normal(size=(N, d - 1))]


def _volatility(rng, d):
    return rng.normal(size=(N, d)) * np.exp(ar1(rng, 0.9, N, 1) / 2)


# Each makes d columns, and has a number of rows that are as good as independent.
SERIES = {
    "AR(0.15)": (lambda rng, d: ar1(rng, 0.15, N, d), 740),
    "AR(0.5)": (lambda rng, d: ar1(rng, 0.5, N, d), 330),
    "AR(0.9)": (lambda rng, d: ar1(rng, 0.9, N, d), 53),
    "AR(0.9) under noise": (_under_noise, 180),
    "one column AR(0.8)": (_one_column, 110),
    "skewed AR(0.7)": (lambda rng, d: np.exp(ar1(rng, 0.7, N, d)), 400),
    "clustered volatility": (_volatility, 600),
    "4 sensors in turn": (
        lambda rng, d: ar1(rng, 0.7, N // 4, 4, d).reshape(N, d),
        180,
    ),
}


def _fit(kind, X, y=None, serial="auto", **metadata):
    test = kind(serial=serial, n_resamples=199, random_state=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return test.fit(X, y, **metadata).pvalue_, len(caught)


def _two_samples(rng, name, d, layout, effect):
    make, worth = SERIES[name]
    X, y, given = make(rng, d), ROWS >= N // 2, {"clusters": ROWS // 50}
    if layout == "300 and 700":
        y = ROWS >= 300
    elif layout == "labels in runs":
        y = np.cumsum(rng.random(N) < 0.05) % 2 == 1
        given = {"clusters": np.cumsum(np.diff(y, prepend=y[0]))}
    X = X + effect * y[:, None] * 5.5 / (worth * d**0.5) ** 0.5 / d**0.125
    metadata = {}
    if layout == "with a counter":
        X = np.c_[X, ROWS % (N // 2)]
    elif layout == "paired":
        metadata, given = {"strata": ROWS % (N // 2)}, {}
    found = _fit(MMDTwoSample, X, y, **metadata)
    if not effect:
        return found
    # The true design is long stretches as clusters, where that can be given.
    return found[0], _fit(
        MMDTwoSample, X, y, "auto" if given else True, **metadata, **given
    )[0]


def _report(label, function, *args):
    null, found = repeat(function, 1000, *args, 0), repeat(function, 200, *args, 1)
    row(label, rate(null[:, 0]), np.mean(null[:, 1] > 0), *rate(found))


def two_samples():
    """1,000 series for the level (2 s.e. 0.014), 200 for the power."""
    row("series, columns, groups", "level", "warned", "power", "given")
    cases = [(name, 3, "halves") for name in SERIES]
    cases += [("AR(0.5)", 1, "halves"), ("AR(0.9)", 1, "halves")]
    cases += [("AR(0.5)", 30, "halves"), ("AR(0.9)", 30, "halves")]
    for layout in ("300 and 700", "labels in runs", "with a counter", "paired"):
        cases.append(("skewed AR(0.7)", 3, layout))
    for case in cases:
        _report(", ".join(map(str, case)), _two_samples, *case)


def _association(rng, name, d, design, effect):
    make, worth = SERIES[name]
    X, noise, metadata = make(rng, d), make(rng, 1 + (name[:3] == "one"))[:, 0], {}
    y = noise / noise.std() + effect * 2.4 / worth**0.5 * X[:, 0] / X[:, 0].std()
    if design == "with a date":
        X = np.c_[X, np.cumsum(rng.exponential(size=N))]
    elif design in ("with a covariate", "binary, with a covariate"):
        metadata["covariates"] = z = ar1(rng, 0.9, N)
        X, y = X + z[:, None], y + z if design[0] == "w" else y + z > 0.5
    found = _fit(KernelAssociationTest, X, y, **metadata)
    if not effect:
        return found
    if design[0] == "b":
        return found[0], _fit(KernelAssociationTest, X, y, True, **metadata)[0]
    given = _fit(KernelAssociationTest, X, y, clusters=ROWS // 50, **metadata)
    return found[0], given[0]


def association():
    """Both X and the errors are series; 1,000 for the level, 200 for the power."""
    row("series, columns, design", "level", "warned", "power", "given")
    cases = [(name, 3, "plain") for name in SERIES]
    cases += [("AR(0.9)", 1, "plain"), ("AR(0.9)", 30, "plain")]
    for design in ("with a date", "with a covariate", "binary, with a covariate"):
        cases.append(("AR(0.9)", 3, design))
    for case in cases:
        _report(", ".join(map(str, case)), _association, *case)


def _metropolis(rng, n_draws, n_chains, d):
    state, draws = rng.normal(size=(n_chains, d)), []
    steps = rng.normal(0, 2.4 / d**0.5, (n_draws, n_chains, d))
    for step, bar in zip(steps, rng.exponential(size=(n_draws, n_chains)), strict=True):
        rise = np.sum((state + step) ** 2 - state**2, axis=1) / 2
        draws.append(state := state + step * (rise < bar)[:, None])
    return np.array(draws)


def _stretch_moves(rng, n_draws, n_walkers, d):
    """The ensemble sampler of Goodman and Weare (2010), whose walkers interact."""
    halves, draws = rng.normal(size=(2, n_walkers // 2, d)), []
    for _ in range(n_draws):
        for own, other in (halves, halves[::-1]):
            z = (1 + rng.random((len(own), 1))) ** 2 / 2
            partner = other[rng.integers(len(own), size=len(own))]
            moved = partner + z * (own - partner)
            rise = np.sum(moved**2 - own**2, axis=1) / 2 - (d - 1) * np.log(z[:, 0])
            taken = rise < rng.exponential(size=len(own))
            own[taken] = moved[taken]
        draws.append(halves.reshape(-1, d).copy())
    return np.array(draws)


SAMPLERS = {
    "AR(0.5)": (lambda rng, *shape: ar1(rng, 0.5, *shape), 0.1),
    "AR(0.9)": (lambda rng, *shape: ar1(rng, 0.9, *shape), 0.27),
    "Metropolis": (_metropolis, 0.2),
    "ensemble": (_stretch_moves, 0.3),
}


def _chains(rng, sampler, n_chains, layout, effect):
    make, shift = SAMPLERS[sampler]
    draws = make(rng, N // n_chains, n_chains, 3) + effect * shift
    stacked = draws.swapaxes(0, 1).reshape(-1, 3)
    labels = np.repeat(np.arange(n_chains), len(draws))
    X, metadata = {
        "flat": (draws.reshape(-1, 3), {}),
        "stacked": (stacked, {}),
        "clusters": (stacked, {"clusters": labels}),
        "(draw, chain)": (draws, {}),
        "(chain, draw)": (draws.swapaxes(0, 1), {}),
    }[layout]
    found = _fit(KSDGoodnessOfFit, X, **metadata)
    if not effect:
        return found
    return found[0], _fit(KSDGoodnessOfFit, stacked, None, True, clusters=labels)[0]


def chains():
    """Three parameters; 1,000 runs for the level, 200 for the power."""
    row("sampler, chains, layout", "level", "warned", "power", "given")
    for case in [
        ("AR(0.5)", 1, "flat"),
        ("AR(0.9)", 1, "flat"),
        ("Metropolis", 1, "flat"),
        ("AR(0.9)", 4, "flat"),
        ("AR(0.9)", 20, "flat"),
        ("ensemble", 10, "flat"),
        ("ensemble", 32, "flat"),
        ("Metropolis", 4, "stacked"),
        ("AR(0.9)", 3, "clusters"),
        ("Metropolis", 4, "clusters"),
        ("AR(0.5)", 8, "clusters"),
        ("AR(0.9)", 4, "(chain, draw)"),
        ("AR(0.9)", 40, "(draw, chain)"),
    ]:
        _report(", ".join(map(str, case)), _chains, *case)


if __name__ == "__main__":
    main(two_samples, association, chains)
