"""Awkward inputs, each with its right result, for every estimator it concerns."""

import copy
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.spatial.distance import cdist, pdist
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelDepth,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
    stack_samples,
)
from sklearn_kertest.functional import L2
from sklearn_kertest.io import read_gmt
from sklearn_kertest.kernels import Energy, Gaussian, Laplacian, Linear, Polynomial

N = 40
GROUPS = np.arange(N) % 2
WITH_Y = ["association", "two_sample", "search", "scan"]
ADJUSTED = ["association", "search", "scan"]
ALL = [*WITH_Y, "fit", "depth"]
each = pytest.mark.parametrize


def make(kind, kernel=None, **params):
    params = {"kernel": kernel, "n_resamples": 99, "random_state": 0, **params}
    if kind == "depth":
        return KernelDepth(kernel)
    if kind == "fit":
        return KSDGoodnessOfFit(**params)
    if kind == "two_sample":
        return MMDTwoSample(**params)
    test = KernelAssociationTest(**params)
    if kind == "search":
        return KernelSearchCV(test, {"regularization": [None, 0.1]})
    if kind == "scan":
        return FeatureSetScan(test, {"a": [0, 1], "b": [0, 1, 2]})
    return test


def result(kind, X, y, kernel=None, **metadata):
    """The SNR and the p-value, or the depths."""
    fitted = make(kind, kernel).fit(X, y, **metadata)
    if kind == "depth":
        return fitted.score_samples(X)
    if kind == "scan":
        return np.array([fitted.results_["snr"], fitted.results_["pvalue"]])
    fitted = getattr(fitted, "best_estimator_", fitted)
    return np.array([fitted.snr_, fitted.pvalue_])


@pytest.fixture
def X(rng):
    return rng.normal(size=(N, 3)) + 0.3 * GROUPS[:, None]


@pytest.fixture
def y(X, rng):
    return 0.3 * X[:, 0] + rng.normal(size=N)


@each("value", [0.0, 0.1, 1e6])
@each("kernel", [None, Gaussian(), Linear(), Energy()], ids=repr)
@each("kind", ["association", "two_sample", "search"])
def test_all_rows_equal(kind, kernel, value):
    with pytest.warns(UserWarning, match="equal|constant"):
        assert result(kind, np.full((N, 3), value), GROUPS, kernel)[1] == 1


def test_all_rows_equal_in_a_scan():
    with pytest.warns(UserWarning, match="skipped|constant"):
        results = make("scan").fit(np.ones((N, 3)), GROUPS).results_
    assert all("constant" in reason for reason in results["skipped"])


def test_all_rows_equal_are_equally_deep():
    assert_allclose(result("depth", np.ones((N, 3)), None), 1)


def test_all_rows_equal_in_goodness_of_fit():
    with pytest.raises(ValueError, match="never moved"):
        result("fit", np.ones((N, 3)), None)


@each("value", [0.1, "a", True])
@each("kind", WITH_Y)
def test_constant_y(kind, value, X):
    with pytest.warns(UserWarning, match="constant"):
        assert_array_equal(result(kind, X, np.full(N, value))[1], 1)


@each("kind", WITH_Y)
def test_ties_count(kind):
    X = np.full((8, 3), 0.1)
    X[0] = 0.7
    assert_array_equal(result(kind, X, np.repeat([0, 1], 4))[1], 1)


@each("kernel, metric", [(Gaussian(), "euclidean"), (Laplacian(), "cityblock")])
@each("kind", ["association", "two_sample", "depth"])
def test_median_of_the_nonzero_distances(kind, kernel, metric, X):
    X[7:] = 0.3
    distances = pdist(X, metric)
    assert np.median(distances) == 0
    found = make(kind, kernel).fit(X, GROUPS).kernel_.length_scale
    assert found == pytest.approx(np.median(distances[distances > 0]))


@each("kind", ALL)
def test_mostly_equal_rows_give_finite_results(kind, X, rng):
    X[7:] = 0
    assert np.isfinite(result(kind, rng.permutation(X), GROUPS)).all()


