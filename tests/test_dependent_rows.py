"""Repeated rows, series, chains and lopsided clusters, under default settings."""

import numpy as np
import pytest
from scipy import signal, sparse, stats
from sklearn import datasets
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)
from sklearn_kertest._nulls.arrangements import Signs
from sklearn_kertest._nulls.autocorrelation import centred, memory
from sklearn_kertest._nulls.copies import find_copies

A, M, K = KernelAssociationTest, MMDTwoSample, KSDGoodnessOfFit
each = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS = np.arange(400)
HALVES = ROWS >= 200


def ar1(rng, rho, *shape):
    steps = rng.normal(size=shape)
    steps[1:] *= (1 - rho**2) ** 0.5
    return signal.lfilter([1], [1, -rho], steps, axis=0)


def flat(draws):
    return draws.reshape(-1, draws.shape[-1])


# For a generator and an effect: a test, its data and its metadata.
DESIGNS = {
    "two samples": lambda r, e: (
        M,
        ar1(r, 0.6, 400, 2) + e * HALVES[:, None],
        HALVES,
        {},
    ),
    "labels in runs": lambda r, e: (
        *(M, ar1(r, 0.6, 400, 2) + e * (ROWS[:, None] // 25 % 2), ROWS // 25 % 2, {}),
    ),
    "paired series": lambda r, e: (
        *(M, ar1(r, 0.6, 400, 2) + e * HALVES[:, None], HALVES, {"strata": ROWS % 200}),
    ),
    "association": lambda r, e: (
        *(A, X := ar1(r, 0.8, 400, 2), ar1(r, 0.8, 400) + e * X[:, 0], {}),
    ),
    "beside a date": lambda r, e: (
        A,
        X := np.c_[ar1(r, 0.8, 400), r.exponential(size=400).cumsum()],
        ar1(r, 0.8, 400) + e * X[:, 0],
        {},
    ),
    "classes with covariates": lambda r, e: (
        *(A, X := ar1(r, 0.8, 400, 2), ar1(r, 0.8, 400) + e * X[:, 0] > 0),
        {"covariates": r.normal(size=400)},
    ),
    "interleaved": lambda r, e: (K, flat(ar1(r, 0.8, 50, 8, 2)) + e, None, {}),
    "three chains": lambda r, e: (
        *(K, flat(ar1(r, 0.6, 130, 3, 2).swapaxes(0, 1)) + e, None),
        {"clusters": np.arange(390) // 130},
    ),
}


@each("name", DESIGNS)
def test_level_and_power_on_series(rng, name):
    def fit(effect, **params):
        kind, X, y, metadata = DESIGNS[name](rng, effect)
        return kind(n_resamples=99, random_state=0, **params).fit(X, y, **metadata)

    fits = [fit(0) for _ in range(50)]
    assert sum(f.pvalue_ <= 0.1 for f in fits) <= stats.binom.isf(1e-3, 50, 0.1)
    assert all(f.serial_ for f in fits)
    assert np.median([fit(1).pvalue_ for _ in range(3)]) <= 0.02


def test_signs_of_blocks_in_bins_and_in_rows_agree(rng):
    X, y = ar1(rng, 0.7, 1500, 2), ar1(rng, 0.7, 1500)
    test = A(method="wild", random_state=0).fit(X, y + 0.05 * X[:, 0])
    assert test.serial_ and test._counts[1] > 1024
    assert test.null_distribution_.mean() > 0.1 * test.null_distribution_.std()
    assert A(random_state=0).fit(X, y + X[:, 0]).pvalue_ < 1e-6


def test_rows_of_a_block_share_every_sign(rng):
    law = Signs(12, 0, np.arange(12) // 3)
    drawn = law.draw(range(50))
    nudged = law.nudge(drawn[None], np.array([0.5]), rng)[0]
    for states in (drawn, nudged, law.enumerate(), law.variants(32, rng)[1]):
        np.testing.assert_array_equal(states, np.repeat(states[:, ::3], 3, axis=1))
    assert law.count == len(np.unique(law.enumerate(), axis=0)) == 8


@each("rho", [0.3, 0.6, 0.9])
def test_memory_against_the_formula_for_ar1(rng, rho):
    found = memory(centred(ar1(rng, rho, 200_000)[None], None))
    assert found == pytest.approx(2 * rho / (1 - rho**2), rel=0.2)


@each("key", ["y", "a column", "a covariate", "a column in each group"])
def test_a_sorted_table_gives_what_it_does_shuffled(rng, key):
    z = rng.normal(size=300)
    X = rng.normal(size=(300, 3)) + z[:, None]
    test, y, keys = A(n_resamples=9), X[:, 0] + rng.normal(size=300), [X[:, 1]]
    metadata = {"covariates": z} if key == "a covariate" else {}
    if key == "a column in each group":
        test, y = M(n_resamples=9), y > 0
        keys.append(y)
    order = np.lexsort({"y": [y], "a covariate": [z]}.get(key, keys))
    expected = test.fit(X, y, **metadata).statistic_
    test.fit(X[order], y[order], **{k: v[order] for k, v in metadata.items()})
    assert not test.serial_ and test.statistic_ == pytest.approx(expected)


def test_too_few_blocks_give_the_plain_pvalue_and_a_warning(rng):
    X = rng.normal(size=(400, 2)).cumsum(axis=0)
    with pytest.warns(UserWarning, match="too few independent blocks"):
        found = M(random_state=0).fit(X, HALVES)
    assert found.pvalue_ == M(serial=False, random_state=0).fit(X, HALVES).pvalue_


@pytest.mark.filterwarnings("ignore:Rows up to")
@each("kind", [A, M])
@each("name", ["iris", "wine", "breast_cancer"])
def test_bundled_tables_still_reject(kind, name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert kind(random_state=0).fit(X, y).pvalue_ < 0.001


def test_a_scan_and_a_split_search_see_the_series(rng):
    X = ar1(rng, 0.5, 400, 3) + [0, 0, 1] * HALVES[:, None]
    scan = FeatureSetScan(M(), {"all": [0, 1, 2]}, random_state=0).fit(X, HALVES)
    assert scan.results_["pvalue"][0] == M(random_state=0).fit(X, HALVES).pvalue_
    for test, y in ((M(), HALVES), (A(), 2 * X[:, 0] + ar1(rng, 0.7, 400))):
        search = KernelSearchCV(test, {}, calibration="split", random_state=0).fit(X, y)
        assert search.best_estimator_.serial_ and search.reject_


def test_a_step_that_learns_from_y_is_refitted_to_permuted_blocks(rng):
    def pvalue(effect):
        X = ar1(rng, 0.6, 200, 20) + effect * (ROWS[:200, None] >= 100)
        steps = make_pipeline(SelectKBest(k=1), M(method="permutation", n_resamples=9))
        return (
            KernelSearchCV(steps, {}, random_state=0).fit(X, ROWS[:200] >= 100).pvalue_
        )

    assert sum(pvalue(0) <= 0.1 for _ in range(15)) <= stats.binom.isf(1e-3, 15, 0.1)
    assert pvalue(2) == 0.1


@each("shape", [(100, 4), (15, 40)])
def test_every_layout_of_chains_gives_one_result(rng, shape):
    draws = ar1(rng, 0.7, *shape, 2)
    by_chain, labels = draws.swapaxes(0, 1), np.repeat(np.arange(shape[1]), shape[0])
    test = K(n_resamples=99, random_state=0)
    expected = test.fit(flat(by_chain), clusters=labels).statistic_
    for X in (draws, by_chain, list(by_chain)):
        assert test.fit(X).statistic_ == pytest.approx(expected)
        assert test.fit(X, gradients=-np.array(X)).statistic_ == pytest.approx(expected)
    assert test.n_features_in_ == 2
    assert test.score(draws, gradients=-draws) == pytest.approx(test.snr_)
    search = KernelSearchCV(test, {}).fit(draws, gradients=-draws)
    assert search.best_estimator_.statistic_ == pytest.approx(expected)
    with pytest.raises(ValueError, match="laid out as X"):
        test.fit(draws, gradients=by_chain)
    with pytest.raises(ValueError, match="leave out clusters"):
        test.fit(draws, clusters=labels)


def test_named_dimensions(rng):
    xr = pytest.importorskip("xarray")
    # Independent draws, fewer than the chains: only the names tell which is which.
    draws, test = rng.normal(size=(12, 30, 3)), K(n_resamples=9)
    expected = test.fit(
        flat(draws.swapaxes(0, 1)), clusters=np.arange(360) // 12
    ).statistic_
    array = xr.DataArray(draws, dims=["draw", "chain", "k"])
    table = xr.Dataset({"a": array[..., 0], "b": array[..., 1:]})
    for X, gradients in (
        (array.T, -array),
        (array, -draws),
        (table, -table[["b", "a"]]),
    ):
        assert test.fit(X, gradients=gradients).statistic_ == pytest.approx(expected)
    tree = xr.DataTree.from_dict({"posterior": table})
    assert test.fit(tree, gradients=-table).statistic_ == pytest.approx(expected)
    stacked = table.stack(sample=["chain", "draw"]).isel(sample=slice(0, None, 7))
    assert test.fit(stacked, gradients=-stacked).statistic_ == pytest.approx(
        test.fit(stacked).statistic_
    )
    assert test.feature_names_in_.tolist() == ["a", "b[0]", "b[1]"]
    stuck = array.where(array.chain != 1, 0.5).assign_coords(chain=np.arange(30) + 100)
    with pytest.raises(ValueError, match="Chain 101 never moved"):
        test.fit(stuck)


@each("layout", ["array", "interleaved", "clusters"])
def test_a_chain_that_never_moved_is_named(rng, layout):
    draws, names = ar1(rng, 0.7, 100, 4, 2), np.tile(list("abcd"), 100)
    draws[:, 2] = 0.3
    metadata = {"clusters": names} if layout == "clusters" else {}
    with pytest.raises(ValueError, match=r"Chain ('c'|2) never moved"):
        K().fit(draws if layout == "array" else flat(draws), **metadata)


@each("convert", [np.asarray, sparse.csr_array])
@each("kind", [A, M])
def test_copies_count_once(rng, kind, convert):
    X, y = rng.normal(size=(100, 3)), rng.normal(size=100)
    y, rows = y > 0 if kind is M else y, np.r_[:100, 3, 3, 20, 41, 77]
    search = KernelSearchCV(kind(n_resamples=99), random_state=0)
    expected = search.fit(X, y).pvalue_
    assert search.fit(convert(X[rows]), y[rows]).pvalue_ == expected


def test_rows_of_one_sample_that_leaked_into_another(rng):
    X = rng.normal(size=(100, 3))
    test = M().fit(np.r_[X, X[:10]], np.arange(110) >= 100)
    assert test.statistic_ == pytest.approx(M().fit(X, np.arange(100) < 10).statistic_)
    assert M().fit(np.r_[X, X], np.arange(200) >= 100).pvalue_ > 0.9


NO_COPIES = {
    "one rounded column": lambda r: r.normal(size=(200, 1)).round(2),
    "a finely rounded column": lambda r: r.normal(size=(200, 1)).round(3) / 7,
    "rounded columns": lambda r: r.normal(size=(300, 3)).round(1),
    "counts on a log scale": lambda r: np.log1p(r.poisson(300, (200, 1))),
    "genotypes": lambda r: r.binomial(2, 0.1, (200, 20)) * 1.0,
    "a frequent value": lambda r: r.normal(size=(200, 3)) * (r.random((200, 1)) < 0.9),
    "refused moves": lambda r: np.repeat(
        r.normal(size=(200, 3)), r.geometric(0.7, 200), 0
    ),
}


@each("name", NO_COPIES)
def test_ties_are_no_copies(rng, name):
    assert all(find_copies(NO_COPIES[name](rng), None) is None for _ in range(20))


@each(
    "rows", [np.arange(300, 320), np.arange(200, 400, 10)], ids=["a run", "scattered"]
)
def test_a_stuck_sensor_is_drift(rng, rows):
    X = rng.normal(size=(400, 4))
    X[rows] = 1.5
    search = KernelSearchCV(M(), random_state=0).fit(X, HALVES)
    assert search.pvalue_ < 0.001 and "400 rows, 4 columns\n" in search.summary()


@each("method", ["auto", "permutation"])
def test_a_cluster_of_one_row_costs_that_row_alone(rng, method):
    clusters = np.repeat(np.arange(16), [1] + [50] * 15)
    X, y = rng.normal(size=(751, 2)), clusters % 2
    test = M(method=method, random_state=0)
    expected = test.fit(X[1:], y[1:], clusters=clusters[1:]).statistic_
    with pytest.warns(UserWarning, match="750 of 751 rows"):
        assert test.fit(X, y, clusters=clusters).statistic_ == pytest.approx(expected)


def test_the_summary_names_the_groups():
    second = np.array([3, 5, 5, 3, 8, 8, 5, 3, 3, 8])
    summary = M().fit(np.arange(10.0)[:, None], second).summary()
    assert "3 (4 rows), 5 (3 rows), 8 (3 rows)" in summary


def test_among_many_copies_a_row_may_occur_four_times(rng):
    X = rng.normal(size=(200, 3))
    assert find_copies(X[np.r_[:200, 0:120:3, 0, 0]], None).max() == 199
    assert find_copies(X[np.r_[:200, 0:9:3, 0, 0]], None).max() == 202


def hidden_series(rng, how):
    slow = signal.lfilter([0.44], [1, -0.9], rng.normal(size=1000))
    X = rng.normal(size=(1000, 100 if how == "one of many columns" else 3))
    if how == "bursts of gaps":
        X[slow > 1, 2] = np.nan
    else:
        X[:, 2] = np.exp(3 * slow) if how == "heavy tails" else slow
        X[123, 2] = 999 if how == "a wild cell" else X[123, 2]
    return X


@pytest.mark.parametrize(
    "how", ["a wild cell", "heavy tails", "one of many columns", "bursts of gaps"]
)
def test_a_series_that_the_default_kernel_sees_is_found(rng, how):
    test = MMDTwoSample(n_resamples=19)
    assert test.fit(hidden_series(rng, how), np.arange(1000) >= 500).serial_


@pytest.mark.parametrize("how", ["adjacent", "20 ratings", "with their own numbers"])
def test_other_copies_count_once(rng, how):
    X = rng.integers(5, size=(100, 20)) if how[0] == "2" else rng.normal(size=(100, 5))
    rows = np.r_[:100, rng.choice(100, 15, replace=False)]
    rows = np.sort(rows) if how == "adjacent" else rows
    X = np.c_[X[rows], np.arange(115)] if "own" in how else X[rows]
    assert "100 rows tested" in MMDTwoSample(n_resamples=19).fit(X, rows % 2).summary()
