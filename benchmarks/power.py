"""The power at level 0.05 of the default searches, beside the default tests."""

import runpy

import numpy as np
import problems
from common import SHARED, has_shared, main, rate, repeat, row

from sklearn_kertest import (
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
    stack_samples,
)


def _pvalues(rng, kind, problem, calibrations):
    data = problem(rng)
    data = (
        stack_samples(*data)
        if kind is MMDTwoSample
        else data
        if isinstance(data, tuple)
        else (data,)
    )
    searches = [
        KernelSearchCV(kind(), calibration=c, random_state=rng) for c in calibrations
    ]
    return [e.fit(*data).pvalue_ for e in (kind(random_state=rng), *searches)]


def _table(kind, named, calibrations=("resampling",)):
    row("200 data sets each", "single", *calibrations)
    found = []
    for name, problem in named.items():
        found.append(rate(repeat(_pvalues, 200, kind, problem, calibrations)))
        row(name, *found[-1])
    row("mean", *np.mean(found, axis=0))


def common_problems():
    """The problems on which MMD-FUSE, MMDAgg and KSDAgg were measured, seeds 0-199."""
    if has_shared():
        module = runpy.run_path(SHARED / "tools" / "power_problems.py")
        for kind, key in (
            (MMDTwoSample, "TWO_SAMPLE"),
            (KSDGoodnessOfFit, "GOODNESS_OF_FIT"),
        ):
            _table(kind, {problem.__name__: problem for problem in module[key]})


def own_problems():
    """The problems of problems.py."""
    _table(MMDTwoSample, problems.TWO_SAMPLE)
    _table(KernelAssociationTest, problems.ASSOCIATION)
    _table(KSDGoodnessOfFit, problems.GOODNESS_OF_FIT)


def calibrations():
    """The association search at n = 60 under each calibration."""
    named = {
        name: problems.ASSOCIATION[name]
        for name in ("linear", "interaction", "periodic")
    }
    _table(KernelAssociationTest, named, ("resampling", "split", "multisplit"))


if __name__ == "__main__":
    main(common_problems, own_problems, calibrations)
