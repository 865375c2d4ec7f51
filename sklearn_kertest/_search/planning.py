"""From the parameters of a search to its grid, its rule and its problem."""

from __future__ import annotations

from copy import copy
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import (
    process_routing,
)

from .._base import (
    BaseKernelTest,
    BaseResponseTest,
    Metadata,
    pose,
    read_x,
    suited_to,
)
from .._curves import evened_out, reconstructs
from .._data.columns import read_labels
from .._data.curves import curves_like
from .._data.features import Features
from .._data.frames import Frame
from .._data.smoothness import are_on_grid
from .._inference.problem import Problem
from .._inference.resamplers import Refits
from .._matrices import is_precomputed
from .._nulls.choice import PUBLISHED_METHODS, RESAMPLING_METHODS
from .._routing import split_pipeline
from .._validation import (
    check_auto_or_bool,
    check_number,
    check_option,
    same_value,
)
from ..metrics import _Scorer
from .calibration import Calibration
from .curve_grid import curve_grid
from .data import SearchData
from .default_grid import default_grid, subset_params
from .grid import SearchGrid
from .selection import SelectionRule
from .subsets import sees_every_column

if TYPE_CHECKING:
    from .estimator import KernelSearchCV


def suited_search(search: KernelSearchCV, X: Frame) -> KernelSearchCV:
    """A copy whose test has the default kernel for this kind of X."""
    search = copy(search)
    if isinstance(search.estimator, BaseKernelTest):
        search.estimator = suited_to(search.estimator, X)
    return search


def splitter_of(search: KernelSearchCV) -> object | None:
    """The search's `cv`, if it is a splitter that will be asked for folds."""
    is_used = search.selection == "stability" and hasattr(search.cv, "split")
    return search.cv if is_used else None


def route_fit(search: KernelSearchCV, params: Metadata) -> tuple[Metadata, Metadata]:
    """The metadata for a search's estimator, and those for its splitter."""
    params = {name: value for name, value in params.items() if value is not None}
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(search, "fit", **params)
        return dict(routed["estimator"]["fit"]), dict(routed["splitter"]["split"])
    for_cv = {"groups": params.pop("groups")} if "groups" in params else {}
    if for_cv and splitter_of(search) is None:
        raise TypeError(
            "fit got groups, which nothing here uses: they are only for a splitter "
            'given as cv under selection="stability". Pass labels of rows that belong '
            "together as clusters."
        )
    return params, for_cv


def chooses_maps(
    search: KernelSearchCV, test: BaseKernelTest, data: SearchData
) -> bool:
    """Whether the kernels are left to the search, and its test gets curves."""
    is_open = search.param_grid is None and test.kernel is None
    # The grid must not depend on y. Reconstruction heeds it only to even out gaps.
    is_blind = not data.learns_from_y or reconstructs([search.estimator]) is not None
    return (
        is_open
        and is_blind
        and isinstance(test, BaseResponseTest)
        and are_on_grid(data.first)
    )


def _has_subsets(search: KernelSearchCV, test: BaseKernelTest) -> bool:
    is_callable = callable(search.scoring) and not isinstance(search.scoring, _Scorer)
    check_auto_or_bool(search.subsets, "subsets")
    if isinstance(search.subsets, str):
        return search.param_grid is None and sees_every_column(test) and not is_callable
    if search.subsets and (is_callable or is_precomputed(test.kernel)):
        raise ValueError(
            'subsets=True needs the columns of X, and scoring="snr" or "power". Set '
            "subsets=False for a precomputed kernel or a scoring function."
        )
    return bool(search.subsets)