@each("bad, word", [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@each("kind", ALL)
def test_missing_in_X(kind, bad, word, X):
    X[17, 2] = bad
    with pytest.raises(ValueError, match=f"X.*{word}.*17.*2.*GPReconstruction"):
        make(kind, Gaussian() if word == "NaN" else None).fit(X, GROUPS)


@each("bad", [np.nan, np.inf, None, pd.NA])
@each("kind", WITH_Y)
def test_missing_in_y(kind, bad, X):
    y = GROUPS.tolist()
    y[17] = bad
    with pytest.raises(ValueError, match=r"y.*NaN.*17"):
        make(kind).fit(X, y)


@each("bad", [np.nan, np.inf])
@each("name", ["covariates", "strata", "clusters"])
@each("kind", ADJUSTED)
def test_missing_in_metadata(kind, name, bad, X, y):
    values = np.arange(N) // 4.0
    values[17] = bad
    with pytest.raises(ValueError, match=f"{name}.*17"):
        make(kind).fit(X, y, **{name: values})


@each("bad", [np.nan, np.inf])
def test_missing_in_gradients(bad, X):
    gradients = -X
    gradients[17, 1] = bad
    with pytest.raises(ValueError, match=r"gradients.*17"):
        make("fit").fit(X, gradients=gradients)
    with pytest.raises(ValueError, match="17"):
        make("fit", distribution=lambda X: gradients).fit(X)


def test_five_against_five_hundred(rng):
    X, labels = rng.normal(size=(505, 2)), np.repeat([0, 1], [5, 500])
    test = make("two_sample", Linear(), method="permutation")
    rejections = sum(test.fit(X, rng.permutation(labels)).reject_ for _ in range(100))
    assert rejections <= stats.binom.ppf(0.999, 100, 0.05)
    assert make("two_sample").fit(X + 3 * (1 - labels[:, None]), labels).reject_


@each("kind", WITH_Y)
def test_group_of_one_row(kind, X):
    with pytest.raises(ValueError, match="lonely"):
        make(kind).fit(X, ["lonely", "a", *["a", "b"] * 19])


@each("n", [1, 2, 3])
@each("kind", [*WITH_Y, "fit"])
def test_fewer_than_four_rows(kind, n, X):
    with pytest.raises(ValueError, match=f"{n} (sample|row)"):
        make(kind).fit(X[:n], GROUPS[:n])


@each("shape", [(N, 3), (25, 3), (N, 1), (N,), (25,)], ids=str)
@each("wrap", [lambda t: t, KernelSearchCV], ids=["test", "search"])
def test_two_samples_as_X_and_y(wrap, shape, rng):
    first, second = rng.normal(size=(N, *shape[1:])), rng.normal(size=shape)
    with pytest.raises(ValueError, match="stack_samples"):
        wrap(MMDTwoSample()).fit(first, second)


def test_frames_are_matched_by_name(X):
    frame = pd.DataFrame(X, columns=list("abc"))
    assert_array_equal(stack_samples(frame[:9], frame[9:][list("cab")])[0], X)
    with pytest.raises(ValueError, match="columns"):
        stack_samples(frame, frame.rename(columns={"c": "d"}))


@each(
    "kind, method",
    [
        ("association", "score"),
        ("two_sample", "witness"),
        ("fit", "score"),
        ("search", "score"),
        ("scan", "transform"),
        ("depth", "predict"),
    ],
)
def test_fitted_estimator_refuses_other_columns(kind, method, X):
    frame = pd.DataFrame(X, columns=list("abc"))
    call = getattr(make(kind).fit(frame, GROUPS), method)
    with pytest.raises(ValueError, match="names"):
        call(frame.rename(columns={"c": "d"}), *[GROUPS] * (method == "score"))


def test_gradients_in_a_frame_are_never_matched_to_other_columns(X):
    frame = pd.DataFrame(X, columns=list("abc"))
    try:
        found = result("fit", frame, None, gradients=-frame[list("cab")])
    except ValueError as error:
        assert "column" in str(error)
    else:
        assert_allclose(found, result("fit", frame, None, gradients=-frame))


WORDS = np.array(["treated", "control"])[GROUPS]
LABELS = {
    "strings": WORDS,
    "list": WORDS.tolist(),
    "booleans": GROUPS == 0,
    "floats": 2.5 - GROUPS,
    "categorical": pd.Categorical(WORDS, ["unused", "treated", "control"]),
    "categorical series": pd.Series(pd.Categorical(GROUPS, [5, 1, 0])),
    "nullable booleans": pd.Series(GROUPS == 0, dtype="boolean"),
    "nullable strings": pd.Series(WORDS, dtype="string"),
}


@each("labels", LABELS)
@each("kind", WITH_Y)
def test_types_of_labels(kind, labels, X):
    assert_allclose(result(kind, X, LABELS[labels]), result(kind, X, GROUPS))


@each("kernel", [None, Gaussian(), Laplacian(), Linear(), Energy()], ids=repr)
@each("kind", WITH_Y)
def test_offset_and_scale(kind, kernel, X):
    shifted = (X + 1e4).astype(np.float32)
    X = shifted.astype(float) - 1e4
    expected = result(kind, X, GROUPS, kernel)
    for changed in (shifted, X * 1e-8, X * 1e8):
        assert_allclose(result(kind, changed, GROUPS, kernel), expected, rtol=1e-5)


def test_offset_and_scale_of_depth(X):
    shifted = (X + 1e4).astype(np.float32)
    X = shifted.astype(float) - 1e4
    for changed in (shifted, X * 1e-8, X * 1e8):
        assert_allclose(result("depth", changed, None), result("depth", X, None))


@each("offset, scale", [(1e4, 1), (0, 1e-8), (0, 1e8)])
def test_offset_and_scale_of_a_target(offset, scale, X):
    found = result("fit", X * scale + offset, None, gradients=-X / scale)
    assert_allclose(found, result("fit", X, None), rtol=1e-6)


@each("dtype", [np.int8, np.uint8, np.int32])
@each(
    "kind, kernel",
    [
        *((kind, None) for kind in ALL),
        *(
            (kind, k)
            for kind in ("two_sample", "scan")
            for k in (Linear(), Polynomial())
        ),
    ],
    ids=str,
)
def test_integers_whose_squares_overflow(kind, kernel, dtype, rng):
    X = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (N, 3), dtype=dtype)
    expected = result(kind, X.astype(float), GROUPS, kernel)
    assert_allclose(result(kind, X, GROUPS, kernel), expected)


@each("dtype", [np.int8, np.int32])
def test_response_whose_squares_overflow(dtype, X, rng):
    y = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, N, dtype=dtype)
    assert_allclose(result("association", X, y), result("association", X, 1.0 * y))


