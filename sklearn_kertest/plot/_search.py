"""The scores of a search's candidates."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel, KernelOperator
from sklearn.pipeline import Pipeline

from .._data.scaling import TableScaler
from .._routing import split_pipeline
from .._search import KernelSearchCV
from .._summary import on_columns, one_line
from .._validation import check_option
from ._base import LITERAL, MARKERS, Display, last_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Settings = dict[str, Any]

#: The settings that each choice of `param` puts on the axis.
_ON_AXIS = {
    "bandwidth": ("length_scale", "factor"),
    "regularization": ("regularization",),
    None: (),
}
_SCORES = {"snr": "Signal-to-noise ratio", "power": "Estimated power"}
_MAX_ROWS = 25


class SearchDisplay(Display):
    """The score of each candidate against its bandwidth or regularisation.

    Scores come from the rows that did the choosing, so the best of them is inflated.
    Only the search's p-value says whether it is more than chance.

    Parameters
    ----------
    scores : array-like of shape (n_candidates,)
        The score of each candidate.
    labels : sequence of str
        What sets each candidate apart besides its value. Equal labels share a line.
    values : array-like of shape (n_candidates,), default=None
        The positive value of the parameter on the axis. A candidate with NaN has no
        such parameter, and is a level line. None lists the 25 best by their labels.
    best_index : int, default=None
        The chosen candidate.
    param_name, score_name : str, default="Parameter" and "Score"
        The labels of the axes.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        The curves and level lines, or the points of the list.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_kertest import KernelSearchCV, MMDTwoSample
    >>> from sklearn_kertest.plot import SearchDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> search = KernelSearchCV(MMDTwoSample(), random_state=0).fit(X, y)
    >>> SearchDisplay.from_estimator(search)
    <...SearchDisplay object at ...>
    """

    def __init__(
        self,
        *,
        scores: ArrayLike,
        labels: Sequence[str],
        values: ArrayLike | None = None,
        best_index: int | None = None,
        param_name: str = "Parameter",
        score_name: str = "Score",
    ) -> None:
        self.scores = scores
        self.labels = labels
        self.values = values
        self.best_index = best_index
        self.param_name = param_name
        self.score_name = score_name

    def plot(self, ax: Axes | None = None) -> SearchDisplay:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : SearchDisplay
            This display.
        """
        ax, scores = self._start(ax), np.asarray(self.scores, dtype=float)
        self.lines_: list[Any] = []
        entries: list[tuple[Any, str]] = []
        if self.values is None:
            points = self._draw_list(scores)
        else:
            values = np.asarray(self.values, dtype=float)
            entries = self._draw_curves(values, scores)
            points = np.c_[values, scores]
        if self.best_index is not None:
            (x, y), transform = points[self.best_index], ax.transData
            if np.isnan(x):
                x, transform = 0.97, ax.get_yaxis_transform()
            (ring,) = ax.plot(x, y, "ko", ms=15, fillstyle="none", transform=transform)
            entries.append((ring, "Chosen"))
        if len(entries) > 5:
            self._legend(
                entries, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small"
            )
        elif entries:
            self._legend(entries, loc="lower right" if self.values is None else "best")
        return self

    def _draw_list(self, scores: np.ndarray) -> np.ndarray:
        """Give each of the best candidates a row, and return where all would lie."""
        order = np.argsort(-scores, kind="stable")
        kept = (np.arange(order.size) < _MAX_ROWS) | (order == self.best_index)
        shown, rows = order[kept], np.full(order.size, np.nan)
        rows[shown] = np.arange(shown.size)
        self.lines_ += self.ax_.plot(scores[shown], rows[shown], "o")
        self._name_rows([self.labels[i] for i in shown])
        self.ax_.grid(axis="y", color="0.9")
        self.ax_.set_xlabel(self.score_name, **LITERAL)
        return np.c_[scores, rows]

    def _draw_curves(
        self, values: np.ndarray, scores: np.ndarray
    ) -> list[tuple[Any, str]]:
        """Draw a curve for each label, and return the entries of the legend."""
        ax, labels, entries = self.ax_, np.array(self.labels), []
        for number, label in enumerate(dict.fromkeys(self.labels)):
            members, color = np.flatnonzero(labels == label), f"C{number}"
            level = np.isnan(values[members])
            curve = members[~level][np.argsort(values[members[~level]])]
            if curve.size:
                marker = MARKERS[number % len(MARKERS)] if curve.size < 30 else ""
                self.lines_ += ax.plot(
                    values[curve], scores[curve], color=color, marker=marker
                )
            self.lines_ += [
                ax.axhline(score, color=color, linestyle="--", linewidth=1)
                for score in scores[members[level]]
            ]
            if label:
                entries.append(
                    (self.lines_[-int(level.sum()) - bool(curve.size)], label)
                )
        ax.set_xscale("log")
        if (ticks := np.unique(values[~np.isnan(values)])).size <= 10:
            ax.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
            ax.minorticks_off()
        ax.set_xlabel(self.param_name, **LITERAL)
        ax.set_ylabel(self.score_name, **LITERAL)
        return entries

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, param: str | None = "auto", ax: Axes | None = None
    ) -> SearchDisplay:
        """Draw the scores of a fitted search.

        Parameters
        ----------
        estimator : KernelSearchCV or Pipeline
            A fitted search, or a pipeline that ends in one.
        param : {"auto", "bandwidth", "regularization"} or None, default="auto"
            What goes on the horizontal axis. The bandwidth is a kernel's `factor`
            times its `length_scale`, however the grid sets them. None lists the
            candidates. "auto" takes whichever has more values, or the list if neither
            varies or the search chose its own kernels.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : SearchDisplay
            The drawn display.
        """
        if param is not None:
            check_option(param, "param", ("auto", "bandwidth", "regularization"))
        search = last_step(estimator, KernelSearchCV, "a KernelSearchCV")
        candidates = [
            _settings(search._estimator, params)
            for params in search.cv_results_["params"]
        ]
        axes = {
            "bandwidth": _bandwidths(candidates),
            "regularization": _regularizations(candidates),
        }
        counts = {name: len(set(v[~np.isnan(v)])) for name, (v, _) in axes.items()}
        if param == "auto":
            param = max(counts, key=counts.__getitem__)
            # The default kernels are of many kinds, with a value or two each.
            test = split_pipeline(search.estimator)[1]
            is_default = search.param_grid is None and test.kernel is None
            param = param if counts[param] > 1 and not is_default else None
        elif param is not None and not counts[param]:
            raise ValueError(
                f"The candidates have no {param} on a common scale. Use param=None to "
                "list them."
            )
        values, param_name = (None, "") if param is None else axes[param]
        scoring = str(search.scoring).removesuffix("_scorer")
        return cls(
            scores=search.cv_results_["mean_test_score"],
            labels=_labels(candidates, _ON_AXIS[param]),
            values=values,
            best_index=search.best_index_,
            param_name=param_name,
            score_name=_SCORES.get(scoring, "Score"),
        ).plot(ax)


