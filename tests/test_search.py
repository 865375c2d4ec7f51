"""KernelSearchCV: its habits, its choices and the honesty of its p-values."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GroupKFold, KFold, ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)
from sklearn_kertest.kernels import Gaussian, Laplacian, Linear

each = pytest.mark.parametrize
N = 48
ROWS = np.arange(N)
GROUPS = ROWS // 4 % 2
QUICK = {"n_resamples": 99, "random_state": 0}
GRID = {"kernel__factor": [0.5, 1], "regularization": [0.1, None, 0.01]}
CALIBRATIONS = ["resampling", "split", "multisplit"]


def own_snr(estimator, X, y):
    return (estimator[-1] if isinstance(estimator, Pipeline) else estimator).snr_


def supervised(test, k=2):
    return Pipeline([("select", SelectKBest(f_regression, k=k)), ("test", test)])


@pytest.fixture
def X(rng):
    return rng.normal(size=(N, 3))


@pytest.fixture
def y(X, rng):
    return 0.4 * X[:, 0] ** 2 + rng.normal(size=N)


def test_habits_of_grid_search(X, y):
    grid = [GRID, {"kernel": [Linear(), Laplacian()]}]
    test = KernelAssociationTest(**QUICK)
    search = KernelSearchCV(test, grid).fit(pd.DataFrame(X, columns=list("abc")), y)
    results, best = pd.DataFrame(search.cv_results_), search.best_index_
    assert results["params"].tolist() == list(ParameterGrid(grid))
    assert_array_equal(search.cv_results_["param_kernel"].mask, [1] * 6 + [0] * 2)
    assert search.best_params_ == results["params"][best]
    assert search.best_score_ == results["mean_test_score"].max()
    assert results["rank_test_score"][best] == 1
    assert search.best_params_.items() <= search.best_estimator_.get_params().items()
    assert_array_equal(search.feature_names_in_, list("abc"))
    assert test.kernel is None and not hasattr(test, "pvalue_")


@each("n", [N, 280])
@each(
    "test, grid",
    [
        (KernelAssociationTest(**QUICK), GRID),
        (KernelAssociationTest(**QUICK), None),
        (
            MMDTwoSample(**QUICK),
            {"kernel": [Linear(), Gaussian()], "n_components": [9]},
        ),
        (MMDTwoSample(Linear(), **QUICK), None),
        (KSDGoodnessOfFit(**QUICK), None),
    ],
    ids=["association", "default", "low rank", "linear", "fit"],
)
def test_scores_are_the_snr_of_single_tests(test, grid, n, rng):
    X, y = rng.normal(size=(n, 3)), np.arange(n) % 2
    results = KernelSearchCV(test, grid, subsets=False).fit(X, y).cv_results_
    singles = [clone(test).set_params(**p).fit(X, y).snr_ for p in results["params"]]
    assert_allclose(results["mean_test_score"], singles, rtol=1e-5, atol=1e-7)


@each("test", [KernelAssociationTest, MMDTwoSample, KSDGoodnessOfFit])
def test_one_candidate_is_the_single_test(test, X):
    search = KernelSearchCV(test(**QUICK), {}).fit(X, GROUPS)
    assert search.pvalue_ == test(**QUICK).fit(X, GROUPS).pvalue_


def test_pvalues_compare_with_the_largest_resampled_snr(X, y):
    test = KernelAssociationTest(method="permutation", **QUICK)
    search = KernelSearchCV(test, GRID).fit(X, y)
    singles = [clone(test).set_params(**p).fit(X, y) for p in ParameterGrid(GRID)]
    largest = np.max([t.null_distribution_ * t.snr_ / t.statistic_ for t in singles], 0)
    expected = [(1 + np.sum(largest >= t.snr_)) / 100 for t in singles]
    assert_allclose(search.cv_results_["pvalue"], expected)
    assert search.pvalue_ == pytest.approx(min(expected))


def problem(name, X, y):
    """An estimator, its grid, and the arguments of `fit`."""
    few = {"method": "permutation", "n_resamples": 3, "random_state": 0}
    signs = {**few, "method": "wild"}
    association, two_sample = KernelAssociationTest(**few), MMDTwoSample(**few)
    gammas, factors = {"regularization": [0.01, 1]}, {"kernel__factor": [0.5, 1]}
    unequal = np.repeat(np.arange(32), [1, 2] * 16)
    z = np.cos(ROWS)
    return {
        "association": (association, gammas, X, y, {}),
        "responses": (association, gammas, X, np.c_[y, z], {}),
        "wild": (KernelAssociationTest(**signs), gammas, X, y, {}),
        "covariates": (association, gammas, X, y, {"covariates": z}),
        "logistic": (association, gammas, X, GROUPS, {"covariates": z}),
        "unequal clusters": (association, gammas, X, y, {"clusters": unequal}),
        "two samples": (two_sample, gammas, X, GROUPS, {}),
        "strata": (two_sample, gammas, X, GROUPS, {"strata": ROWS // 24}),
        "pairs": (two_sample, gammas, X, ROWS % 2, {"strata": ROWS // 2}),
        "clusters": (two_sample, gammas, X, GROUPS, {"clusters": ROWS // 2}),
        "precomputed": (
            MMDTwoSample("precomputed", **few),
            gammas,
            X @ X.T,
            GROUPS,
            {},
        ),
        "supervised": (
            supervised(association),
            {"test__regularization": [0.01, 1]},
            X,
            y,
            {},
        ),
        "fit": (KSDGoodnessOfFit(**signs), factors, X, None, {}),
        "gradients": (KSDGoodnessOfFit(**signs), factors, X, None, {"gradients": -X}),
        "mixture": (KSDGoodnessOfFit(GaussianMixture(), **signs), factors, X, None, {}),
    }[name]


def reason_to_refuse(name, selection, calibration, scoring):
    if selection == "stability" and name in ("fit", "gradients", "mixture"):
        return "regularization"
    if calibration == "resampling" and name == "mixture" and scoring != "snr":
        return "family"
    if calibration == "resampling" and callable(scoring):
        unpermutable = ("wild", "covariates", "logistic", "fit", "gradients")
        return "permut" if name in (*unpermutable, "unequal clusters") else None
    return None


@each("scoring", ["snr", "power", own_snr])
@each("calibration", CALIBRATIONS)
@each("selection", ["max", "stability"])
@each(
    "name",
    [
        *("association", "responses", "wild", "covariates", "logistic"),
        *("unequal clusters", "two samples", "strata", "pairs", "clusters"),
        *("precomputed", "supervised", "fit", "gradients", "mixture"),
    ],
)
def test_every_combination_works_or_is_refused(
    name, selection, calibration, scoring, X, y
):
    estimator, grid, X, y, metadata = problem(name, X, y)
    search = KernelSearchCV(
        estimator, grid, scoring=scoring, selection=selection, calibration=calibration
    ).set_params(cv=2, n_splits=2)
    if reason := reason_to_refuse(name, selection, calibration, scoring):
        with pytest.raises(ValueError, match=reason):
            search.fit(X, y, **metadata)
        return
    best = search.fit(X, y, **metadata).best_estimator_
    test = best[-1] if isinstance(best, Pipeline) else best
    assert 0.25 <= search.pvalue_ <= 1
    assert test.pvalue_ == search.pvalue_ == search.cv_results_["pvalue"].min()
    assert test.reject_ == search.reject_
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert np.isfinite(search.score(X, y, **metadata))
    assert calibration in search.summary()


@each("selection", ["max", "stability"])
@each("calibration", CALIBRATIONS)
def test_strong_effect_is_found(calibration, selection, X):
    search = KernelSearchCV(
        MMDTwoSample(**QUICK),
        GRID,
        selection=selection,
        calibration=calibration,
        n_splits=3,
    )
    assert search.fit(X + 3 * GROUPS[:, None], GROUPS).reject_


@each("selection", ["max", "stability"])
@each("calibration", CALIBRATIONS)
def test_scoring_function_that_returns_the_snr(calibration, selection, X, y):
    test = KernelAssociationTest(method="permutation", n_resamples=19, random_state=0)
    params = {
        "selection": selection,
        "calibration": calibration,
        "n_splits": 2,
        "cv": 3,
    }
    fast, slow = (
        KernelSearchCV(test, {"regularization": [0.01, 1]}, scoring=s, **params).fit(
            X, y
        )
        for s in ("snr", own_snr)
    )
    assert (slow.best_params_, slow.pvalue_) == (fast.best_params_, fast.pvalue_)
    assert slow.best_score_ == pytest.approx(fast.best_score_)


@each("calibration", ["resampling", "split"])
def test_step_that_learns_from_y_does_not_inflate(calibration, rng):
    test = KernelAssociationTest(
        Linear(), method="permutation", n_resamples=4, alpha=0.2
    )
    search = KernelSearchCV(
        supervised(test, 5), {}, calibration=calibration, random_state=0
    )
    naive = honest = 0
    for _ in range(20):
        X, y = rng.normal(size=(30, 200)), rng.normal(size=30)
        naive += (
            supervised(clone(test).set_params(random_state=0), 5).fit(X, y)[-1].reject_
        )
        honest += search.fit(X, y).reject_
    assert honest <= stats.binom.ppf(0.999, 20, 0.2) < naive


def regularised(K, gamma, y):
    """The statistic of the regularised kernel, and its SNR."""
    n = len(y)
    H = np.eye(n) - 1 / n
    K = H @ K @ H
    K *= n / np.trace(K)
    K = K - K @ np.linalg.solve(n * gamma * np.eye(n) + K, K)
    test = KernelAssociationTest("precomputed", method="pearson3").fit(K, y)
    return test.statistic_, test.snr_


@each("seed", range(5))
def test_stability_selection_against_plain_code(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, 4)) * [3, 1, 0.5, 0.2]
    y = X[:, 0] / 3 + 3 * X[:, 3] + rng.normal(size=N)
    kernels, gammas = [Linear(), Gaussian(3.0)], np.logspace(-4, 1, 6)
    folds = list(KFold(3).split(X))
    finalists = []
    for kernel in kernels:
        votes = []
        for kept, _ in folds:
            statistic, snr = np.transpose(
                [regularised(kernel(X[kept]), gamma, y[kept]) for gamma in gammas]
            )
            smallest = np.argmax(statistic / gammas)
            votes.append(gammas[smallest + snr[smallest:].argmax()])
        gamma = np.median(votes)
        params = {"kernel": kernel, "regularization": gamma}
        finalists.append((regularised(kernel(X), gamma, y)[1], params))
    score, params = max(finalists, key=lambda finalist: finalist[0])

    grid = {"kernel": kernels, "regularization": gammas[::-1]}
    test = KernelAssociationTest(**QUICK)
    search = KernelSearchCV(test, grid, selection="stability", cv=folds).fit(X, y)
    assert search.best_params_ == params
    assert search.best_score_ == pytest.approx(score)


def test_groups_go_to_the_splitter(X, y):
    search = KernelSearchCV(KernelAssociationTest(**QUICK), GRID, selection="stability")
    explicit = clone(search).set_params(cv=list(GroupKFold(3).split(X, y, ROWS % 6)))
    search.set_params(cv=GroupKFold(3)).fit(X, y, groups=ROWS % 6)
    assert search.pvalue_ == explicit.fit(X, y).pvalue_


def test_outermost_random_state_wins(X, y):
    def score(outer, inner):
        test = KernelAssociationTest(n_resamples=99, random_state=inner)
        search = KernelSearchCV(test, GRID, calibration="split", random_state=outer)
        return search.fit(X, y).best_score_

    assert score(1, 2) == score(1, 3) == score(None, 1) != score(2, 1)


@each("backend", ["threading", "loky"])
@each(
    "name, calibration",
    [
        ("association", "multisplit"),
        ("supervised", "resampling"),
        ("mixture", "resampling"),
    ],
)
def test_same_result_for_any_n_jobs(name, calibration, backend, X, y):
    estimator, grid, X, y, _ = problem(name, X, y)
    search = KernelSearchCV(estimator, grid, calibration=calibration, n_splits=4)
    expected = clone(search).fit(X, y)
    with parallel_config(backend=backend):
        search.set_params(n_jobs=2).fit(X, y)
    for key in ("mean_test_score", "pvalue", "chosen"):
        assert_array_equal(search.cv_results_[key], expected.cv_results_[key])


def test_gradients_behind_a_transformer_are_refused(X):
    pipeline = Pipeline([("scale", StandardScaler()), ("test", KSDGoodnessOfFit())])
    with pytest.raises(ValueError, match="gradients"):
        KernelSearchCV(pipeline).fit(X, gradients=-X)


@each(
    "params, cause",
    [
        ({"estimator": StandardScaler()}, "estimator"),
        ({"scoring": "accuracy"}, "scoring"),
        ({"selection": "min"}, "selection"),
        ({"calibration": None}, "calibration"),
        ({"n_splits": 0}, "n_splits"),
        ({"selection": "stability", "cv": 1}, "n_splits|cv"),
        ({"param_grid": []}, "param_grid"),
        ({"param_grid": {"width": [1]}}, "width"),
        ({"param_grid": {"alpha": [0.1, 0.2]}}, "alpha"),
        ({"param_grid": {"regularization": [-1]}}, "regularization"),
        ({"param_grid": {"kernel": ["precomputed", Linear()]}}, "precomputed"),
    ],
)
def test_invalid_parameters(params, cause, X, y):
    with pytest.raises(ValueError, match=cause):
        KernelSearchCV(KernelAssociationTest()).set_params(**params).fit(X, y)


@each("routing", [False, True])
@each("params", [{}, {"cv": GroupKFold(3)}, {"selection": "stability"}], ids=str)
def test_groups_that_nothing_uses_are_refused(params, routing, X, y):
    search = KernelSearchCV(KernelAssociationTest(**QUICK), GRID, **params)
    with (
        config_context(enable_metadata_routing=routing),
        pytest.raises(TypeError, match="groups"),
    ):
        search.fit(X, y, groups=ROWS // 2)


@each("alias", ["groups", "subject"])
@each("params", [{}, {"selection": "stability", "cv": GroupKFold(3)}], ids=str)
def test_clusters_routed_under_another_name(params, alias, X, y):
    test, clusters = KernelAssociationTest(**QUICK), ROWS // 2
    for_cv = {"groups": clusters} if params else {}
    search = KernelSearchCV(test, GRID, **params)
    expected = search.fit(X, y, clusters=clusters, **for_cv).pvalue_
    with config_context(enable_metadata_routing=True):
        test.set_fit_request(clusters=alias)
        given = {alias: clusters, **for_cv}
        grid = {f"test__{name}": values for name, values in GRID.items()}
        piped = KernelSearchCV(Pipeline([("test", test)]), grid, **params)
        scan = FeatureSetScan(search, {"all": [0, 1, 2]}).fit(X, y, **given)
        assert search.fit(X, y, **given).pvalue_ == expected
        assert piped.fit(X, y, **given).pvalue_ == expected
        assert scan.results_["pvalue"][0] == expected


@each("calibration", ["resampling", "multisplit"])
@each("n_components", [None, 5])
@each("method", ["auto", "skat", "satterthwaite", "normal", "pearson3"])
def test_a_clone_of_the_best_gives_its_statistic(
    method, n_components, calibration, X, y
):
    test = KernelAssociationTest(
        method=method, n_components=n_components, n_resamples=19
    )
    search = KernelSearchCV(
        test, GRID, calibration=calibration, n_splits=2, random_state=0
    )
    best = search.fit(X, y).best_estimator_
    again = clone(best).fit(X, y)
    assert_allclose([again.statistic_, again.snr_], [best.statistic_, best.snr_], 1e-5)
    assert (test.method, test.random_state) == (method, None)


@pytest.mark.filterwarnings("error")
@each("calibration", CALIBRATIONS)
def test_a_degenerate_candidate_changes_nothing(calibration, rng):
    test, scores = MMDTwoSample(**QUICK), []
    for X in rng.normal(size=(8, N, 300)):
        found, expected = (
            KernelSearchCV(test, grid, calibration=calibration, n_splits=3).fit(
                X, GROUPS
            )
            for grid in ({"kernel__factor": [0.01, 1]}, {"kernel__factor": [1]})
        )
        assert found.pvalue_ == pytest.approx(expected.pvalue_)
        assert_array_equal(found.cv_results_["rank_test_score"], [2, 1])
        scores.append(found.best_score_)
    assert min(scores) < 0


@each("n_jobs", [1, 2])
def test_refits_under_the_multiprocessing_back_end(n_jobs, X):
    test = KSDGoodnessOfFit(GaussianMixture(2), n_resamples=9, random_state=0)
    search = KernelSearchCV(test, {"kernel__factor": [0.5, 1]})
    expected = search.fit(X).best_estimator_.null_distribution_
    with parallel_config(backend="multiprocessing"):
        search.set_params(n_jobs=n_jobs).fit(X)
    assert_allclose(search.best_estimator_.null_distribution_, expected)
