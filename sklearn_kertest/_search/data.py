"""The data of a search, as each candidate's test gets to see them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from .._engine.arrays import to_host
from .._routing import split_pipeline
from .._sample import Sample, as_matrix
from .grid import Group, SearchGrid


@dataclass(frozen=True)
class View:
    """What the steps before a test make of X."""

    sample: Sample
    head: Any = None
    #: The steps' output, before it was validated.
    output: Any = None
    learns_from_y: bool = False


@dataclass(frozen=True)
class SearchData:
    """A view for each distinct head of the grid's pipelines."""

    views: dict[Any, View]
    X: Any = None
    y: Any = None
    head_params: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        grid: SearchGrid,
        X: Any,
        y: Any,
        seed: int,
        head_params: Any,
        metadata: Any,
    ) -> "SearchData":
        views = {}
        for group in grid.groups:
            if group.head_key not in views:
                views[group.head_key] = _first_view(group, X, y, seed, head_params)
        return cls(views, X, y, head_params, metadata)

    @property
    def first(self) -> Sample:
        return next(iter(self.views.values())).sample

    @property
    def learns_from_y(self) -> bool:
        return any(view.learns_from_y for view in self.views.values())

    def refitted(self, grid: SearchGrid, fit: Callable[[Any], Any]) -> "SearchData":
        """Renew the views that learn from y; ``fit(head)`` gives a head's output."""
        views = dict(self.views)
        tests = {group.head_key: group.test for group in grid.groups}
        for key, view in self.views.items():
            if view.learns_from_y:
                head = clone(view.head)
                output = fit(head)
                views[key] = View(tests[key]._read(output), head, output, True)
        return replace(self, views=views)

    def learnt_on(self, grid: SearchGrid, rows: np.ndarray) -> "SearchData":
        """The views of all rows, with steps that learn from y fitted to some."""

        def fit(head: Any) -> Any:
            X, y = take_rows(self.X, rows), take_rows(self.y, rows)
            return head.fit(X, y, **self.restrict(self.head_params, rows)).transform(
                self.X
            )

        return self.refitted(grid, fit)

    def learnt_from(self, grid: SearchGrid, order: np.ndarray) -> "SearchData":
        """The views when steps that learn from y see it in another order."""
        y = take_rows(self.y, order)
        return self.refitted(
            grid, lambda head: head.fit_transform(self.X, y, **self.head_params)
        )

    def restrict(self, params: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
        """Metadata for some rows: those with an entry for each row are indexed."""
        n = self.first.n_rows
        return {
            name: take_rows(value, rows) if np.shape(value)[:1] == (n,) else value
            for name, value in params.items()
        }


def take_rows(data: Any, rows: np.ndarray) -> Any:
    if data is None:
        return None
    return _safe_indexing(data.tocsr() if sparse.issparse(data) else data, rows)


def _first_view(
    group: Group, X: Any, y: Any, seed: int, params: dict[str, Any]
) -> View:
    head = split_pipeline(group.estimator)[0]
    if head is None:
        return View(group.test._read(X), None, X)
    head = clone(head)
    unseeded = [
        k
        for k, v in head.get_params().items()
        if k.endswith("random_state") and v is None
    ]
    head.set_params(**dict.fromkeys(unseeded, seed))
    blind = clone(head)
    output = head.fit_transform(X, y, **params)
    learns = y is not None and not _gives(blind, X, params, output)
    return View(group.test._read(output), head, output, learns)


def _gives(head: Any, X: Any, params: dict[str, Any], output: Any) -> bool:
    """Whether the steps give this output without y. No tag says so reliably."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = as_matrix(head.fit_transform(X, None, **params))
    except Exception:  # A step that needs y may fail in any way without it.
        return False
    expected = as_matrix(output)
    if found.shape != expected.shape or sparse.issparse(found) != sparse.issparse(
        expected
    ):
        return False
    if sparse.issparse(found):
        return (found != expected).nnz == 0
    found, expected = to_host(found), to_host(expected)
    # Threads may add up in another order from one fit to the next.
    rounding = 1e-10 * np.nanmax(np.abs(expected - expected[0]), axis=0, initial=0)
    return bool(np.allclose(found, expected, rtol=0, atol=rounding, equal_nan=True))
