"""The default kernel on raw tables: categories, times, gaps and wild cells."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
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
from sklearn_kertest._engine.lines import median_gap
from sklearn_kertest.kernels import Gaussian

each = pytest.mark.parametrize
N = 80
GROUPS = np.arange(N) % 2
TEST = MMDTwoSample(random_state=0)


def cells(rng, n=N):
    """Columns as plain Python lists, with None for a missing cell."""
    start = dt.datetime(2020, 1, 1)
    table = {
        "size": rng.normal(size=n).tolist(),
        "count": rng.poisson(3, n).tolist(),
        "flag": (rng.random(n) < 0.4).tolist(),
        "colour": rng.choice(["red", "green", "blue"], n).tolist(),
        "when": [
            start + dt.timedelta(hours=int(h)) for h in rng.integers(9000, size=n)
        ],
        "day": [start.date() + dt.timedelta(int(d)) for d in rng.integers(900, size=n)],
        "wait": [dt.timedelta(seconds=int(s)) for s in rng.integers(900, size=n)],
    }
    for gap, column in enumerate(table.values()):
        column[gap] = column[gap + 9] = None
    return table


def by_hand(table):
    """Scaled numbers with an indicator of gaps; indicators of variance 1 in all."""
    parts = []
    for name, column in table.items():
        if name == "colour":
            members = pd.get_dummies(pd.Series(column), dummy_na=True).to_numpy(float)
            parts.append(members / np.sqrt(members.var(axis=0).sum()))
            continue
        first = next(cell for cell in column if cell is not None)
        unit = dt.timedelta(1) if name in ("when", "day", "wait") else 1
        x = np.array([np.nan if c is None else (c - first) / unit for c in column])
        parts.append(
            np.c_[np.nan_to_num((x - np.nanmean(x)) / np.nanstd(x)), 2 * (x != x)]
        )
    return np.hstack(parts)


def statistic(X, y=GROUPS, test=TEST):
    return clone(test).fit(X, y).statistic_


CONTAINERS = {
    "pandas": pd.DataFrame,
    "nullable": lambda table: pd.DataFrame(table).convert_dtypes(),
    "objects": lambda table: pd.DataFrame(table, dtype=object),
    "categorical": lambda table: pd.DataFrame(table).astype({"colour": "category"}),
    "time zone": lambda table: pd.DataFrame(table).assign(
        when=lambda t: t["when"].dt.tz_localize("Asia/Tokyo")
    ),
    "polars": pl.DataFrame,
    "enum": lambda table: pl.DataFrame(table).cast(
        {"colour": pl.Enum(["blue", "unused", "red", "green"])}
    ),
    "rows": lambda table: list(zip(*table.values(), strict=True)),
}


@each("container", CONTAINERS)
def test_against_an_encoding_by_hand(container, rng):
    table = cells(rng)
    expected = statistic(by_hand(table), test=MMDTwoSample(Gaussian()))
    assert statistic(CONTAINERS[container](table)) == pytest.approx(expected)


@each("gap", ["", "?", "n/a"])
def test_numbers_and_dates_as_text_are_numbers(gap, rng):
    table = {name: cells(rng)[name] for name in ("size", "when", "day")}
    text = {k: [gap if c is None else str(c) for c in v] for k, v in table.items()}
    assert statistic(pd.DataFrame(text)) == pytest.approx(
        statistic(pd.DataFrame(table))
    )


def test_a_few_numbers_among_words_are_categories(rng):
    codes = rng.integers(3, size=N)
    found = statistic(np.array(["1", "2", "3+"])[codes, None])
    assert found == pytest.approx(statistic(np.array(["a", "b", "c"])[codes, None]))


def test_clean_numbers_are_only_scaled(rng):
    X, scaled = rng.normal(size=(N, 5)), Gaussian(transform=StandardScaler())
    assert statistic(X) == pytest.approx(statistic(X, test=MMDTwoSample(scaled)))


@each("law", ["normal", "counts", "flag", "rare flag"])
@each("code, share", [(999, 0), (-1e300, 0), (999, 0.04), (-999, 0.1)])
def test_wild_cells_do_not_hide_an_effect(law, code, share, rng):
    y, X = np.arange(1000) % 2, rng.normal(size=(1000, 3))
    X[:, 0] = {
        "normal": X[:, 0] + y,
        "counts": rng.poisson(3 + 2 * y),
        "flag": rng.random(1000) < 0.1 + 0.4 * y,
        "rare flag": rng.random(1000) < 0.09 * y,
    }[law]
    is_discrete = "flag" in law
    X[: 1 if is_discrete and share > 0.02 else max(1, int(1000 * share)), 0] = code
    assert clone(TEST).set_params(method="pearson3").fit(X, y).pvalue_ < 1e-3


@given(st.integers(0, 10**6), st.sampled_from([0.02, 0.06, 0.2]))
def test_sparse_is_the_same_as_dense(seed, density):
    rng = np.random.default_rng(seed)
    X = rng.standard_cauchy((200, 400)) * (rng.random((200, 400)) < density)
    X[rng.integers(200, size=5), rng.integers(400, size=5)] = np.nan
    y, test = np.arange(200) % 2, MMDTwoSample(method="pearson3")
    assert statistic(sparse.csr_array(X), y, test) == pytest.approx(
        statistic(X, y, test)
    )


def test_very_many_categories_are_told_apart(rng):
    """Each group has 150 shops of its own, with 4 rows each."""
    shops = np.repeat(rng.permutation(300), 4)
    X = pd.DataFrame({"shop": [f"s{shop}" for shop in shops]})
    order = rng.permutation(1200)
    assert clone(TEST).fit(X.iloc[order], order < 600).pvalue_ < 1e-3


def test_the_fitted_kernel_takes_new_rows(rng):
    X = pd.DataFrame(cells(rng))
    test = pickle.loads(pickle.dumps(clone(TEST).fit(X, GROUPS)))
    new = pd.DataFrame(cells(rng, 20)).assign(colour=["mauve", "red"] * 10, size=None)
    kernel = test.kernel_(new, X)
    expected = kernel[:, GROUPS == 0].mean(axis=1) - kernel[:, GROUPS == 1].mean(axis=1)
    assert_allclose(test.witness(new), expected, atol=1e-12)
    assert_allclose(test.witness(new[:1]), expected[:1], atol=1e-12)
    assert test.score(X, GROUPS) == pytest.approx(test.snr_)
    again = MMDTwoSample(test.kernel_).fit(X, GROUPS)
    assert again.statistic_ == pytest.approx(test.statistic_)


def test_a_kept_kernel_sees_unseen_categories_and_new_gaps(rng):
    old = pd.DataFrame({"x": rng.normal(size=N), "c": rng.choice(["a", "b"], N)})
    test = MMDTwoSample(clone(TEST).fit(old, GROUPS).kernel_, random_state=0)
    for new in old.assign(c="z"), old.assign(x=np.nan):
        assert test.fit(*stack_samples(old, new)).reject_


def test_depth_finds_a_wild_cell_and_an_unseen_category(rng):
    X = pd.DataFrame({"x": rng.normal(size=N), "c": rng.choice(["a", "b"], N)})
    new = pd.DataFrame({"x": [0, 30, 0], "c": ["a", "a", "z"]})
    usual, wild, unseen = KernelDepth().fit(X).score_samples(new)
    assert wild < unseen < usual


@each("estimator", [TEST, KernelSearchCV(TEST)], ids=["test", "search"])
def test_a_scan_of_a_raw_table_is_its_single_tests(estimator, rng):
    X = pd.DataFrame(cells(rng, 300))
    y = X["colour"].eq("red") ^ (rng.random(300) < 0.4)
    sets = {"c": ["colour"], "s": ["size"], "two": ["when", "colour"], "all": list(X)}
    results = FeatureSetScan(estimator, sets).fit(X, y).results_
    singles = [clone(estimator).fit(X[columns], y) for columns in sets.values()]
    assert_allclose(results["pvalue"], [single.pvalue_ for single in singles])
    tests = [getattr(single, "best_estimator_", single) for single in singles]
    assert_allclose(results["statistic"], [t.statistic_ for t in tests], rtol=1e-6)


def test_summary_says_when_gaps_drive_a_rejection(rng):
    y, X = np.arange(400) % 2, pd.DataFrame(rng.normal(size=(400, 3)), columns=[*"abc"])
    X.loc[rng.random(400) < 0.05 + 0.4 * y, "b"] = np.nan
    assert "'b' is more missing in group 1" in clone(TEST).fit(X, y).summary()
    X["b"] = np.where(rng.random(400) < 0.2, np.nan, X["a"] + 2 * y)
    test = clone(TEST).fit(X, y)
    assert test.reject_ and "issing" not in test.summary()


NAMES = {
    "counter": np.arange(N),
    "IDs of each batch": np.r_[np.arange(40) + 1000, np.arange(40) + 5000],
    "time stamp": pd.date_range("2024-01-01", periods=N, freq="7min"),
    "day": pd.to_datetime(["2024-01-01", "2024-02-01"]).repeat(40),
    "epoch": 1.7e9 + np.arange(N) * 60.5,
    "epoch with ties": 1.7e12 + np.arange(N) // 2 * 1000,
    "clock": np.arange(N) * 0.1,
    "unsorted IDs": np.arange(N) // 40 * 5000 + np.arange(N) * 37 % 1009,
    "days as any text": [f"01/{1 + row // 4}/2024" for row in range(N)],
    "text": pd.date_range("2024-01-01", periods=N, freq="h").astype(str),
}


@each("name", NAMES)
def test_a_name_of_the_row_that_separates_the_groups_is_pointed_out(name, rng):
    X = pd.DataFrame({"x": rng.normal(size=N), "key": NAMES[name]})
    with pytest.warns(UserWarning, match="'key' looks like an ID or a time stamp"):
        test = clone(TEST).fit(X, np.arange(N) >= 40)
    assert "'key'" in test.summary()


@pytest.mark.filterwarnings("error")
def test_a_marker_gene_among_read_counts_is_not_taken_for_an_id(rng):
    X, y = rng.negative_binomial(10, 0.005, (N, 100)), np.arange(N) >= 40
    X[y, 0] *= 20
    assert "ID" not in clone(TEST).fit(X, y).summary()
    with pytest.warns(UserWarning, match="like an ID"):
        clone(TEST).fit(np.c_[X, np.arange(N)], y)


@pytest.mark.filterwarnings("error")
def test_an_id_as_text_changes_nothing(rng):
    X, y = pd.DataFrame({"x": rng.normal(size=N)}), np.arange(N) >= 40
    test = clone(TEST).fit(X.assign(user=[f"u{row}" for row in range(N)]), y)
    assert test.pvalue_ == clone(TEST).fit(X, y).pvalue_
    assert "'user' looks like an ID" in test.summary()
    assert "ID" not in clone(TEST).fit(X + 100 * y[:, None], y).summary()


@each("names", [list(map(str, range(6))), [12, 348, 351, 4609, 7157, 90210]], ids=str)
def test_numbered_columns_of_a_table_may_have_gaps(names, rng):
    X = rng.normal(size=(N, 6))
    X[3, 2] = np.nan
    assert statistic(pd.DataFrame(X, columns=names)) == pytest.approx(statistic(X))


def test_what_is_still_refused(rng):
    curves = pd.DataFrame(rng.normal(size=(N, 5)), columns=np.linspace(0, 1, 5))
    curves.iloc[3, 2] = np.nan
    with pytest.raises(ValueError, match="GPReconstruction"):
        clone(TEST).fit(curves, GROUPS)
    with pytest.raises(ValueError, match="infinity at row 3, column 'x'"):
        clone(TEST).fit(
            pd.DataFrame({"x": curves[0.5].fillna(np.inf), "c": "a"}), GROUPS
        )
    with pytest.raises(TypeError, match="collections"):
        clone(TEST).fit(pd.DataFrame({"x": [[1, 2]] * N}), GROUPS)


@each("wrap", [lambda test: test, KernelSearchCV, FeatureSetScan])
def test_tags_follow_the_kernel(wrap):
    for kernel in (None, Gaussian()):
        tags = get_tags(wrap(KernelAssociationTest(kernel))).input_tags
        assert tags.allow_nan == tags.string == (kernel is None)
    assert not get_tags(KSDGoodnessOfFit()).input_tags.allow_nan


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 9]), st.integers(257, 400))
def test_median_of_one_column_against_all_pairs(seed, decimals, n):
    x = np.random.default_rng(seed).lognormal(size=n).round(decimals)
    gaps = pdist(x[:, None])
    assert median_gap(x, 1e-12) in (None, pytest.approx(np.median(gaps[gaps > 0])))


@each("n", [300, 1500])
@each("law", ["normal", "standard_cauchy"])
def test_one_column_against_its_whole_matrix(n, law, rng):
    x, y = getattr(rng, law)(size=(n, 1)), np.arange(n) % 2
    test = MMDTwoSample(Gaussian(), method="pearson3").fit(x, y)
    whole = MMDTwoSample("precomputed", method="pearson3").fit(test.kernel_(x), y)
    assert_allclose([test.statistic_, test.snr_], [whole.statistic_, whole.snr_], 1e-6)


@each("form", ["${:,.2f}", "{:,.2f}", "{:.2f} %", "{:_.2f} €", "{:_.0f} €"])
def test_amounts_as_text_are_numbers(rng, form):
    amounts = (rng.lognormal(7, size=N) * rng.choice([-1, 1], N)).round(2)
    amounts = amounts.round() if ".0f" in form else amounts
    texts = list(map(form.format, amounts))
    if "€" in form:
        texts = [text.replace(".", ",").replace("_", ".") for text in texts]
    fits = (clone(TEST).fit(pd.DataFrame({"a": a}), GROUPS) for a in (texts, amounts))
    assert_allclose(*(test.statistic_ for test in fits))


def test_lists_of_codes_stay_categories(rng):
    codes = rng.choice(["1,2", "2,3", "1,30"], N)
    fits = (
        clone(TEST).fit(pd.DataFrame({"a": a}), GROUPS)
        for a in (codes, np.char.add("code ", codes))
    )
    assert_allclose(*(test.statistic_ for test in fits))


def test_gaps_do_not_shrink_an_effect(rng):
    groups = np.arange(2000) % 2
    X = (rng.normal(size=2000) + groups)[:, None].repeat(2, axis=1)
    X[rng.random(2000) < 0.5, 1] = np.nan
    effects = KernelSearchCV(TEST).fit(X, groups).feature_results_["effect"]
    assert_allclose(effects, 1, atol=0.15)
