"""Where the groups of a two-sample test differ."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_scalar

from .._data.frames import Frame, column_labels, library_of, make_frame
from .._data.grid import channel_order, check_grid, grid_from_names
from .._engine.arrays import to_host
from .._matrices import is_precomputed
from .._two_sample import MMDTwoSample
from ._base import LITERAL, MARKERS, Display, fitted_steps, last_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLORMAP = "coolwarm"
# The number of points on each axis of the mesh, by its dimension.
_RESOLUTION = {1: 300, 2: 50}


class WitnessDisplay(Display):
    """The witness function of a two-sample test, which shows where groups differ.

    It is positive where one group has more of its mass than the other rows, and
    negative where it has less. Each fitted row pulls the witness towards its own group,
    so a pattern means little unless the test rejected.

    Parameters
    ----------
    X : array-like of shape (n_samples, 1 or 2) or (n_samples, n_points)
        The columns to draw, of numbers or categories; with `grid`, the curves.
    witness : array-like of shape (n_samples,)
        The witness at the rows.
    y : array-like of shape (n_samples,), default=None
        The group of each row, to mark it by. Curves are not marked.
    grid : array-like of shape (n_points,), default=None
        The point of each column, if the rows are curves.
    mesh : tuple of ndarray, default=None
        The witness between the rows: a coordinate array for each column of X, as from
        :func:`numpy.meshgrid`, and then its values.
    feature_names : sequence of str, default=None
        The names of the columns.
    group : object, default=None
        The label of the group where the witness is positive.

    Attributes
    ----------
    artist_ : matplotlib Artist
        What shows the witness: a line, filled contours, points or curves.
    colorbar_ : matplotlib Colorbar or None
        The scale, where colour shows the witness.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn_kertest import MMDTwoSample
    >>> from sklearn_kertest.plot import WitnessDisplay
    >>> X, y = make_moons(noise=0.2, random_state=0)
    >>> test = MMDTwoSample(random_state=0).fit(X, y)
    >>> WitnessDisplay.from_estimator(test, X, y)
    <...WitnessDisplay object at ...>
    """

    def __init__(
        self,
        *,
        X: ArrayLike,
        witness: ArrayLike,
        y: ArrayLike | None = None,
        grid: ArrayLike | None = None,
        mesh: tuple[np.ndarray, ...] | None = None,
        feature_names: Sequence[str] | None = None,
        group: object = None,
    ) -> None:
        self.X = X
        self.witness = witness
        self.y = y
        self.grid = grid
        self.mesh = mesh
        self.feature_names = feature_names
        self.group = group

    def plot(self, ax: Axes | None = None) -> WitnessDisplay:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : WitnessDisplay
            This display.
        """
        X, witness = np.asarray(self.X), np.asarray(self.witness)
        if self.grid is None and X.shape[1] > 2:
            raise ValueError(
                f"X must have one or two columns, or be curves on a grid; got "
                f"{X.shape[1]} columns and no grid."
            )
        ax, title = self._start(ax), "Witness"
        if self.group is not None:
            title += f" (positive: more of group {self.group})"
        self.artist_: Any
        self.colorbar_ = None
        if self.grid is not None:
            self._draw_curves(X.astype(float), witness)
        elif X.shape[1] == 2:
            self._draw_plane(self._place(X, 0), self._place(X, 1), witness)
        else:
            self._draw_line(self._place(X, 0), witness)
            ax.set_ylabel(title, **LITERAL)
            return self
        self.colorbar_ = ax.figure.colorbar(self.artist_, ax=ax)
        self.colorbar_.set_label(title, **LITERAL)
        return self

    def _place(self, X: np.ndarray, column: int) -> np.ndarray:
        """Label a column's axis, and return the position of each row along it."""
        axis = (self.ax_.xaxis, self.ax_.yaxis)[column]
        name = (
            f"x{column}" if self.feature_names is None else self.feature_names[column]
        )
        axis.set_label_text(str(name), **LITERAL)
        values, categories = _as_numbers(X[:, column])
        if categories is None:
            return values
        axis.set_ticks(range(len(categories)), categories, **LITERAL)
        # Spread the rows of a category, which would hide each other.
        return values + np.random.default_rng(column).uniform(-0.3, 0.3, len(values))

    def _groups(self) -> list[tuple[str, np.ndarray]]:
        """Each group's name and rows."""
        if self.y is None:
            return [("", np.arange(len(np.asarray(self.witness))))]
        labels, codes = np.unique(np.ravel(self.y), return_inverse=True)
        return [
            (str(name), np.flatnonzero(codes == k)) for k, name in enumerate(labels)
        ]

    def _name_groups(self, handles: list[Any]) -> None:
        if self.y is not None:
            names = [name for name, _ in self._groups()]
            self._legend(list(zip(handles, names, strict=True)), title="Group")

    def _colors(self, values: np.ndarray) -> dict[str, Any]:
        from matplotlib.colors import CenteredNorm

        limit = float(np.abs(values).max()) or 1.0
        return {"cmap": _COLORMAP, "norm": CenteredNorm(halfrange=limit)}

    def _draw_line(self, x: np.ndarray, witness: np.ndarray) -> None:
        ax, handles = self.ax_, []
        ax.axhline(0, color="0.6", linewidth=1)
        if self.mesh is None:
            (self.artist_,) = ax.plot(x, witness, "k.")
        else:
            (self.artist_,) = ax.plot(*self.mesh, color="k")
        ax.margins(y=0.05 + 0.04 * len(self._groups()))
        for number, (_, rows) in enumerate(self._groups()):
            heights = np.full(rows.size, 0.025 + 0.03 * number)
            handles += ax.plot(
                x[rows], heights, f"C{number}|", transform=ax.get_xaxis_transform()
            )
        self._name_groups(handles)

    def _draw_plane(self, x: np.ndarray, y: np.ndarray, witness: np.ndarray) -> None:
        ax, handles = self.ax_, []
        colors = self._colors(witness if self.mesh is None else self.mesh[-1])
        for number, (_, rows) in enumerate(self._groups()):
            marker = MARKERS[number % len(MARKERS)]
            # Over contours, the rows' own colour is free to show their group.
            face = "none" if self.mesh is None else ("w", "k", "0.6")[number % 3]
            fill = {"c": witness[rows], **colors} if face == "none" else {"color": face}
            self.artist_ = ax.scatter(
                x[rows], y[rows], 22, marker=marker, edgecolors="k", lw=0.3, **fill
            )
            self.artist_.set_clip_on(False)
            handles += ax.plot([], [], f"k{marker}", markerfacecolor=face)
        if self.mesh is not None:
            self.artist_ = ax.contourf(*self.mesh, levels=15, zorder=0, **colors)
        self._name_groups(handles)

    def _draw_curves(self, X: np.ndarray, witness: np.ndarray) -> None:
        from matplotlib.collections import LineCollection

        grid = np.asarray(self.grid, dtype=float)
        # The most telling curves go on top.
        rows, columns = np.argsort(np.abs(witness)), np.argsort(grid)
        paths = (np.c_[grid, X[row]][columns] for row in rows)
        self.artist_ = LineCollection(
            [path[~np.isnan(path[:, 1])] for path in paths],
            array=witness[rows],
            linewidths=1,
            **self._colors(witness),
        )
        self.ax_.add_collection(self.artist_)
        self.ax_.autoscale_view()
        self.ax_.set(xlabel="Grid", ylabel="Value")

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Frame,
        y: ArrayLike | None = None,
        *,
        features: Sequence[Any] | None = None,
        grid: ArrayLike | None = None,
        channel: int = 0,
        group: object = None,
        ax: Axes | None = None,
    ) -> WitnessDisplay:
        """Draw the witness of a fitted two-sample test around some rows.

        One continuous column gives a line, and two give contours. Otherwise the rows
        themselves are drawn, as points or curves coloured by their witness.

        Parameters
        ----------
        estimator : MMDTwoSample, KernelSearchCV or Pipeline
            A fitted two-sample test, or a search or pipeline around one.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows as the estimator takes them. A sparse matrix is made dense.
        y : array-like of shape (n_samples,), default=None
            The group of each row, to mark it by.
        features : sequence of one or two names or positions, default=None
            The columns to draw. None is the two along which the witness varies most.
        grid : array-like of shape (n_points,), default=None
            The point of each column, to draw the rows as curves. None is the column
            names, where there are more than two and all are numbers.
        channel : int, default=0
            The channel to draw, of curves that have several.
        group : object, default=None
            The group to set against the rest. None is ``classes_[0]``.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : WitnessDisplay
            The drawn display.
        """
        if features is not None and grid is not None:
            raise ValueError("Give either features or grid, not both.")
        check_consistent_length(X, y)
        evaluate = _Witness(estimator, group)
        witness, labels = evaluate(X), column_labels(X)
        table = X.toarray() if sparse.issparse(X) else np.asarray(X)
        width = table.shape[1]
        known: dict[str, Any] = {"witness": witness, "y": y, "group": evaluate.group}

        if grid is None and features is None and width > 2:
            grid = grid_from_names(labels)
        if grid is not None:
            if (order := channel_order(grid)) is not None and len(order) == width:
                table, grid = table[:, order], np.asarray(grid)[order]
            points = check_grid(grid, width)
            last = width // points.size - 1
            check_scalar(channel, "channel", Integral, min_val=0, max_val=last)
            curves = table.reshape(len(table), -1, points.size)[:, channel]
            return cls(X=curves, grid=points, **known).plot(ax)

        names = [f"x{j}" for j in range(width)] if labels is None else list(labels)
        mesh = None
        if features is not None:
            shown = _positions(features, names)
        elif width > 2:
            spread = [_explained(witness, column) for column in table.T]
            shown = np.argsort(spread)[:-3:-1].tolist()
        else:
            shown = list(range(width))
        if sorted(shown) == list(range(width)) and _is_continuous(table):
            coordinates = np.meshgrid(*(_span(column, width) for column in table.T))
            rows = np.column_stack([array.ravel() for array in coordinates])
            if labels is not None:
                rows = make_frame(rows, labels, library_of(X))
            values = evaluate(rows).reshape(coordinates[0].shape)
            mesh = (*(coordinates[j] for j in shown), values)
        titles = [str(names[j]) for j in shown]
        return cls(X=table[:, shown], mesh=mesh, feature_names=titles, **known).plot(ax)


