"""Invariances that hold for any data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from sklearn import config_context

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)
from sklearn_kertest.kernels import IMQ, Energy, Gaussian, Laplacian, Linear

QUICK = {"n_resamples": 99, "random_state": 0}
tests = st.sampled_from([KernelAssociationTest, MMDTwoSample])
named_kernels = st.sampled_from([Gaussian(), IMQ(), Laplacian(), Linear(), Energy()])
kernels = st.none() | named_kernels
regularizations = st.sampled_from([None, 0.1])
powers = st.integers(-6, 6)


@st.composite
def samples(draw):
    """Rows, labels of two or three groups, and a generator."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n = draw(st.integers(12, 40) | st.just(260))
    X = rng.normal(size=(n, draw(st.integers(1, 4))))
    return X, rng.permutation(n) % draw(st.integers(2, 3)), rng


def assert_same(a, b):
    assert_allclose([a.snr_, a.pvalue_], [b.snr_, b.pvalue_], rtol=1e-5, atol=1e-9)


@given(samples(), tests, kernels, regularizations)
def test_row_order(sample, test, kernel, regularization):
    X, y, rng = sample
    order = rng.permutation(len(X))
    params = {"regularization": regularization, "method": "pearson3"}
    assert_same(
        test(kernel, **params).fit(X, y), test(kernel, **params).fit(X[order], y[order])
    )


@given(samples())
def test_row_order_in_goodness_of_fit(sample):
    X, _, rng = sample
    assert_same(
        *(
            KSDGoodnessOfFit(method="pearson3", serial=False).fit(rows)
            for rows in (X, rng.permutation(X))
        )
    )


@given(samples(), tests, kernels, regularizations, st.floats(-1e4, 1e4), powers)
def test_translation_and_common_units(
    sample, test, kernel, regularization, shift, power
):
    X, y, _ = sample
    assert_same(
        *(
            test(kernel, regularization=regularization, **QUICK).fit(rows, y)
            for rows in (X, (X + shift) * 10.0**power)
        )
    )


@given(samples(), tests)
def test_units_and_order_of_columns_under_the_default_kernel(sample, test):
    X, y, rng = sample
    changed = (X * 10.0 ** rng.integers(-6, 7, X.shape[1]))[:, ::-1]
    assert_same(test(**QUICK).fit(X, y), test(**QUICK).fit(changed, y))


@given(samples(), powers, st.floats(-100, 100))
def test_units_in_goodness_of_fit(sample, power, shift):
    X, _, rng = sample
    units = 10.0 ** (power * rng.random(X.shape[1]))
    changed = KSDGoodnessOfFit(**QUICK).fit((X + shift) * units, gradients=-X / units)
    assert_same(KSDGoodnessOfFit(**QUICK).fit(X), changed)


@given(samples(), powers, st.floats(-100, 100))
def test_covariates_absorb_their_own_effect(sample, power, slope):
    X, _, rng = sample
    y, z = rng.normal(size=(2, len(X)))
    assert_same(
        KernelAssociationTest(**QUICK).fit(X, y, covariates=z),
        KernelAssociationTest(**QUICK).fit(
            X, y + slope * z, covariates=z * 10.0**power
        ),
    )


@given(samples(), tests, st.permutations(["a", "b", "c"]))
def test_names_of_groups(sample, test, names):
    X, y, _ = sample
    renamed = np.array(names)[y]
    assert_same(test(**QUICK).fit(X, y.astype(str)), test(**QUICK).fit(X, renamed))


@given(samples(), st.sampled_from(["strata", "clusters"]))
def test_names_of_strata_and_clusters(sample, name):
    X, _, rng = sample
    y, labels = rng.normal(size=len(X)), np.arange(len(X)) // 3
    assert_same(
        *(
            KernelAssociationTest(**QUICK).fit(X, y, **{name: values})
            for values in (labels, rng.permutation(len(X)).astype(str)[labels])
        )
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "method",
    ["auto", "permutation", "wild", "pearson3", "satterthwaite", "normal", "skat"],
)
@given(data=st.data(), n=st.integers(4, 12), kernel=kernels, gamma=regularizations)
def test_pvalue_is_a_positive_probability(method, data, n, kernel, gamma):
    X = data.draw(arrays(float, (n, 2), elements=st.sampled_from([0, 0.1, 1, 1e3])))
    y = data.draw(arrays(float, n, elements=st.sampled_from([0, 0.1, 1, 50])))
    y[:4] = [0, 0, 1, 1]
    test = KernelAssociationTest(kernel, regularization=gamma, method=method, **QUICK)
    assert 0 < test.fit(X, y).pvalue_ <= 1
    assert np.isfinite([test.statistic_, test.snr_]).all()
    assert 0 <= test.power_ <= 1


@pytest.mark.parametrize(
    "estimator",
    [
        KernelAssociationTest(**QUICK),
        MMDTwoSample(Linear(), **QUICK),
        MMDTwoSample(n_components=5, **QUICK),
        KSDGoodnessOfFit(**QUICK),
        KernelSearchCV(MMDTwoSample(**QUICK), {"kernel__factor": [0.5, 1]}),
        FeatureSetScan(KernelAssociationTest(**QUICK)),
    ],
    ids=["association", "linear", "low rank", "fit", "search", "scan"],
)
@settings(max_examples=5)
@given(seed=st.integers(0, 100), n=st.sampled_from([60, 250, 500]))
def test_working_memory(estimator, seed, n):
    X, y = np.random.default_rng(seed).normal(size=(n, 4)), np.arange(n) % 2
    pvalues = []
    for mebibytes in (1, 1024):
        with config_context(working_memory=mebibytes):
            estimator.fit(X, y)
        is_scan = isinstance(estimator, FeatureSetScan)
        pvalues.append(estimator.results_["pvalue"] if is_scan else estimator.pvalue_)
    assert_allclose(*pvalues, rtol=1e-5)
