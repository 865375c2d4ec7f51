"""Plain-text reports of fitted estimators."""

import textwrap
from collections.abc import Sequence

from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import Kernel
from sklearn.preprocessing import StandardScaler

from ._inference.splitting import BOUND

WIDTH = 79

_METHODS = {
    "exact": "all arrangements enumerated",
    "pearson3": "Pearson III approximation",
    "satterthwaite": "Satterthwaite approximation",
    "normal": "normal approximation",
    "skat": "SKAT's mixture of chi-squares",
    "permutation": "permutation",
    "wild": "random signs",
    "bootstrap": "parametric bootstrap",
    "splitting": "multilevel splitting",
    "bound": "multilevel splitting",
    "multisplit": "combined over splits",
}


def one_line(value: object, width: int = 60) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 3] + "..."


def describe(value: object, width: int = 60) -> str:
    """A parameter in a few words; of a kernel's transform, only the steps' names."""
    if not isinstance(value, Kernel) or getattr(value, "transform", None) is None:
        return one_line(value, width)
    plain = type(value)(**{**value.get_params(deep=False), "transform": None})
    transform = value.transform
    transform = (
        transform.estimator if isinstance(transform, FrozenEstimator) else transform
    )
    steps = [step for _, step in getattr(transform, "steps", [])] or [transform]
    names = ", ".join(type(step).__name__ for step in steps)
    only_scales = names in ("StandardScaler", "TableScaler", "Whitener")
    only_scales &= getattr(transform, "matrix_", None) is None
    text = "on scaled columns" if only_scales else f"after {names}"
    return one_line(f"{plain!r} {on_columns(value) or text}", width)


def on_columns(kernel: object) -> str:
    if not (columns := _columns_of(kernel)):
        return ""
    return f"on column{'s' * (len(columns) > 1)} {' and '.join(map(repr, columns))}"


def _columns_of(kernel: object) -> list[object] | None:
    """Those of a subset that a search has chosen."""
    transform = getattr(kernel, "transform", None)
    match getattr(transform, "transformers", None):
        case [("scale", StandardScaler(), list(columns))]:
            return columns
    return getattr(transform, "columns", None)


def describe_params(params: dict[str, object]) -> str:
    shown = [
        describe(value)
        if isinstance(value, Kernel)
        else f"{name.split('__')[-1]}={describe(value)}"
        for name, value in params.items()
        if value is not None
    ]
    return ", ".join(shown) or "the estimator as given"


def pvalue_number(pvalue: float) -> str:
    return f"< {BOUND:g}" if pvalue == BOUND else f"{pvalue:.3g}"


def pvalue_text(pvalue: float, method: str, n_resamples: int | None = None) -> str:
    how = _METHODS[method]
    if n_resamples and method in ("permutation", "wild", "bootstrap"):
        how += f", {n_resamples:,} resamples"
    return f"{pvalue_number(pvalue)} ({how})"


def fields(title: str, rows: Sequence[tuple[str, str]]) -> str:
    """A title, and names with their values beside them."""
    indent = max(len(name) for name, _ in rows) + 4
    lines = [
        textwrap.fill(
            value,
            WIDTH,
            initial_indent=f"  {name}".ljust(indent),
            subsequent_indent=" " * indent,
        )
        for name, value in rows
    ]
    return "\n".join([title, *lines])


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Columns of numbers to the right of one of text, which gets the space left."""
    cells = [list(header), *([str(row[0]), *map(_number, row[1:])] for row in rows)]
    widths = [max(len(row[j]) for row in cells) + 2 for j in range(1, len(header))]
    room = WIDTH - 2 - sum(widths)
    names = [one_line(row[0], room) for row in cells]
    return "\n".join(
        f"  {name}".ljust(max(map(len, names)) + 2)
        + "".join(map(str.rjust, row[1:], widths))
        for name, row in zip(names, cells, strict=True)
    )


def _number(value: object) -> str:
    return pvalue_number(value) if isinstance(value, float) else str(value)
