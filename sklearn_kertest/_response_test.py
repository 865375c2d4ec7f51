"""What the two tests with a response share."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from ._base import BaseKernelTest
from ._binding import Binder, Bound, nested
from ._engine.arrays import to_device, to_host
from ._engine.draws import Stream, generator
from ._engine.gram import Clusters
from ._engine.spectral import nystroem
from ._procedure import RESAMPLING_METHODS
from ._response_design import ResponseDesign
from ._sample import Sample, is_finite
from .functional import GPReconstruction
from .functional._thinning import match_counts


class BaseResponseTest(BaseKernelTest):
    """A test of a U-centred kernel matrix against a response."""

    def __init__(
        self,
        kernel: Any = None,
        *,
        regularization: float | None = None,
        method: str = "auto",
        n_resamples: int | None = None,
        n_components: int | None = None,
        alpha: float = 0.05,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.regularization = regularization
        self.method = method
        self.n_resamples = n_resamples
        self.n_components = n_components
        self.alpha = alpha
        self.random_state = random_state
        self.verbose = verbose

    def _require(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                "None."
            )

    def _bind(self, binder: Binder, design: ResponseDesign) -> Bound:
        bound = binder.bind(self._kernel())
        gram = bound.gram
        if self.n_components is not None:
            landmarks = generator(design.seed, Stream.LANDMARKS)
            gram = nystroem(gram, self.n_components, landmarks)
        if design.sizes is not None:
            gram = Clusters(design.sizes).average(gram)
        return replace(bound, gram=gram)

    def _check_for_fit(self, design: ResponseDesign) -> None:
        if design.classes is not None:
            assert design.levels is not None
            lone = design.levels[np.bincount(design.classes) == 1].tolist()
            if lone:
                unit = "row" if design.rows is None else "cluster"
                raise ValueError(
                    f"Group {lone[0]!r} of y has only one {unit}; a group needs at "
                    f"least two. {self._advice_on_labels}"
                )
        if self.method not in RESAMPLING_METHODS and design.strata is not None:
            raise ValueError(
                f"method={self.method!r} relies on moments that do not hold within "
                'strata. Use method="auto".'
            )

    _advice_on_labels = "Drop it, or merge it with another."

    def _reconstructs(self, estimators: list[Any]) -> bool:
        steps = (step for estimator in estimators for step in nested(estimator))
        return any(isinstance(step, GPReconstruction) for step in steps)

    def _comparable(
        self, sample: Sample, design: ResponseDesign, estimators: list[Any]
    ) -> Sample:
        """Observe all groups alike: curves rebuilt from fewer points are smoother."""
        if design.classes is None or not self._reconstructs(estimators):
            return sample
        if sample.is_sparse or is_finite(sample.values):
            return sample
        curves = to_host(sample.matrix()).copy()
        rows = slice(None) if design.rows is None else design.rows
        groups = np.repeat(design.classes, 1 if design.sizes is None else design.sizes)
        rng = generator(design.seed, Stream.THINNING, 1)
        curves[rows] = match_counts(curves[rows], groups, rng)
        return sample.with_matrix(to_device(curves, sample.values))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
