"""What the displays share: the axes, literal text, and finding the fitted test."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._routing import split_pipeline
from .._search import KernelSearchCV

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Text properties under which a name such as "$5_to_$10" is drawn as typed.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MARKERS = "os^Dv<>P"


class Display:
    """Data that `plot` draws on one set of axes."""

    def _start(self, ax: Axes | None) -> Axes:
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError(
                    f"{type(self).__name__} needs matplotlib. Install it, or install "
                    'sklearn-kertest with its "plot" extra: pip install ".[plot]".'
                ) from error
            ax = pyplot.subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        return ax

    def _legend(self, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
        # matplotlib may drop a label that starts with "_", so set the text later.
        handles = [handle for handle, _ in entries]
        legend = self.ax_.legend(handles, [" "] * len(entries), **options)
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set(text=label, **LITERAL)

    def _name_rows(self, names: Sequence[str]) -> None:
        """Label the heights 0, 1, ... from the top down."""
        self.ax_.set_yticks(range(len(names)), names, fontsize="small", **LITERAL)
        self.ax_.set_ylim(len(names) - 0.4, -0.6)


def last_step(estimator: Any, kind: type, wanted: str) -> Any:
    """The estimator or the end of its pipeline, which must be a fitted `kind`."""
    last = split_pipeline(estimator)[1]
    if not isinstance(last, kind):
        raise ValueError(f"estimator must be {wanted}; got {type(last).__name__}.")
    check_is_fitted(last)
    return last


def fitted_steps(estimator: Any) -> list[Any]:
    """The steps from X to the test, through pipelines and the choice of a search."""
    if isinstance(estimator, KernelSearchCV):
        check_is_fitted(estimator)
        return fitted_steps(estimator.best_estimator_)
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps]
        head = [step for step in steps[:-1] if step not in (None, "passthrough")]
        return head + fitted_steps(steps[-1])
    return [estimator]