def make_grid(
    search: KernelSearchCV,
    n_rows: int,
    metadata: Metadata,
    curves: Features | None = None,
) -> SearchGrid:
    """Check the parameters of a search, and list its candidates."""
    check_option(search.selection, "selection", ("max", "stability"))
    check_option(
        search.calibration, "calibration", ("resampling", "split", "multisplit")
    )
    check_number(search.n_splits, "n_splits", kind=Integral)
    if not callable(search.scoring):
        check_option(search.scoring, "scoring", ("snr", "power"))
    _, test, prefix = split_pipeline(search.estimator)
    param_grid = search.param_grid
    if param_grid is None:
        # Regularised kernels would cut clusters of unequal size down to the
        # smallest.
        regularise = search.selection == "stability" or "clusters" not in metadata
        if not regularise:
            sizes = np.bincount(
                read_labels(metadata["clusters"], "clusters", n_rows).values
            )
            regularise = sizes.min() == sizes.max()
        candidates = partial(default_grid, has_covariates="covariates" in metadata)
        if curves is not None:
            candidates = partial(curve_grid, curves)
        param_grid = [
            {prefix + name: values for name, values in params.items()}
            for params in candidates(test, n_rows, regularise)
        ]
    subsets = subset_params(test, n_rows) if _has_subsets(search, test) else None
    grid = SearchGrid(search.estimator, param_grid, subsets)
    if search.selection == "stability" and len(grid.paths) == len(grid.params):
        raise ValueError(
            'selection="stability" chooses among values of regularization, and '
            "the grid has no kernel with several. Add some, or use "
            'selection="max".'
        )
    if search.selection == "stability" and not all(
        same_value(spec.response_kernel, grid.specs[0].response_kernel)
        for spec in grid.specs
    ):
        raise ValueError(
            'selection="stability" needs one response_kernel. Name it on the test, or '
            'use selection="max".'
        )
    heads = (split_pipeline(path.estimator)[0] for path in grid.paths)
    if "gradients" in metadata and any(
        step not in (None, "passthrough")
        for head in heads
        if head
        for _, step in head.steps
    ):
        raise ValueError(
            "gradients are those of X, and wrong for what a pipeline's "
            "transformer makes of it. Give the kernel a linear transform instead."
        )
    return grid


def plan_search(
    search: KernelSearchCV,
    grid: SearchGrid,
    data: SearchData,
    seed: int,
    for_cv: Metadata,
) -> tuple[Calibration, Problem]:
    """How a search chooses and calibrates, and the problem that it does so on."""
    scoring, test = search.scoring, grid.paths[0].test
    scoring = scoring.name if isinstance(scoring, _Scorer) else scoring
    resamples = search.calibration == "resampling"
    folds = (
        None if search.selection == "max" else _folds(search, data, resamples, for_cv)
    )
    if resamples and test.method not in RESAMPLING_METHODS:
        model = {"adjustment": "linear"} if test.method in PUBLISHED_METHODS else {}
        test.set_params(method="auto", **model)
    rule = SelectionRule(grid, scoring, folds, blind=resamples)
    problem = pose(test, data.first, data.y, data.metadata, seed, grid.specs)
    return Calibration(
        rule, search.calibration, search.n_splits, search.n_jobs
    ), problem


def count_fits(calibration: Calibration, data: SearchData) -> int:
    """About how often a search computes its kernels, in passes over all rows."""
    if calibration.kind == "multisplit":
        return max(1, calibration.n_splits // 3)
    refits = data.learns_from_y or callable(calibration.rule.scoring)
    return Refits.n_resamples if refits and calibration.kind == "resampling" else 1


def _folds(
    search: KernelSearchCV, data: SearchData, blind: bool, for_cv: Metadata
) -> int | list[np.ndarray]:
    splitter, n = check_cv(search.cv), data.first.n_rows
    if search.cv is None or isinstance(search.cv, Integral):
        return splitter.get_n_splits()
    # Folds that depend on y would have to be made anew in every resample.
    y = np.zeros(n) if blind else data.y
    splits = splitter.split(np.zeros((n, 1)), y, **for_cv)
    return [np.isin(np.arange(n), kept) for kept, _ in splits]


def evened_out_data(grid: SearchGrid, problem: Problem, data: SearchData) -> SearchData:
    """Even out how groups of curves were observed, before any step sees X."""
    estimators: list[object] = [path.estimator for path in grid.paths]
    if not reconstructs(estimators):
        return data
    given = read_x(grid.paths[0].test, data.X, grid.specs)
    if (features := evened_out(given, problem.design, estimators)) is given:
        return data
    X, seed = curves_like(data.X, features.matrix()), problem.design.seed
    return SearchData.read(grid, X, data.y, seed, data.head_params, data.metadata)
