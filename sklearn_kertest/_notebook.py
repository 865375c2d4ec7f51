"""What a notebook shows of a fitted estimator: its verdict, above the usual diagram."""

from collections.abc import Callable
from html import escape
from typing import Any

from sklearn.base import BaseEstimator


class ShowsVerdict(BaseEstimator):
    """An estimator whose `summary` is part of its display, once it is fitted."""

    summary: Callable[..., str]

    def _verdict(self) -> str:
        is_fitted = hasattr(self, "pvalue_") or hasattr(self, "results_")
        return self.summary() if is_fitted else ""

    def _with_verdict(self, diagram: str) -> str:
        # Notebooks leave a "$" alone within <pre>.
        text = escape(self._verdict())
        return f"<pre>{text}</pre>" * bool(text) + diagram

    @property
    def _repr_html_(self) -> Callable[[], str]:
        # Under display="text" this raises AttributeError, as notebooks expect.
        diagram = super()._repr_html_
        return lambda: self._with_verdict(diagram())

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**kwargs)
        if text := self._verdict():
            bundle["text/plain"] += f"\n\n{text}"
        if "text/html" in bundle:
            bundle["text/html"] = self._with_verdict(bundle["text/html"])
        return bundle