def _settings(estimator: Any, params: dict[str, Any]) -> _Settings:
    """A candidate in one form, whether the grid gave whole kernels or their parts."""
    configured = clone(estimator).set_params(**clone(params, safe=False))
    _, test, prefix = split_pipeline(configured)
    settings = {"kernel": test.kernel or "default kernel"}
    if isinstance(test.kernel, KernelOperator):
        settings = {"kernel": one_line(test.kernel)}
    elif columns := on_columns(test.kernel):
        settings = {"kernel": one_line(f"{type(test.kernel).__name__} {columns}")}
    elif isinstance(test.kernel, Kernel):
        settings = {"kernel": type(test.kernel).__name__.lstrip("_")}
        settings.update(test.kernel.get_params(deep=False))
    settings["regularization"] = getattr(test, "regularization", None)
    for name, value in params.items():
        if not name.startswith(f"{prefix}kernel"):
            settings[name.removeprefix(prefix)] = value
    return settings


def _bandwidths(candidates: list[_Settings]) -> tuple[np.ndarray, str]:
    values, units = np.full(len(candidates), np.nan), set()
    for i, settings in enumerate(candidates):
        scale, factor = settings.get("length_scale"), settings.get("factor", 1.0)
        if isinstance(scale, str):
            values[i] = factor
            unit = "median distance" if scale == "median" else "√(n_features / 2)"
            units.add(f"Length scale / {unit}")
        elif isinstance(scale, Real):
            values[i] = factor * scale
            units.add("Length scale")
    if len(units) != 1:
        return np.full_like(values, np.nan), ""
    return values, units.pop()


def _regularizations(candidates: list[_Settings]) -> tuple[np.ndarray, str]:
    values = np.array([c["regularization"] for c in candidates], dtype=float)
    name = "Regularization γ" + " (dashed: none)" * bool(np.isnan(values).any())
    return values, name


def _labels(candidates: list[_Settings], on_axis: tuple[str, ...]) -> list[str]:
    """Name each candidate by the settings that vary, besides those on the axis."""
    texts = [
        {name: _text(name, value) for name, value in c.items() if name not in on_axis}
        for c in candidates
    ]
    names = {name for text in texts for name in text}
    varying = {name for name in names if len({t[name] for t in texts if name in t}) > 1}
    # A setting that only some candidates have is named if nothing else parts them.
    known = [*varying, *on_axis]
    if len({repr([c.get(name) for name in known]) for c in candidates}) < len(texts):
        varying |= {name for name in names if any(name not in t for t in texts)}
    labels = [
        ", ".join(part for name, part in text.items() if part and name in varying)
        for text in texts
    ]
    if on_axis and not any(labels):
        return labels
    return [label or c["kernel"] for label, c in zip(labels, candidates, strict=True)]


def _text(name: str, value: Any) -> str:
    if value is None or name == "kernel":
        return value or ""
    if isinstance(value, TableScaler):
        return "scaled" if value.with_mean else "scaled, not centred"
    if isinstance(value, str) and (name, value) == ("length_scale", "median"):
        return ""
    if isinstance(value, Pipeline):
        return " → ".join(_text(name, step) for _, step in value.steps)
    if hasattr(value, "get_params"):
        return one_line(value, 200).replace("()", "")
    return f"{'γ' if name == 'regularization' else name}={one_line(value)}"
