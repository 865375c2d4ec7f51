"""FeatureSetScan against single tests, plain corrections and other back ends."""

import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config, register_parallel_backend
from joblib.parallel import ThreadingBackend
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectFdr, SelectKBest
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
    kernel_association,
)
from sklearn_kertest.kernels import (
    IBS,
    IMQ,
    Energy,
    Gaussian,
    HeExponential,
    Laplacian,
    Linear,
    Polynomial,
)

each = pytest.mark.parametrize
both_sizes = each("n", [40, 264])
QUICK = {"n_resamples": 199, "random_state": 0}
SETS = {"a": [0, 1], "b": [1, 2, 3, 4, 5], "c": [5, 6, 7]}


def data(rng, n=40, p=8):
    return rng.uniform(0, 2, size=(n, p)), rng.normal(size=n)


def assert_rows_are_single_tests(estimator, X, y, **metadata):
    results = FeatureSetScan(estimator, SETS).fit(X, y, **metadata).results_
    for row, columns in enumerate(SETS.values()):
        fitted = clone(estimator).fit(X[:, columns], y, **metadata)
        single = getattr(fitted, "best_estimator_", fitted)
        for key in ("statistic", "snr", "pvalue"):
            assert results[key][row] == pytest.approx(getattr(single, f"{key}_"), 1e-5)
        assert results["pvalue_method"][row] == single.pvalue_method_
        for key, value in getattr(fitted, "best_params_", {}).items():
            assert results[f"param_{key}"][row] == value


def assert_identical(found, expected):
    assert found.keys() == expected.keys()
    for key in expected:
        assert_array_equal(found[key], expected[key], err_msg=key)


@both_sizes
@each(
    "kernel",
    [
        *(None, Gaussian(), Gaussian("dimension"), IMQ(), Laplacian(), Linear()),
        *(Polynomial(3, 1), HeExponential(), Energy(), IBS(), RBF(), Matern()),
        *(Gaussian(transform=PCA(2)), Linear() + 2 * Laplacian()),
    ],
    ids=repr,
)
def test_kernels(kernel, n, rng):
    assert_rows_are_single_tests(KernelAssociationTest(kernel, **QUICK), *data(rng, n))


@both_sizes
@each("kernel", [None, Linear()], ids=repr)
@each(
    "params",
    [
        *({"method": m} for m in ("permutation", "wild", "pearson3", "satterthwaite")),
        *({"method": m} for m in ("normal", "skat")),
        {"regularization": 0.1},
        {"n_components": 4},
        {"n_components": 10, "regularization": 0.1},
    ],
    ids=str,
)
def test_methods(params, kernel, n, rng):
    test = KernelAssociationTest(kernel, **QUICK, **params)
    assert_rows_are_single_tests(test, *data(rng, n))


