"""Kernels that users write with public names alone."""

import numpy as np
import pytest
from pytest import approx
from sklearn.gaussian_process.kernels import RBF, RationalQuadratic

from sklearn_kertest import (
    FeatureSetScan,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)
from sklearn_kertest.kernels import Gaussian, NormGaussian, RadialKernel


class Cauchy(RadialKernel):
    def profile(self, rho):
        return 1 / (1 + rho / 2)


class SmoothCauchy(Cauchy):
    def derivatives(self, values, rho):
        return -(values**2) / 2, values**3 / 2


class Empty(Gaussian):
    pass


class EmptyRBF(RBF):
    pass


class HalfChanged(Gaussian):
    profile = Cauchy.profile


class Doubled(Gaussian):
    def __call__(self, X, Y=None, eval_gradient=False):
        return 2 * super().__call__(X, Y)


@pytest.fixture
def X(rng):
    return rng.normal(0.2, 1, size=(40, 3))


@pytest.mark.parametrize(
    "kernel, same",
    [
        (Empty(1.5), Gaussian(1.5)),
        (EmptyRBF(1.5), Gaussian(1.5)),
        (SmoothCauchy(1.5), RationalQuadratic(1.5, alpha=1)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("test", [MMDTwoSample, KSDGoodnessOfFit])
def test_subclasses_work_in_every_test(test, kernel, same, X):
    found, expected = (
        test(kernel=k, random_state=0).fit(X, np.arange(40) % 2) for k in (kernel, same)
    )
    assert (found.statistic_, found.pvalue_) == approx(
        (expected.statistic_, expected.pvalue_)
    )
    assert type(found.kernel_) is type(kernel)


def test_a_profile_is_enough_for_a_scan_of_searches(X):
    scan = FeatureSetScan(KernelSearchCV(MMDTwoSample(Cauchy())), random_state=0)
    assert scan.fit(X, X[:, 0] > 0).results_["reject"].tolist() == [True, False, False]


def test_an_overridden_call_is_used(X):
    y = np.arange(40) % 2
    expected = 2 * MMDTwoSample(Gaussian(1.0)).fit(X, y).statistic_
    assert MMDTwoSample(Doubled(1.0)).fit(X, y).statistic_ == approx(expected)


@pytest.mark.parametrize(
    "params, cause",
    [
        ({"kernel": Cauchy()}, "defines no derivatives"),
        ({"kernel": SmoothCauchy(), "n_components": 5}, "defines no frequencies"),
        ({"kernel": HalfChanged()}, "not those of its profile"),
        ({"kernel": Doubled(1.0)}, "smooth kernel"),
        ({"kernel": NormGaussian()}, "smooth kernel"),
    ],
)
def test_the_stein_test_refuses_what_it_cannot_differentiate(params, cause, X):
    with pytest.raises(ValueError, match=cause):
        KSDGoodnessOfFit(**params).fit(X)