@each("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@each(
    "kind, kernel",
    [
        *((kind, None) for kind in [*WITH_Y, "depth"]),
        *(("two_sample", k) for k in (Linear(), Laplacian(), Energy(), Polynomial())),
    ],
    ids=str,
)
def test_sparse_equals_dense(kind, kernel, container, X, rng):
    wide = np.c_[X, rng.normal(size=(N, 2000)) * (rng.random((N, 2000)) < 0.01)]
    expected = result(kind, wide, GROUPS, kernel)
    assert_allclose(result(kind, container(wide), GROUPS, kernel), expected, rtol=1e-6)


def test_sparse_equals_dense_in_goodness_of_fit(rng):
    wide = rng.normal(size=(N, 2000)) * (rng.random((N, 2000)) < 0.01)
    assert_allclose(
        result("fit", sparse.csr_array(wide), None), result("fit", wide, None)
    )


@each("kind", [*WITH_Y, "depth"])
def test_sparse_is_not_densified(kind, rng):
    n, p = 200, 100_000
    rest = sparse.coo_array(
        (np.ones(4000), (rng.integers(n, size=4000), rng.integers(p, size=4000))),
        (n, p),
    )
    X = sparse.hstack([sparse.coo_array(rng.normal(size=(n, 3))), rest], format="csr")
    tracemalloc.start()
    try:
        make(kind).fit(X, np.arange(n) % 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n * p / 4


@each("factor, offset", [(1e-9, 0), (1e9, 0), (-1.8, 1e6)])
@each("kind", ADJUSTED)
def test_y_in_other_units(kind, factor, offset, X, y):
    assert_allclose(result(kind, X, factor * y + offset), result(kind, X, y), rtol=1e-6)


@each("kind", [*WITH_Y, "depth"])
def test_column_in_other_units(kind, X):
    assert_allclose(result(kind, X * [1e6, 1, 1e-6], GROUPS), result(kind, X, GROUPS))


@each("kind", ADJUSTED)
def test_whole_numbers_are_numbers(kind, X, y):
    glucose = (400 + 5 * y).astype(int)
    assert_allclose(result(kind, X, glucose), result(kind, X, glucose / 7))


@each(
    "kind, method",
    [
        *(("association", m) for m in ("satterthwaite", "normal", "skat", "wild")),
        *((kind, m) for kind in [*WITH_Y, "fit"] for m in ("auto", "pearson3")),
    ],
)
def test_overwhelming_effect(kind, method, rng):
    groups = rng.permutation(300) % 2
    X = rng.normal(size=(300, 3)) + 100 * groups[:, None]
    fitted = make(kind, method=method).fit(X, groups)
    pvalue = fitted.results_["pvalue"] if kind == "scan" else fitted.pvalue_
    assert np.all(pvalue > 0)
    assert np.all(pvalue <= (0.01 if method == "wild" else 1e-10))


@each(
    "kind, name",
    [
        *((kind, name) for kind in WITH_Y for name in ("y", "strata", "clusters")),
        *((kind, "covariates") for kind in ADJUSTED),
        ("fit", "gradients"),
    ],
)
def test_same_labels_in_another_order(kind, name, X):
    arguments = {"X": pd.DataFrame(X), "y": pd.Series(GROUPS)}
    arguments[name] = (-arguments["X"] if name == "gradients" else arguments["y"])[::-1]
    with pytest.raises(ValueError, match=f"{name}.*order"):
        make(kind).fit(**arguments)


@each("binary", [False, True])
@each("kind", ADJUSTED)
def test_covariates_are_encoded_and_their_rank_is_used(kind, binary, X, y, rng):
    y, age, site = GROUPS if binary else y, rng.normal(size=N), np.arange(N) % 3
    plain = np.c_[age, site == 1, site == 2]
    awkward = pd.DataFrame(
        {
            "age": age,
            "months": 12 * age + 5,
            "one": 1,
            "site": np.array(list("xyz"))[site],
            "code": pd.Categorical(site, [0, 1, 2, 3]),
        }
    )
    expected = result(kind, X, y, covariates=plain)
    assert_allclose(result(kind, X, y, covariates=awkward), expected, rtol=1e-5)
    assert_allclose(result(kind, X, y, covariates=np.ones(N)), result(kind, X, y))


@each("kind", ADJUSTED)
def test_covariates_that_leave_no_residual(kind, X, y, rng):
    for response, covariates in [
        (y, 2 * y + 1),
        (y, rng.normal(size=(N, N - 1))),
        (y, np.arange(N).astype(str)),
        (GROUPS, WORDS),
    ]:
        with pytest.raises(ValueError, match="residual"):
            make(kind).fit(X, response, covariates=covariates)


@each("fault", ["square", "symmetric", "distance"])
@each("kind", ["association", "two_sample", "search", "depth"])
def test_bad_precomputed_kernel(kind, fault, X):
    matrix = {"square": X, "symmetric": np.triu(X @ X.T), "distance": cdist(X, X)}
    with pytest.raises(ValueError, match=fault):
        make(kind, "precomputed").fit(matrix[fault], GROUPS)


@each("wrap", [lambda t: t, KernelSearchCV], ids=["test", "search"])
def test_log_densities_for_gradients(wrap, X):
    test = KSDGoodnessOfFit(lambda X: -0.5 * (X**2).sum(axis=1))
    with pytest.raises(ValueError, match="shape") as error:
        wrap(test).fit(X)
    assert "(40,)" in str(error.value) and "(40, 3)" in str(error.value)


@each(
    "law", [stats.uniform(), stats.expon(), stats.gamma(3)], ids=lambda d: d.dist.name
)
def test_bounded_and_skewed_distributions(law, rng):
    test = make("fit", distribution=law, method="wild")
    samples = law.rvs(size=(100, N, 1), random_state=rng)
    assert sum(test.fit(X).reject_ for X in samples) <= stats.binom.ppf(
        0.999, 100, 0.05
    )
    samples[0, 17] = -1
    with pytest.raises(ValueError, match="support"):
        test.fit(samples[0])


@each("kind", [*WITH_Y, "fit"])
def test_same_random_state_same_result(kind, X):
    assert_array_equal(result(kind, X, GROUPS), result(kind, X, GROUPS))


def test_workers_do_not_repeat_each_others_draws(X, y):
    seen = []

    def scoring(test, X, y):
        seen.append(y.tobytes())
        return test.snr_

    test = make("association", method="permutation", n_resamples=19)
    with parallel_config(backend="threading"):
        KernelSearchCV(test, {}, scoring=scoring, n_jobs=2).fit(X, y)
    assert len(set(seen)) == len(seen) == 20


@each(
    "kind, params",
    [
        *((kind, {"regularization": 0.1}) for kind in WITH_Y),
        ("association", {"method": "skat"}),
    ],
    ids=str,
)
def test_full_matrix_beyond_the_limit_is_refused_at_once(kind, params, rng):
    X, y = rng.normal(size=(50_000, 3)), np.arange(50_000) % 2
    start = time.process_time()
    with pytest.raises(ValueError, match="n_components"):
        make(kind, **params).fit(X, y)
    assert time.process_time() - start < 1


GRID = np.array([0, 0.1, 0.15, 0.6, 1])
WEIGHTS = np.array([0.05, 0.075, 0.25, 0.425, 0.2])
ON_CURVES = ["association", "two_sample", "search", "depth"]


@each("channels", [1, 2])
@each("kind", ON_CURVES)
def test_uneven_grid_and_channels(kind, channels, rng):
    curves = rng.normal(size=(N, 5 * channels))
    weighted = curves * np.tile(WEIGHTS, channels) ** 0.5
    found = result(kind, curves, GROUPS, Gaussian(transform=L2(GRID)))
    assert_allclose(found, result(kind, weighted, GROUPS, Gaussian()))


@each("kind", ON_CURVES)
def test_unsorted_grid(kind, rng):
    curves, order = rng.normal(size=(N, 5)), [3, 0, 4, 2, 1]
    found = result(kind, curves[:, order], GROUPS, Gaussian(transform=L2(GRID[order])))
    assert_allclose(found, result(kind, curves, GROUPS, Gaussian(transform=L2(GRID))))


@each("grid, cause", [([0, 0.5, 0.5], "repeats"), ([0, 1], "2 points")])
@each("kind", ON_CURVES)
def test_bad_grid(kind, grid, cause, X):
    with pytest.raises(ValueError, match=cause):
        make(kind, Gaussian(transform=L2(grid))).fit(X, GROUPS)


@each("kind", ALL)
def test_failed_fit_leaves_no_earlier_result(kind, X):
    estimator = make(kind).fit(X, GROUPS)
    X[0, 0] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        estimator.fit(X, GROUPS)
    assert not [name for name in vars(estimator) if name.endswith("_")]
    with pytest.raises(NotFittedError):
        check_is_fitted(estimator)


@each("order", "CF")
@each("n", [N, 300])
@each("kind", ALL)
def test_callers_arrays_never_change(kind, n, order, rng):
    X = np.array(rng.normal(size=(n, 3)), order=order)
    arguments = {"X": X, "y": np.arange(n) % 2.0}
    if kind in ADJUSTED:
        arguments.update(y=rng.normal(size=n), covariates=rng.normal(size=(n, 2)))
    if kind == "fit":
        arguments["gradients"] = -X
    before = copy.deepcopy(arguments)
    for kernel in (None, Gaussian()):
        make(kind, kernel).fit(**arguments)
    for name, values in arguments.items():
        assert values.flags.writeable
        assert_array_equal(values, before[name])


@each("n", [N, 300])
@each("kind", ON_CURVES)
def test_precomputed_kernel_never_changes(kind, n, rng):
    K = Gaussian(1.0)(rng.normal(size=(n, 2)))
    before = K.copy()
    make(kind, "precomputed").fit(K, np.arange(n) % 2)
    assert_array_equal(K, before)


def scan(sets, X, y, **params):
    test = KernelAssociationTest(method="pearson3")
    return FeatureSetScan(test, sets, **params).fit(X, y).results_


@pytest.fixture
def genes(rng):
    return pd.DataFrame(rng.normal(size=(N, 5)), columns=["Ab", "AB", "Cd", "Ef", "Gh"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_empty_sets_of_a_real_file_are_skipped(shared, rng):
    sets = read_gmt(shared / "data/genes/brain_quirky.gmt")
    names = sorted({gene for members in sets.values() for gene in members})[:300]
    results = scan(sets, pd.DataFrame(rng.normal(size=(N, 300)), columns=names), GROUPS)
    empty = results["n_listed"] == 0
    assert (len(empty), empty.sum()) == (918, 36)
    assert all("empty" in reason for reason in results["skipped"][empty])


def test_mouse_symbols_against_upper_case_sets(shared):
    folder = shared / "data/genes"
    X = pd.read_csv(folder / "mouse_liver_expression.csv.gz", index_col=0)
    y = pd.read_csv(folder / "mouse_liver_traits.csv", index_col=0)["Glucose"].dropna()
    sets = read_gmt(folder / "go_biological_process.gmt")
    results = scan(sets, X.loc[y.index], y.astype(int), min_size=5)
    assert np.sum(results["skipped"] == "") == 1305
    assert results["reject"].sum() > 1000


def test_exact_match_first_then_a_unique_one_in_any_case(genes, y):
    results = scan({"exact": ["AB", "CD"], "ambiguous": ["ab", "cd", "EF"]}, genes, y)
    assert_array_equal(results["n_matched"], [2, 2])
    assert_allclose(results["snr"], scan({0: [1, 2], 1: [2, 3]}, genes, y)["snr"])


def test_no_set_matches_any_column(genes, y):
    with pytest.raises(ValueError, match=r"ENSG01.*Ab"):
        scan({"a": ["ENSG01", "ENSG02"]}, genes, y)
    genes.index = [f"mouse{i}" for i in range(N)]
    with pytest.raises(ValueError, match=r"Cd.*mouse0"):
        scan({"a": ["Cd", "Ef"]}, genes.T, y[:5])


def test_transposed_matrix_shows_names_from_each_side(genes, y):
    genes.index = [f"mouse{i}" for i in range(N)]
    with pytest.raises(ValueError, match=r"Cd.*mouse0"):
        scan({"a": ["Cd", "Ef"]}, genes.T, y)


def test_gene_listed_twice_counts_once(genes, y):
    results = scan({"twice": ["Cd", "Ef", "Cd", "EF"], "once": ["Cd", "Ef"]}, genes, y)
    assert_array_equal(results["n_matched"], [2, 2])
    assert results["snr"][0] == pytest.approx(results["snr"][1])


def test_two_columns_with_one_name(genes, y):
    with pytest.raises(ValueError, match="Cd"):
        scan({"a": ["Ab", "Cd"]}, genes.rename(columns={"Ef": "Cd"}), y)


def test_sizes_apply_to_matched_genes(genes, y):
    sets = {"small": ["Cd", "x", "z"], "fine": ["Cd", "Ef", "x", "z"], "big": [*genes]}
    results = scan(sets, genes, y, min_size=2, max_size=3)
    assert_array_equal(results["n_listed"], [3, 4, 5])
    assert_array_equal(results["n_matched"], [1, 2, 5])
    assert "min_size" in results["skipped"][0] and "max_size" in results["skipped"][2]
    assert_array_equal(
        results["pvalue_adjusted"], [np.nan, results["pvalue"][1], np.nan]
    )


def test_constant_genes(genes, y):
    genes[["Ab", "AB"]] = 0.1
    sets = {"none": ["Cd", "Ef"], "one": ["Ab", "Cd", "Ef"], "all": ["Ab", "AB"]}
    results = scan(sets, genes, y)
    assert results["statistic"][0] == pytest.approx(results["statistic"][1])
    assert "constant" in results["skipped"][2] and not results["reject"][2]
