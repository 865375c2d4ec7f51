"""The estimators among scikit-learn's tools, and what they offer once fitted."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelDepth,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
    stack_samples,
)
from sklearn_kertest.kernels import Gaussian, Laplacian, Linear
from sklearn_kertest.metrics import power_scorer, snr_scorer

each = pytest.mark.parametrize
N = 48
Y = np.arange(N) // 2 % 2
QUICK = {"n_resamples": 99, "random_state": 0}
TESTS = [
    KernelAssociationTest(**QUICK),
    MMDTwoSample(**QUICK),
    KSDGoodnessOfFit(**QUICK),
]
SEARCH = KernelSearchCV(TESTS[0], {"kernel__factor": [0.5, 1]})
SCAN = FeatureSetScan(TESTS[0], {"first": [0, 1], "second": [1, 2], "empty": []})


def name(estimator):
    return type(estimator).__name__


def pvalue(fitted):
    return fitted.results_["pvalue"] if hasattr(fitted, "results_") else fitted.pvalue_


@pytest.fixture
def X(rng):
    return rng.normal(size=(N, 3)) + 0.4 * Y[:, None]


@pytest.fixture
def metadata(X):
    rows = np.arange(N)
    return {
        "covariates": np.cos(rows),
        "strata": rows // 12,
        "clusters": rows // 2,
        "gradients": 0.2 - X,
    }


@each("estimator", [*TESTS, SEARCH, SCAN], ids=name)
def test_pipeline_clone_and_pickle(estimator, X):
    pipeline = make_pipeline(StandardScaler(), clone(estimator)).fit(X, Y)
    expected = pvalue(clone(estimator).fit(StandardScaler().fit_transform(X), Y))
    restored = pickle.loads(pickle.dumps(pipeline))
    for fitted in (pipeline, restored, clone(pipeline).fit(X, Y)):
        assert_allclose(pvalue(fitted[-1]), expected)
    if hasattr(pipeline, "score"):
        assert restored.score(X, Y) == pipeline.score(X, Y)


def test_mixed_frame_through_a_column_transformer(X):
    frame = pd.DataFrame({"size": X[:, 0], "colour": np.array(["red", "blue"])[Y]})
    encode = make_column_transformer(
        (OneHotEncoder(), ["colour"]), remainder="passthrough"
    )
    pipeline = make_pipeline(encode, clone(TESTS[1]))
    assert pipeline.fit(frame, Y)[-1].reject_
    assert KernelSearchCV(pipeline).fit(frame, Y).reject_


@each("test", TESTS, ids=name)
def test_score_is_the_snr_of_the_fitted_kernel(test, X):
    fitted = clone(test).fit(X[:24], Y[:24])
    assert fitted.score(X[:24], Y[:24]) == pytest.approx(fitted.snr_)
    expected = clone(test).set_params(kernel=fitted.kernel_).fit(X[24:], Y[24:])
    assert fitted.score(X[24:], Y[24:]) == pytest.approx(expected.snr_)
    assert snr_scorer(fitted, X[24:], Y[24:]) == pytest.approx(expected.snr_)
    assert 0 <= power_scorer(fitted, X[24:], Y[24:]) <= 1


@each("test", TESTS, ids=name)
def test_fitted_kernel_reproduces_the_test(test, X):
    X = X * [1, 10, 0.1]
    fitted = clone(test).fit(X, Y)
    again = clone(test).set_params(kernel=fitted.kernel_).fit(X, Y)
    assert again.statistic_ == pytest.approx(fitted.statistic_)


def test_power_scorer_gives_the_estimated_power(X):
    test = clone(TESTS[0]).fit(X, Y)
    assert power_scorer(test, X, Y) == pytest.approx(test.power_)


@each("scoring", [None, snr_scorer, power_scorer], ids=str)
@each(
    "kernel, grid",
    [
        (None, {"kernel__factor": [0.5, 2]}),
        (None, {"kernel__transform__columns": [[0], [1]]}),
        (Gaussian(transform=PCA()), {"kernel__transform__n_components": [1, 2]}),
    ],
    ids=["factor", "default transform", "transform"],
)
@each("test", TESTS, ids=name)
def test_grid_search(test, kernel, grid, scoring, X):
    test = clone(test).set_params(kernel=kernel)
    if isinstance(test, KSDGoodnessOfFit) and "kernel__transform__columns" in grid:
        grid = {"kernel__transform": [None, PCA(1)]}
    search = GridSearchCV(test, grid, scoring=scoring, cv=2, error_score="raise")
    scores = search.fit(X, Y).cv_results_["mean_test_score"]
    assert np.isfinite(scores).all() and scores[0] != scores[1]
    assert test.kernel is kernel


def test_cross_validation_of_a_precomputed_kernel(X):
    kernel = Laplacian(2.0)
    expected = cross_val_score(MMDTwoSample(kernel, **QUICK), X, Y, cv=2)
    test = MMDTwoSample("precomputed", **QUICK)
    try:
        found = cross_val_score(test, kernel(X), Y, cv=2, error_score="raise")
    except ValueError as error:
        # Folds hold the kernel between test and training rows, which cannot be scored.
        assert "precomputed" in str(error)
    else:
        assert_allclose(found, expected)


ROUTES = [
    *((TESTS[0], key) for key in ("covariates", "strata", "clusters")),
    *((TESTS[1], key) for key in ("strata", "clusters")),
    *((TESTS[2], key) for key in ("gradients", "clusters")),
]


@each("routing", [False, True])
@each("test, key", ROUTES, ids=[f"{name(test)}-{key}" for test, key in ROUTES])
def test_metadata_reach_the_test(test, key, routing, X, metadata):
    given = {key: metadata[key]}
    expected = clone(test).fit(X, Y, **given).snr_
    assert expected != clone(test).fit(X, Y).snr_
    pipeline = Pipeline([("nothing", "passthrough"), ("test", clone(test))])
    prefixed = given if routing else {f"test__{key}": metadata[key]}
    with config_context(enable_metadata_routing=routing):
        found = [pipeline.fit(X, Y, **prefixed)[-1].snr_]
        for estimator, params in [
            (test, given),
            (pipeline, given),
            (pipeline, prefixed),
        ]:
            search = KernelSearchCV(estimator, {}).fit(X, Y, **params)
            found += [search.best_score_, search.score(X, Y, **params)]
        if not isinstance(test, KSDGoodnessOfFit):
            for estimator in (test, KernelSearchCV(test, {})):
                scan = FeatureSetScan(estimator, {"all": [0, 1, 2]})
                found.append(scan.fit(X, Y, **given).results_["snr"][0])
    assert_allclose(found, expected)


@each("estimator", [*TESTS, SEARCH], ids=name)
def test_pipeline_score_under_routing(estimator, X, metadata):
    given = {"clusters": metadata["clusters"]}
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline("passthrough", clone(estimator)).fit(X, Y, **given)
        assert pipeline.score(X, Y, **given) == pipeline[-1].score(X, Y, **given)


@each("scoring", [None, snr_scorer], ids=str)
@each("piped", [False, True])
def test_grid_search_routes_covariates(piped, scoring, X, metadata):
    if piped and scoring is None and sklearn.__version__.startswith(("1.6", "1.7")):
        pytest.skip("this scikit-learn routes nothing to a pipeline's own score")
    z, test = metadata["covariates"], clone(TESTS[0])
    expected = [
        test.fit(X[a], Y[a], covariates=z[a]).score(X[b], Y[b], covariates=z[b])
        for a, b in KFold(2).split(X)
    ]
    with config_context(enable_metadata_routing=True):
        estimator = make_pipeline(StandardScaler(), test) if piped else test
        search = GridSearchCV(estimator, {}, scoring=scoring, cv=2, error_score="raise")
        search.fit(X, Y, covariates=z)
    assert search.best_score_ == pytest.approx(np.mean(expected))


@each("routing", [False, True])
def test_covariates_reach_a_scan_in_a_pipeline(routing, X, metadata):
    z = metadata["covariates"]
    scan = FeatureSetScan(TESTS[0], alpha=0.99)
    pipeline = Pipeline([("scan", clone(scan)), ("scale", StandardScaler())])
    with config_context(enable_metadata_routing=routing):
        pipeline.fit(X, Y, **{"covariates" if routing else "scan__covariates": z})
    assert_array_equal(pvalue(pipeline[0]), pvalue(scan.fit(X, Y, covariates=z)))


@each("routing", [False, True])
@each("estimator", [SEARCH, SCAN], ids=name)
def test_unknown_metadata_are_refused(estimator, routing, X):
    with (
        config_context(enable_metadata_routing=routing),
        pytest.raises(TypeError, match="covariate"),
    ):
        clone(estimator).fit(X, Y, covariate=X)


@each(
    "estimator, key",
    [(TESTS[0], "covariates"), (SEARCH, "covariates"), (TESTS[2], "gradients")],
)
def test_score_needs_what_fit_had(estimator, key, X, metadata):
    fitted = clone(estimator).fit(X, Y, **{key: metadata[key]})
    with pytest.raises(ValueError, match=key):
        fitted.score(X, Y)


def test_refit_drops_the_null_distribution_of_an_earlier_method(X):
    test = clone(TESTS[0]).fit(X, Y).set_params(method="pearson3").fit(X, Y)
    assert not hasattr(test, "null_distribution_")


@each("estimator", [*TESTS, SEARCH, KernelSearchCV(TESTS[1]), SCAN], ids=name)
def test_summary_fits_one_screen(estimator, X):
    with pytest.raises(NotFittedError):
        clone(estimator).summary()
    fitted = clone(estimator).fit(X, Y)
    lines = fitted.summary().splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) < 80
    assert f"{np.nanmin(pvalue(fitted)):.3g}" in fitted.summary()


@each("estimator", [*TESTS, SEARCH, SCAN], ids=name)
def test_progress_bars_only_under_verbose(estimator, X, capsys):
    quiet = clone(estimator).fit(X, Y)
    assert capsys.readouterr() == ("", "")
    loud = clone(estimator).set_params(verbose=1).fit(X, Y)
    assert "100%" in capsys.readouterr().err
    assert_array_equal(pvalue(loud), pvalue(quiet))


@each("n", [30, 300])
@each("n_groups", [2, 3])
@each("kernel", [None, Laplacian(), Linear() + Gaussian(transform=PCA(1))], ids=repr)
def test_witness_against_brute_force(kernel, n_groups, n, rng):
    X, new = rng.normal(size=(n, 2)), rng.normal(size=(7, 2))
    y = rng.choice(list("zam")[:n_groups], n)
    test = MMDTwoSample(kernel, **QUICK).fit(X, y)
    K = test.kernel_(new, X)
    assert_array_equal(test.classes_, np.unique(y))
    expected = np.transpose(
        [K[:, y == c].mean(axis=1) - K[:, y != c].mean(axis=1) for c in test.classes_]
    )
    expected = expected[:, 0] if n_groups == 2 else expected
    assert_allclose(test.witness(new), expected, atol=1e-12)
    precomputed = MMDTwoSample("precomputed", **QUICK).fit(test.kernel_(X), y)
    assert_allclose(precomputed.witness(K), expected, atol=1e-12)


def test_later_changes_to_X_do_not_reach_fitted_estimators(X):
    new = X[:5].copy()
    test, depth = clone(TESTS[1]).fit(X, Y), KernelDepth().fit(X)
    before = test.witness(new), depth.score_samples(new)
    X += 1
    assert_array_equal((test.witness(new), depth.score_samples(new)), before)


@each("n", [40, 300])
@each("kernel", [None, Laplacian(), Gaussian(transform=PCA(1))], ids=repr)
def test_depth_against_brute_force(kernel, n, rng):
    X, new = rng.normal(size=(n, 2)), rng.normal(size=(7, 2))
    depth = pickle.loads(pickle.dumps(KernelDepth(kernel, contamination=0.1).fit(X)))
    K = depth.kernel_(new, X)
    assert_allclose(depth.score_samples(new), K.mean(axis=1))
    assert np.sum(depth.predict(X) == -1) == n // 10
    precomputed = KernelDepth("precomputed").fit(depth.kernel_(X))
    assert_allclose(precomputed.score_samples(K), K.mean(axis=1))


@each("container", [np.array, np.ndarray.tolist, pd.DataFrame, sparse.csr_array])
def test_stack_samples(container, X):
    stacked, y = stack_samples(*map(container, np.split(X, [5, 20])))
    assert_array_equal(stacked.toarray() if sparse.issparse(stacked) else stacked, X)
    assert_array_equal(y, np.repeat([0, 1, 2], [5, 15, N - 20]))


@each("container", [np.array, list, pd.Series])
def test_stack_vectors(container):
    assert_array_equal(
        stack_samples(container([1, 2]), container([3]))[0], [[1], [2], [3]]
    )


def test_stack_polars_frames():
    frame = pytest.importorskip("polars").DataFrame({"a": [1.0], "b": [2.0]})
    assert_array_equal(stack_samples(frame, frame[["b", "a"]])[0], [[1, 2], [1, 2]])


def test_stack_samples_refuses_what_cannot_be_stacked(X):
    with pytest.raises(ValueError, match="two or more"):
        stack_samples(X)
    with pytest.raises(ValueError, match="columns"):
        stack_samples(X, X[:, :2])
