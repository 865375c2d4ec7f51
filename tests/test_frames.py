"""Data frames of pandas and of polars give what arrays do."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import FunctionTransformer

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KSDGoodnessOfFit,
    MMDTwoSample,
    stack_samples,
)
from sklearn_kertest.functional import GPReconstruction
from sklearn_kertest.kernels import Gaussian

libraries = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


def frame(library, values, names="abc"):
    return library.DataFrame(dict(zip(names, values.T, strict=True)))


@pytest.fixture
def X(rng):
    return rng.normal(size=(30, 3))


@libraries
def test_features_response_and_covariates(library, X, rng):
    y, site, z = rng.normal(size=30), np.array(list("pqr") * 10), rng.normal(size=30)
    test = KernelAssociationTest(random_state=0)
    expected = test.fit(X, y, covariates=np.c_[z, site == "p", site == "q"]).pvalue_
    covariates = library.DataFrame({"z": z, "site": site})
    test.fit(frame(library, X), library.Series(y), covariates=covariates)
    assert test.pvalue_ == expected
    assert test.feature_names_in_.tolist() == list("abc")
    scan = FeatureSetScan(sets={"s": ["c", "a", "b"]}, random_state=0)
    scan.fit(frame(library, X), y, covariates=covariates)
    assert scan.results_["pvalue"][0] == expected


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(list("xqpr"))])
def test_polars_labels(dtype, X):
    labels = list("pqr") * 10
    test = MMDTwoSample(random_state=0)
    expected = test.fit(X, labels).pvalue_
    assert test.fit(X, pl.Series(labels, dtype=dtype)).pvalue_ == expected
    with pytest.raises(ValueError, match="row 29"):
        test.fit(X, pl.Series([*labels[:-1], None], dtype=dtype))


@libraries
def test_a_text_column_is_named(library, X):
    table = library.DataFrame({"a": X[:, 0], "site": list("pqr") * 10})
    with pytest.raises(ValueError, match=r"columns \['site'\]"):
        KSDGoodnessOfFit().fit(table)


@libraries
def test_stacking_matches_names_and_widens_types(library, X):
    whole = np.arange(6).reshape(2, 3)
    stacked, y = stack_samples(frame(library, whole), frame(library, X[:, ::-1], "cba"))
    assert isinstance(stacked, library.DataFrame) and list(stacked.columns) == list(
        "abc"
    )
    assert_allclose(stacked.to_numpy(), np.r_[whole, X])
    assert y.tolist() == [0] * 2 + [1] * 30


@libraries
def test_gradients_are_matched_by_name(library, X):
    test = KSDGoodnessOfFit(random_state=0)
    expected = test.fit(X).statistic_
    test.fit(frame(library, X), gradients=frame(library, -X[:, ::-1], "cba"))
    assert test.statistic_ == pytest.approx(expected)


@libraries
def test_transforms_get_and_give_the_same_kind_of_frame(library, X):
    seen = []
    kernel = Gaussian(transform=FunctionTransformer(lambda t: seen.append(t) or t))
    MMDTwoSample(kernel).fit(frame(library, X), np.arange(30) % 2)
    assert isinstance(seen[0], library.DataFrame) and list(seen[0].columns) == list(
        "abc"
    )
    rebuilt = GPReconstruction().fit_transform(frame(library, X, ["0", "1", "5"]))
    assert isinstance(rebuilt, library.DataFrame)
    assert_allclose(rebuilt.to_numpy(), GPReconstruction([0, 1, 5]).fit_transform(X))


def test_repeated_names_of_covariates(X):
    covariates, test = (
        pd.DataFrame(X[:, 1:], columns=["z", "z"]),
        KernelAssociationTest(),
    )
    expected = test.fit(X, X[:, 0], covariates=X[:, 1:]).statistic_
    assert test.fit(X, X[:, 0], covariates=covariates).statistic_ == pytest.approx(
        expected
    )


TIMES = pd.date_range("2020", periods=30, freq="h", tz="UTC")


@pytest.mark.parametrize(
    "index, same",
    [
        (pd.RangeIndex(30), pd.Index(range(30), dtype="Int64")),
        (TIMES, TIMES.tz_convert("Asia/Tokyo")),
        (
            pd.MultiIndex.from_arrays([range(30), TIMES]),
            pd.MultiIndex.from_arrays([range(30), TIMES.tz_convert("Asia/Tokyo")]),
        ),
    ],
)
def test_the_same_labels_in_another_type_are_aligned(index, same, X):
    test, y = KernelAssociationTest(method="pearson3"), pd.Series(X[:, 0], same)
    expected = test.fit(X, X[:, 0]).snr_
    assert test.fit(pd.DataFrame(X, index), y).snr_ == pytest.approx(expected)
    with pytest.raises(ValueError, match="different order"):
        test.fit(pd.DataFrame(X, index), y[::-1])
