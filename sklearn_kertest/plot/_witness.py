"""Where the groups of a two-sample test differ."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing, check_consistent_length, check_scalar

from .._data.features import Features, read_features
from .._data.frames import Frame, column_labels
from .._data.grid import grid_from_names
from .._data.layout import Layout
from .._data.scaling import TableScaler
from .._data.tables import INFER
from .._engine.arrays import to_host
from .._matrices import is_precomputed
from .._two_sample import MMDTwoSample
from ._base import LITERAL, MARKERS, Display, fitted_steps, last_step
from ._columns import place

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLORMAP = "coolwarm"
_DASHES = ["-", "--", ":", "-."]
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
        The columns to draw, of numbers, categories or dates; with `grid`, the curves.
        Missing cells are drawn in a strip of their own.
    witness : array-like of shape (n_samples,)
        The witness at the rows.
    y : array-like of shape (n_samples,), default=None
        The group of each row, to mark it by. Curves are marked by their dashes, and
        each group's mean is drawn in black.
    grid : array-like of shape (n_points,), default=None
        The number or date of each column, if the rows are curves.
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
        X: Frame = self.X if column_labels(self.X) else np.asarray(self.X)
        witness = np.asarray(self.witness)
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
            self._draw_curves(np.asarray(X, dtype=float), witness)
        elif X.shape[1] == 2:
            self._draw_plane(self._place(X, 0), self._place(X, 1), witness)
        else:
            self._draw_line(self._place(X, 0), witness)
            ax.set_ylabel(title, **LITERAL)
            return self
        self.colorbar_ = ax.figure.colorbar(self.artist_, ax=ax)
        self.colorbar_.set_label(title, **LITERAL)
        return self

    def _place(self, X: Frame, column: int) -> np.ndarray:
        """Label a column's axis, and return the position of each row along it."""
        axis = (self.ax_.xaxis, self.ax_.yaxis)[column]
        name = (
            f"x{column}" if self.feature_names is None else self.feature_names[column]
        )
        axis.set_label_text(str(name), **LITERAL)
        return place(axis, X, column)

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

        ax, layout = self.ax_, Layout.of(np.asarray(self.grid), X.shape[1])
        x, X, colors = (
            self._along(layout),
            X[:, layout.columns[0]],
            self._colors(witness),
        )
        seen, dashes, handles = ~np.isnan(X), np.full(len(X), "-", dtype=object), []
        for (_, rows), dash in zip(self._groups(), cycle(_DASHES), strict=False):
            dashes[rows], counts = dash, seen[rows].sum(axis=0)
            if self.y is not None:
                mean = np.nansum(X[rows], axis=0)[counts > 0] / counts[counts > 0]
                handles += ax.plot(x[counts > 0], mean, color="k", ls=dash, zorder=3)
        # The most telling curves go on top.
        rows = np.argsort(np.abs(witness))
        self.artist_ = LineCollection(
            [np.c_[x, X[row]][seen[row]] for row in rows],
            array=witness[rows],
            linewidths=1,
            linestyles=dashes[rows].tolist(),
            **colors,
        )
        ax.add_collection(self.artist_)
        # A curve of one point has no line.
        lone, at = np.nonzero(seen & (seen.sum(axis=1, keepdims=True) == 1))
        ax.scatter(x[at], X[lone, at], 9, witness[lone], **colors)
        ax.autoscale_view()
        ax.set_ylabel("Value")
        self._name_groups(handles)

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
            Rows or curves as the estimator takes them. A sparse matrix is made dense.
        y : array-like of shape (n_samples,), default=None
            The group of each row, to mark it by.
        features : sequence of one or two names or positions, default=None
            The columns to draw. None is those that a search's kernel is on, or else
            the two along which the witness varies most.
        grid : array-like of shape (n_points,), default=None
            The point of each column, to draw the rows as curves. None is the column
            names, where there are more than two and all are numbers or times.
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
        witness, table = evaluate(X), read_features(BaseEstimator(), X, schema=INFER)
        values, labels = to_host(table.dense_matrix()), table.labels
        width, schema = len(labels), table.schema
        known: dict[str, Any] = {"witness": witness, "y": y, "group": evaluate.group}

        if grid is not None or (features is None and _has_grid(table)):
            layout = Layout.of(labels if grid is None else np.asarray(grid), width)
            last = len(layout.channels) - 1
            check_scalar(channel, "channel", Integral, min_val=0, max_val=last)
            curves = values[:, layout.columns[channel]]
            return cls(X=curves, grid=layout.points, **known).plot(ax)

        is_named = not isinstance(labels, range)
        names: list[Any] = list(labels) if is_named else [f"x{j}" for j in labels]
        scaler = getattr(evaluate.test.kernel, "transform", None)
        used = list(range(width))
        if isinstance(scaler, TableScaler) and not evaluate.head:
            used = scaler.selected(table).places_in_x()[0].tolist()
        if features is not None:
            shown = _positions(features, names)
        elif len(used) > 2:
            spread = [
                _explained(witness, values[:, j], j in schema.levels) for j in used
            ]
            shown = [used[k] for k in np.argsort(spread)[:-3:-1]]
        else:
            shown = used
        mesh, is_plain = None, not (schema.levels or schema.dates)
        if (
            is_plain
            and sorted(shown) == sorted(used)
            and _is_continuous(values[:, shown])
        ):
            spans = (_span(values[:, j], len(shown)) for j in shown)
            coordinates = np.meshgrid(*spans)
            rows = np.tile(values[0], (coordinates[0].size, 1))
            rows[:, shown] = np.column_stack([array.ravel() for array in coordinates])
            heights = evaluate(table.as_given(rows)).reshape(coordinates[0].shape)
            mesh = (*coordinates, heights)
        if column_labels(X) is not None:
            columns = _safe_indexing(X, shown, axis=1)
        else:
            columns = (values if is_plain else np.asarray(X, dtype=object))[:, shown]
        titles = [str(names[j]) for j in shown]
        return cls(X=columns, mesh=mesh, feature_names=titles, **known).plot(ax)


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


def _has_grid(table: Features) -> bool:
    """Whether the columns are curves' points, in any order."""
    if table.schema.levels or (grid := grid_from_names(table.labels)) is None:
        return False
    return table.are_curves or 2 < len(grid) == len(set(grid))


def _explained(witness: np.ndarray, column: np.ndarray, is_category: bool) -> float:
    """The witness's variation between the categories, or the octiles, of a column."""
    bins = np.nan_to_num(column, nan=np.inf)
    if not is_category:
        bins = np.where(bins == column, (rankdata(bins, "min") - 1) * 8 // len(bins), 8)
    codes = np.unique(bins, return_inverse=True)[1]
    counts = np.bincount(codes)
    between = np.sum(np.bincount(codes, witness - witness.mean()) ** 2 / counts)
    # Chance alone gives each further bin one variance, which would favour identifiers.
    return float(between - (len(counts) - 1) * witness.var(ddof=len(codes) > 1))


def _is_continuous(table: np.ndarray) -> bool:
    """Whether values between those of the rows make sense, as they do not for codes."""
    return not np.isnan(table).any() and all(len(np.unique(c)) > 10 for c in table.T)


def _span(column: np.ndarray, dimension: int) -> np.ndarray:
    """Even points over a column's range. Beyond it, a transform may be undefined."""
    return np.linspace(column.min(), column.max(), _RESOLUTION[dimension])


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
