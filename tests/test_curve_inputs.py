"""Curves as 3-D arrays and FDataGrid objects, and the default search on curves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelDepth,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
    stack_samples,
)
from sklearn_kertest.datasets import make_mean_shift
from sklearn_kertest.distributions import BrownianMotion
from sklearn_kertest.functional import (
    FPCA,
    L2,
    CosineExponential,
    Derivative,
    GPReconstruction,
    Square,
)
from sklearn_kertest.kernels import Gaussian

UNEVEN = np.array([1, 1.5, 2, 3, 4, 6, 8, 9, 12, 15.0])
y = np.resize([0, 1], 40)


def fdata(values, grid=UNEVEN, **options):
    return pytest.importorskip("skfda").FDataGrid(values, grid, **options)


def mmd(kernel=None):
    return MMDTwoSample(kernel, method="permutation", n_resamples=99, random_state=0)


def reconstructing():
    return Gaussian(transform=make_pipeline(GPReconstruction(), L2()))


def maps(search):
    return {type(k.transform) for k in search.cv_results_["param_kernel"]}


@pytest.fixture(params=[1, 2], ids=["one channel", "two channels"])
def values(request, rng):
    return rng.normal(size=(40, 10, request.param)).cumsum(axis=1)


@pytest.fixture(params=["array", "FDataGrid"])
def forms(request):
    """Makes curves in the form under test, and as a frame with the grid as names."""

    def make(values):
        is_array = request.param == "array"
        grid = np.linspace(0, 1, 10) if is_array else UNEVEN
        channels = [pd.DataFrame(c.T, columns=grid) for c in values.T]
        values = values.copy()
        values.flags.writeable = False
        frame = pd.concat(channels, axis=1, keys=list("ab")[: len(channels)])
        return values if is_array else fdata(values), frame

    return make


@pytest.mark.parametrize(
    "estimator",
    [
        mmd(),
        mmd(Gaussian(transform=Derivative())),
        KernelAssociationTest(Gaussian(transform=L2()), random_state=0),
        KernelSearchCV(mmd()),
        KernelSearchCV(mmd(), calibration="split", subsets=False),
        KernelSearchCV(make_pipeline(FPCA(), mmd())),
        make_pipeline(L2(), mmd()),
    ],
)
def test_same_as_a_frame(estimator, forms, values):
    X, frame = forms(values)
    found, expected = (clone(estimator).fit(data, y) for data in (X, frame))
    assert found.n_features_in_ == frame.shape[1]
    assert found.score(X, y) == pytest.approx(expected.score(frame, y))
    assert getattr(found, "pvalue_", None) == getattr(expected, "pvalue_", None)


@pytest.mark.parametrize(
    "estimator",
    [
        mmd(reconstructing()),
        KernelSearchCV(mmd(reconstructing())),
        KernelSearchCV(make_pipeline(GPReconstruction(), mmd())),
    ],
)
def test_uneven_gaps_as_in_a_frame(estimator, forms, values):
    values[y == 1, 7:] = np.nan
    X, frame = forms(values)
    found, expected = (clone(estimator).fit(data, y) for data in (X, frame))
    assert found.pvalue_ == expected.pvalue_
    assert found.score(X, y) == pytest.approx(expected.score(frame, y))


def test_witness_and_depth(forms, values):
    (X, frame), kernel = forms(values), Gaussian(transform=L2())
    assert_allclose(
        mmd(kernel).fit(X, y).witness(X[:3]),
        mmd(kernel).fit(frame, y).witness(frame[:3]),
    )
    assert_allclose(
        KernelDepth(kernel).fit(X).score_samples(X[:3]),
        KernelDepth(kernel).fit(frame).score_samples(frame[:3]),
    )


def test_cross_validation(forms, values):
    test = mmd(Gaussian(transform=L2()))
    assert_allclose(*(cross_val_score(test, X, y, cv=2) for X in forms(values)))


@pytest.mark.parametrize("kind", [L2, Derivative, Square, FPCA, CosineExponential])
def test_maps(kind, forms, values):
    assert_allclose(*map(kind().fit_transform, forms(values)))


def test_reconstruction_keeps_the_form(forms, values):
    values[0, 3] = np.nan
    X, frame = forms(values)
    found, expected = map(GPReconstruction().fit_transform, (X, frame))
    assert type(found) is type(X)
    assert_allclose(*map(L2().fit_transform, (found, expected)), atol=1e-8)


@pytest.mark.parametrize("estimator", [mmd(), KernelSearchCV(mmd()), KernelDepth()])
def test_gaps_point_to_reconstruction(estimator, forms, values):
    values[2, 3] = np.nan
    for X in forms(values):
        with pytest.raises(ValueError, match=r"NaN at row 2.*GPReconstruction"):
            clone(estimator).fit(X, y)


def test_stacking(forms, values):
    X = forms(values)[0]
    stacked, groups = stack_samples(X[:15], X[15:])
    assert type(stacked) is type(X)
    assert_array_equal(getattr(stacked, "data_matrix", stacked), values)
    assert_array_equal(np.bincount(groups), [15, 25])


def test_nested_lists(values):
    assert mmd().fit(values.tolist(), y).statistic_ == mmd().fit(values, y).statistic_


def test_more_channels_than_points(rng):
    fitted = L2().fit(fdata(rng.normal(size=(5, 3, 4)), [1, 2, 5]))
    assert_array_equal(fitted.grid_, [1, 2, 5])
    assert fitted.n_channels_ == 4


def test_another_grid_is_refused(values):
    X, other = fdata(values), fdata(values, UNEVEN + 1)
    test = mmd().fit(X, y)
    for call in (test.witness, lambda X: test.score(X, y)):
        with pytest.raises(ValueError, match="not those of the fitted curves"):
            call(other)
    with pytest.raises(ValueError, match="not those of the first sample"):
        stack_samples(X, other)
    with pytest.raises(ValueError, match="every sample must be an FDataGrid"):
        stack_samples(X, values)


def test_other_functional_data_are_refused(rng):
    surfaces = fdata(rng.normal(size=(40, 3, 3)), [range(3), range(3)])
    with pytest.raises(ValueError, match="functions of 2 arguments"):
        mmd().fit(surfaces, y)
    skfda = pytest.importorskip("skfda")
    basis = skfda.representation.basis.FourierBasis(n_basis=3)
    with pytest.raises(ValueError, match="FDataBasis, which has no common grid"):
        mmd().fit(skfda.FDataBasis(basis, rng.normal(size=(40, 3))), y)


@pytest.mark.parametrize("wrap", [clone, KernelSearchCV])
def test_goodness_of_fit(wrap):
    measure = BrownianMotion(UNEVEN / 15)
    paths, test = measure.sample(30, 0), wrap(KSDGoodnessOfFit(measure, random_state=0))
    X = fdata(paths, measure.grid)
    assert clone(test).fit(X).pvalue_ == test.fit(paths).pvalue_
    assert test.score(X) == test.score(paths)
    with pytest.raises(ValueError, match="not those of the measure"):
        test.fit(fdata(paths))


@pytest.mark.parametrize(
    "estimator, allows",
    [
        (mmd(), True),
        (mmd(Gaussian(transform=L2())), False),
        (mmd(reconstructing()), True),
        (KernelDepth(reconstructing()), True),
        (KernelSearchCV(mmd(reconstructing())), True),
        (KernelSearchCV(mmd(), {"kernel": [Gaussian(), None]}), False),
        (KernelSearchCV(mmd(Gaussian()), [{"kernel": [reconstructing()]}]), True),
    ],
)
def test_tags_follow_the_kernel(estimator, allows):
    assert get_tags(estimator).input_tags.allow_nan is allows


@pytest.mark.parametrize("test", [mmd(), KernelAssociationTest(random_state=0)])
def test_default_search_maps_curves_only(test, forms, values):
    X, frame = forms(values)
    search = KernelSearchCV(test).fit(X, y)
    assert {CosineExponential, Derivative} < maps(search)
    refitted = clone(search.best_estimator_).fit(X, y)
    assert refitted.statistic_ == pytest.approx(search.best_estimator_.statistic_)
    assert CosineExponential not in maps(search.fit(frame.to_numpy(), y))


def test_default_search_goes_by_what_the_test_sees(values):
    frame = pd.DataFrame(values[..., 0], columns=UNEVEN)
    for head, is_mapped in (GPReconstruction(), True), (PCA(3), False):
        search = KernelSearchCV(make_pipeline(head, mmd())).fit(frame, y)
        assert ("Derivative" in str(search.cv_results_["params"])) is is_mapped
    scan = FeatureSetScan(KernelSearchCV(mmd()), {"all": UNEVEN.tolist()})
    assert "TableScaler" in repr(scan.fit(frame, y).results_["param_kernel"][0])


def test_sorted_identifiers_are_a_table_unless_neighbours_agree(rng):
    X, names = rng.normal(size=(40, 30)), np.sort(rng.choice(10**5, 30, replace=False))
    X[:, 7] += 3 * y
    search = KernelSearchCV(mmd())
    plain = search.fit(X, y).cv_results_["params"][:-1]
    search.fit(pd.DataFrame(X, columns=names), y)
    assert search.cv_results_["params"][:-1] == plain
    assert "Along the grid" not in search.summary()
    assert f"{names[7]}: higher" in search.summary()
    search.fit(pd.DataFrame(X, columns=range(1, 31)), y)
    assert search.cv_results_["params"][:-2] == plain
    assert CosineExponential in maps(search)
    assert Derivative in maps(search.fit(pd.DataFrame(X.cumsum(1), columns=names), y))


def test_categories_under_years_are_a_table(rng):
    X = pd.DataFrame(rng.choice(["a", "b", None], (40, 3)), columns=[2020, 2021, 2022])
    assert CosineExponential not in maps(KernelSearchCV(mmd()).fit(X, y))


def test_default_search_finds_a_weak_mean_shift():
    found = []
    for seed in range(10):
        X, groups = make_mean_shift(delta=1, random_state=seed)
        found.append(KernelSearchCV(mmd()).fit(X[..., None], groups).reject_)
    # The best single map finds it three times in ten.
    assert sum(found) >= 8


@pytest.mark.parametrize(
    "grid, where",
    [
        (np.arange(20) / 2 + 1000, ["1002 to 1004.5: higher", "1008: lower"]),
        (
            pd.date_range("2024-03-01", periods=20),
            ["2024-03-05 to 2024-03-10: higher", "2024-03-17: lower"],
        ),
        (
            pd.MultiIndex.from_product([np.arange(10.0), ["hip", "knee"]]),
            ["hip, 2 to 4: higher", "knee, 2 to 4: higher", "hip, 8: lower"],
        ),
    ],
)
def test_summary_gives_stretches(grid, where, rng):
    X = rng.normal(size=(40, 20))
    X[y == 1, 4:10] += 4
    X[y == 1, 16] -= 4
    search = KernelSearchCV(mmd()).fit(pd.DataFrame(X, columns=grid), y)
    table, results = (
        search.summary().split("\n\n")[1].splitlines(),
        search.feature_results_,
    )
    by_chance = results["change"][results["pvalue_adjusted"] > 0.05]
    assert set(by_chance) <= {"higher", "lower"}
    assert "Along the grid, in group 1 than in group 0" in table[0]
    assert sorted(line.strip().split("  ")[0] for line in table[1:]) == sorted(where)