class _Witness:
    """One group's witness, as a function of the rows that the estimator takes."""

    def __init__(self, estimator: BaseEstimator, group: object) -> None:
        *self.head, last = fitted_steps(estimator)
        self.test = last_step(last, MMDTwoSample, "an MMDTwoSample or a search of one")
        if is_precomputed(self.test.kernel):
            raise ValueError(
                'With kernel="precomputed" there are no features to draw. Pass yours, '
                "and the values of the test's witness method, to WitnessDisplay."
            )
        classes = self.test.classes_.tolist()
        self.group = classes[0] if group is None else group
        if self.group not in classes:
            raise ValueError(f"group must be one of {classes}; got {group!r}.")
        self.column = classes.index(self.group)

    def __call__(self, X: Frame) -> np.ndarray:
        for step in self.head:
            X = step.transform(X)
        values = to_host(self.test.witness(X))
        if values.ndim == 1:
            return -values if self.column else values
        return values[:, self.column]


def _as_numbers(column: np.ndarray) -> tuple[np.ndarray, list[str] | None]:
    """A column as numbers: its values, or its codes with their categories."""
    if not any(isinstance(value, str | bool | np.bool_) for value in column):
        try:
            return column.astype(float), None
        except TypeError:
            pass
    categories, codes = np.unique(column.astype(str), return_inverse=True)
    return codes.astype(float), categories.tolist()


