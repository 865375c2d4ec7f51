"""Scorers of fitted tests, for `KernelSearchCV` and for scikit-learn's searches.

Each is called as ``scorer(estimator, X, y=None, **metadata)``, where the estimator is a
fitted test, a pipeline that ends in one, or a fitted `KernelSearchCV`.

Examples
--------
>>> from sklearn.datasets import load_diabetes
>>> from sklearn_kertest import KernelAssociationTest
>>> from sklearn_kertest.metrics import power_scorer, snr_scorer
>>> X, y = load_diabetes(return_X_y=True)
>>> test = KernelAssociationTest(random_state=0).fit(X[:300], y[:300])
>>> snr_scorer(test, X[300:], y[300:]) > 10, power_scorer(test, X[300:], y[300:])
(True, 1.0)
"""

from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from ._data.frames import Frame
from ._routing import score_test

__all__ = ["power_scorer", "snr_scorer"]


class _Scorer:
    """A scorer that requests the tests' metadata, which a function cannot do."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(
        self, estimator: BaseEstimator, X: Frame, y: Frame = None, **metadata: Frame
    ) -> float:
        snr, power = score_test(estimator, X, y, metadata)
        return snr if self.name == "snr" else power

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        for name in ("covariates", "gradients", "strata", "clusters", "kinship"):
            request.score.add_request(param=name, alias=True)
        return request

    def __repr__(self) -> str:
        return f"{self.name}_scorer"


#: The statistic of the fitted kernel over its null standard deviation.
snr_scorer = _Scorer("snr")
#: The estimated power of the fitted kernel, at the test's `alpha`.
power_scorer = _Scorer("power")
