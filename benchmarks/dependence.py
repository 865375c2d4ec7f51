"""Level and power at 0.05 where rows depend on each other."""

import itertools

import numpy as np
from common import main, rate, repeat, row
from scipy import signal

from sklearn_kertest import KernelAssociationTest, KSDGoodnessOfFit, MMDTwoSample


def _chain(rng, d, shift, serial):
    """AR(1) with correlation 0.9, started in its target N(0, I)."""
    steps = rng.normal(size=(2000, d))
    steps[1:] *= (1 - 0.9**2) ** 0.5
    X = signal.lfilter([1], [1, -0.9], steps, axis=0) + shift
    return KSDGoodnessOfFit(serial=serial, random_state=rng).fit(X).pvalue_


def chains():
    """2,000 draws of a chain; 1,000 chains for the level (2 s.e. 0.014), else 200."""
    row("dimensions, shift of the alternative", "level", "power", "unchecked")
    for d, shift in ((1, 0.3), (10, 0.15), (50, 0.1)):
        cases = ((1000, 0, "auto"), (200, shift, "auto"), (20, 0, False))
        row(
            f"{d}, {shift}",
            *(rate(repeat(_chain, count, d, *case)) for count, *case in cases),
        )


def _independent(rng, d, shift):
    X = rng.normal(shift, 1, (300, d))
    tests = [
        KSDGoodnessOfFit(serial=s, n_resamples=999, random_state=0).fit(X)
        for s in ("auto", False)
    ]
    return [tests[0].reject_, tests[1].reject_, tests[0].serial_]


def cost_of_the_check():
    """Power on 300 independent rows, over 1,000 samples."""
    row("dimensions", "auto", "False", "as chains")
    for d, shift in ((1, 0.13), (10, 0.06), (50, 0.035)):
        row(str(d), *repeat(_independent, 1000, d, shift).mean(axis=0))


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
    main(chains, cost_of_the_check, clusters, strata)