def _explained(witness: np.ndarray, column: np.ndarray) -> float:
    """The witness's variation between the categories, or the octiles, of a column."""
    bins, categories = _as_numbers(column)
    if categories is None:
        ranks = rankdata(np.nan_to_num(bins, nan=np.inf), "min") - 1
        bins = ranks * 8 // len(bins)
    codes = np.unique(bins, return_inverse=True)[1]
    counts = np.bincount(codes)
    between = np.sum(np.bincount(codes, witness - witness.mean()) ** 2 / counts)
    # Chance alone gives each further bin one variance, which would favour identifiers.
    return float(between - (len(counts) - 1) * witness.var(ddof=len(codes) > 1))


def _is_continuous(table: np.ndarray) -> bool:
    """Whether values between those of the rows make sense, as they do not for codes."""
    return table.dtype.kind in "fiu" and all(len(np.unique(c)) > 10 for c in table.T)


def _span(column: np.ndarray, dimension: int) -> np.ndarray:
    """Even points over a column's range. Beyond it, a transform may be undefined."""
    return np.linspace(np.nanmin(column), np.nanmax(column), _RESOLUTION[dimension])


def _positions(features: Sequence[Any], names: list[Any]) -> list[int]:
    if isinstance(features, str | Integral) or len(features) not in (1, 2):
        raise ValueError(
            f"features must be a list of one or two columns; got {features!r}."
        )
    positions = [names.index(f) if f in names else f for f in features]
    for position in positions:
        if position not in range(len(names)):
            raise ValueError(
                f"features has {position!r}, which is neither the name nor the "
                f"position of one of the {len(names)} columns of X."
            )
    return positions