@both_sizes
@each("kernel", [None, Linear()], ids=repr)
@each("case", ["covariates", "logistic", "strata", "clusters", "unequal", "groups"])
def test_metadata(case, kernel, n, rng):
    (X, y), rows = data(rng, n), np.arange(n)
    y, metadata = {
        "covariates": (y, {"covariates": X[:, 0] + np.cos(rows)}),
        "logistic": (y > 0, {"covariates": np.cos(rows)}),
        "strata": (y, {"strata": rows % 3}),
        "clusters": (y, {"clusters": rows // 2}),
        "unequal": (y, {"clusters": 2 * rows // 3}),
        "groups": (rows % 3, {}),
    }[case]
    test = MMDTwoSample if case == "groups" else KernelAssociationTest
    assert_rows_are_single_tests(test(kernel, **QUICK), X, y, **metadata)


@both_sizes
@each("selection", ["max", "stability"])
@each("calibration", ["resampling", "split", "multisplit"])
def test_searches(calibration, selection, n, rng):
    grid = {"kernel": [Linear(), Gaussian()], "regularization": [0.01, None]}
    search = KernelSearchCV(KernelAssociationTest(**QUICK), grid, cv=3, n_splits=2)
    search.set_params(calibration=calibration, selection=selection)
    assert_rows_are_single_tests(search, *data(rng, n))


@each("kernel", [None, Linear()], ids=repr)
@each("case", ["plain", "logistic", "strata"])
def test_many_rows_with_common_and_rare_values(case, kernel, rng):
    X, y = data(rng, 1100)
    X[:, :2] *= rng.random((1100, 2)) < 0.02
    metadata = {
        "logistic": {"covariates": np.cos(np.arange(1100))},
        "strata": {"strata": np.arange(1100) % 7},
    }.get(case, {})
    test = KernelAssociationTest(kernel, **QUICK)
    assert_rows_are_single_tests(test, X, y > 0, **metadata)


@each("calibration", ["resampling", "split"])
@each("kernel", [Gaussian(), Linear()], ids=repr)
def test_searches_on_many_rows(kernel, calibration, rng):
    grid = {"regularization": [0.01, 1, None], "n_components": [20]}
    search = KernelSearchCV(KernelAssociationTest(kernel, **QUICK), grid, cv=2)
    search.set_params(calibration=calibration, selection="stability")
    assert_rows_are_single_tests(search, *data(rng, 2200))


def test_default_search(rng):
    assert_rows_are_single_tests(
        KernelSearchCV(MMDTwoSample(**QUICK)), data(rng)[0], np.arange(40) % 2
    )


def test_enumeration(rng):
    assert_rows_are_single_tests(
        MMDTwoSample(**QUICK), data(rng, 8)[0], np.arange(8) % 2
    )


@each("container", ["array", "dict", "series"])
def test_weights_follow_their_columns(container, rng):
    (X, y), weights, names = data(rng), np.arange(1.0, 9), list("stuvwxyz")
    series = pd.Series(weights, names)[::-1]
    given = {"array": weights, "dict": series.to_dict(), "series": series}[container]
    scan = FeatureSetScan(KernelAssociationTest(Linear(given), **QUICK), SETS)
    expected = [
        KernelAssociationTest(Linear(weights[c]), **QUICK).fit(X[:, c], y).statistic_
        for c in SETS.values()
    ]
    scan.fit(pd.DataFrame(X, columns=names), y)
    assert_allclose(scan.results_["statistic"], expected)


@both_sizes
@each("kernel", [None, Linear(), IBS()], ids=repr)
@each("container", [np.asarray, sparse.csr_array, sparse.csc_matrix])
def test_genotypes_as_int8_and_sparse(container, kernel, n, rng):
    X, y = np.zeros((n, 2000), dtype=np.int8), rng.normal(size=n)
    X[:, :8] = rng.binomial(2, 0.2, size=(n, 8))
    scan = FeatureSetScan(KernelAssociationTest(kernel, **QUICK), SETS)
    expected = clone(scan).fit(X.astype(float), y).results_
    assert_identical(scan.fit(container(X), y).results_, expected)


def step_up(p):
    return np.array(
        [min(1, *(len(p) * q / np.sum(p <= q) for q in p[p >= r])) for r in p]
    )


def holm(p):
    return np.array([min(1, max(q * np.sum(p >= q) for q in p[p <= r])) for r in p])


@each(
    "correction, adjust",
    [
        ("fdr_bh", step_up),
        ("fdr_by", lambda p: stats.false_discovery_control(p, method="by")),
        ("storey", lambda p: step_up(p) * min(1, (1 + np.sum(p > 0.5)) / (len(p) / 2))),
        ("holm", holm),
    ],
)
def test_corrections(correction, adjust, rng):
    X, y = data(rng, p=20)
    X[:, :12] += 0.3 * y[:, None]
    scan = FeatureSetScan(
        KernelAssociationTest(**QUICK), correction=correction, alpha=0.1
    )
    results = scan.fit(X, y).results_
    assert_allclose(results["pvalue_adjusted"], adjust(results["pvalue"]))
    assert_array_equal(results["reject"], results["pvalue_adjusted"] <= 0.1)


@both_sizes
def test_westfall_young_against_plain_step_down(n, rng):
    X, y = data(rng, n, 24)
    X[:, :4] += y[:, None] / n**0.5
    sets = {j: list(range(j, j + 2 + j)) for j in range(12)}
    test = KernelAssociationTest(method="permutation", **QUICK)
    singles = [clone(test).fit(X[:, columns], y) for columns in sets.values()]
    snr = np.array([t.snr_ for t in singles])
    null = np.array([t.null_distribution_ * t.snr_ / t.statistic_ for t in singles])
    raw = np.array([(1 + np.sum(null[snr <= s].max(axis=0) >= s)) / 200 for s in snr])
    results = FeatureSetScan(test, sets, correction="westfall_young").fit(X, y).results_
    assert_allclose(results["pvalue_adjusted"], [raw[snr >= s].max() for s in snr])
    assert_allclose(results["pvalue"], [t.pvalue_ for t in singles])


@pytest.fixture
def study(rng):
    """A scan whose sets fill several batches, and its data."""
    X, y = data(rng, p=100)
    X[:, :5] += y[:, None]
    sizes = rng.integers(2, 70, size=40)
    sets = {f"s{j}": rng.choice(100, k, replace=False) for j, k in enumerate(sizes)}
    return FeatureSetScan(KernelAssociationTest(**QUICK), sets), X, y


def test_order_of_sets_and_of_their_members(study):
    scan, X, y = study
    expected = clone(scan).fit(X, y).results_
    backwards = {name: scan.sets[name][::-1] for name in reversed(scan.sets)}
    found = scan.set_params(sets=backwards).fit(X, y).results_
    assert_identical({key: column[::-1] for key, column in found.items()}, expected)


@each("backend", ["threading", "loky", "multiprocessing"])
@each("correction", ["fdr_bh", "westfall_young"])
def test_same_result_for_any_n_jobs(correction, backend, study):
    scan, X, y = study
    expected = clone(scan.set_params(correction=correction)).fit(X, y).results_
    with parallel_config(backend=backend):
        assert_identical(scan.set_params(n_jobs=2).fit(X, y).results_, expected)


def test_workers_get_only_the_columns_they_need(rng):
    sent = []

    class Recording(ThreadingBackend):
        def submit(self, func, callback=None):
            sent.append(pickle.dumps(func.items))
            return self._get_pool().apply_async(
                func, callback=callback, error_callback=callback
            )

        apply_async = submit

    X, y = data(rng, p=5000)
    register_parallel_backend("recording", Recording)
    with parallel_config(backend="recording"):
        FeatureSetScan(KernelAssociationTest(**QUICK), SETS, n_jobs=2).fit(X, y)
    payload = b"".join(sent)
    assert X[0, 0].tobytes() in payload and X[0, 8].tobytes() not in payload
    assert len(payload) < X.nbytes / 20


def test_dask_cluster_even_if_a_worker_dies(study, tmp_path):
    distributed = pytest.importorskip("distributed")
    scan, X, y = study
    marker, parent = str(tmp_path / "died"), os.getpid()

    def die_once(rows):
        if os.getpid() != parent:
            try:
                Path(marker).touch(exist_ok=False)
            except FileExistsError:
                return rows
            os._exit(1)
        return rows

    kernel = Gaussian(transform=FunctionTransformer(die_once))
    scans = [scan, clone(scan).set_params(estimator__kernel=kernel)]
    expected = [clone(scan).fit(X, y).results_ for scan in scans]
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path),
        ) as cluster,
        distributed.Client(cluster),
        parallel_config(backend="dask"),
    ):
        for scan, results in zip(scans, expected, strict=True):
            assert_identical(scan.set_params(n_jobs=2).fit(X, y).results_, results)
    assert Path(marker).exists()


def test_selector_in_a_pipeline(rng):
    X = pd.DataFrame(rng.normal(size=(60, 6)), columns=list("abcdef"))
    sets = {"signal": ["d", "a"], "noise": ["b", "c"], "small": ["e"]}
    scan = FeatureSetScan(sets=sets, alpha=0.001, random_state=0)
    pipeline = make_pipeline(scan, LinearRegression()).set_output(transform="pandas")
    pipeline.fit(X, X["a"] + X["d"])
    assert_array_equal(pipeline[:-1].get_feature_names_out(), ["a", "d"])
    assert_allclose(pipeline[-1].coef_, 1)
    assert pd.DataFrame(scan.results_).columns.tolist() == [
        *("name", "n_listed", "n_matched", "statistic", "snr", "pvalue"),
        *("pvalue_adjusted", "pvalue_method", "reject", "leading", "skipped"),
    ]


def test_kernel_association(rng):
    X = np.c_[rng.normal(size=(80, 3)), np.ones(80)]
    y = X[:, 1] ** 2
    scores, pvalues = kernel_association(X, y)
    single = KernelAssociationTest(random_state=0).fit(X[:, :1], y)
    assert_allclose([scores[0], pvalues[0]], [single.snr_, single.pvalue_])
    assert scores.argmin() == 3 and pvalues[3] == 1
    for selector in (
        SelectKBest(kernel_association, k=1),
        SelectFdr(kernel_association, alpha=1e-3),
    ):
        assert_array_equal(selector.fit(X, y).get_support(indices=True), [1])


@each(
    "params, cause",
    [
        ({"estimator": KSDGoodnessOfFit()}, "estimator"),
        ({"estimator__kernel": "precomputed"}, "precomputed"),
        ({"correction": "bonferroni"}, "correction"),
        ({"alpha": 5}, "alpha"),
        ({"min_size": 3, "max_size": 2}, "max_size"),
        ({"sets": "sets.gmt"}, "read_gmt"),
        ({"sets": {"a": "gene"}}, "list"),
        ({"sets": {"a": [0, 8]}}, "index"),
        ({"sets": {"a": [True, False]}}, "mask"),
        (
            {
                "estimator": KernelSearchCV(MMDTwoSample(), calibration="split"),
                "correction": "westfall_young",
            },
            "calibration",
        ),
    ],
)
def test_invalid_parameters(params, cause, rng):
    with pytest.raises(ValueError, match=cause):
        FeatureSetScan(sets=SETS).set_params(**params).fit(*data(rng))


def snr_of(members, X, y):
    scan = FeatureSetScan(KernelAssociationTest(**QUICK), {"set": members})
    return scan.fit(X, y).results_["snr"][0]


@pytest.mark.filterwarnings("error")
@each("container", [list, np.array, pd.Series, pl.Series])
@each(
    "names, members, expected",
    [
        (["4609", "1", "7157", "0"], [7157, 4609, 99], [0, 2]),
        (["4609", "1", "7157", "0"], ["1", "0"], [1, 3]),
        (["4609", "a", "7157", "b"], [1, 2], [1, 2]),
        (["0", "1", "2", "3"], [3], [3]),
    ],
)
def test_integers_are_names_or_else_indices(names, members, expected, container, rng):
    X, y = data(rng, p=4)
    alone = KernelAssociationTest(**QUICK).fit(X[:, expected], y)
    found = snr_of(container(members), pd.DataFrame(X, columns=names), y)
    assert found == pytest.approx(alone.snr_)


def test_integers_that_are_names_and_indices_too(rng):
    X, y = data(rng, p=4)
    frame = pd.DataFrame(X, columns=["1", "2", "3", "4"])
    with pytest.warns(UserWarning, match="read as names"):
        assert snr_of([1, 2], frame, y) == snr_of([0, 1], X, y)
    with pytest.raises(ValueError, match="others that are only indices"):
        snr_of([0, 1], frame, y)


@each(
    "names, index",
    [
        (["7157", "4609", "1"], [1, 7157, 4609]),
        ([7157, 4609, 1], [1, 7157, 4609]),
        ([7157, 4609, 1], ["1", "7157", "4609"]),
        (None, [2, 0, 1]),
    ],
)
def test_weights_with_integer_labels_follow_their_columns(names, index, rng):
    X, y = data(rng, p=3)
    expected = KernelAssociationTest(Linear([1, 5, 9]), **QUICK).fit(X, y).snr_
    test = KernelAssociationTest(Linear(pd.Series([9, 1, 5], index)), **QUICK)
    X = X if names is None else pd.DataFrame(X, columns=names)
    scan = FeatureSetScan(test, {"all": names or [0, 1, 2]}).fit(X, y)
    assert_allclose([test.fit(X, y).snr_, *scan.results_["snr"]], expected)


def test_weights_without_labels_of_their_own(rng):
    X, kernel = data(rng, p=3)[0], Linear(pd.Series([1, 5, 9]))
    for names in (["a", "b", "c"], ["1", "2", "3"]):
        assert_allclose(kernel(pd.DataFrame(X, columns=names)), Linear([1, 5, 9])(X))
    with pytest.warns(UserWarning, match="matched by name"):
        found = kernel(pd.DataFrame(X, columns=[2, 0, 1]))
    assert_allclose(found, Linear([9, 1, 5])(X))


@each("container", [np.array, pd.DataFrame, sparse.csr_array])
@each("bad", [np.nan, np.inf])
def test_columns_outside_the_tested_sets_may_hold_anything(bad, container, rng):
    X, y = data(rng, p=2000)
    X[:, 6:] = 0
    test = KernelAssociationTest(Linear())
    scan = FeatureSetScan(test, {"a": [0, 1], "large": [2, 3, 4]}, max_size=2)
    expected = scan.set_params(alpha=0.999, random_state=0).fit(X, y).results_["pvalue"]
    X[3, [2, 5]] = bad
    assert scan.fit_transform(container(X), y).shape == (40, 2)
    assert_allclose(scan.results_["pvalue"], expected)
    with pytest.raises(ValueError, match="row 3, column 2"):
        scan.set_params(max_size=None).fit(container(X), y)


def test_a_selector_takes_classes_as_strings(rng):
    X, y = data(rng)[0], pd.Series(np.arange(40) % 4, dtype="category")
    selector = SelectKBest(kernel_association, k=1).fit(X, y.astype(str))
    assert_allclose(selector.scores_, kernel_association(X, y)[0])
