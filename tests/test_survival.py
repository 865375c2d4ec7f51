"""Censored times as the response."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    MMDTwoSample,
)
from sklearn_kertest._nulls.cox import RiskSets, fit_hazards
from sklearn_kertest.kernels import Linear, Variants


def censored(rng, log_hazard, log_censoring):
    times, ends = (rng.exponential(np.exp(-a)) for a in (log_hazard, log_censoring))
    return pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})


def association(kernel=None, **params):
    return KernelAssociationTest(kernel, random_state=0, **params)


@given(st.integers(0, 999), st.integers(1, 3))
def test_cox_against_efrons_likelihood(seed, n_strata):
    rng = np.random.default_rng(seed)
    z, strata = rng.normal(size=(2, 50)), rng.integers(n_strata, size=50)
    times, events = rng.integers(8, size=50), rng.random(50) < 0.7

    def loss(index):
        total = -index[events].sum()
        for stratum, time in set(zip(strata[events], times[events], strict=True)):
            risks = np.exp(index) * (strata == stratum)
            tied = events & (times == time) & (strata == stratum)
            gone = np.arange(tied.sum()) / tied.sum() * risks[tied].sum()
            total += np.log(risks[times >= time].sum() - gone).sum()
        return total

    expected, index = fit_hazards(RiskSets(times, events, strata), 1.0 * events, z)
    # Martingale residuals are the likelihood's gradient in each row's index.
    assert_allclose(expected - events, optimize.approx_fprime(index, loss), atol=1e-4)
    assert_allclose(z @ (events - expected), 0, atol=1e-5)


def test_against_the_log_rank_test(rng):
    group = np.arange(900) % 2
    y = censored(rng, 0.25 * group, np.zeros(900))
    samples = (
        stats.CensoredData.right_censored(own["time"], ~own["event"])
        for _, own in y.groupby(group)
    )
    expected = stats.logrank(*samples).pvalue
    for method in "auto", "skat":
        found = association(Linear(), method=method).fit(group[:, None], y).pvalue_
        assert expected / 1.6 < found < expected * 1.6


def test_forms_of_survival(rng):
    X = rng.normal(size=(80, 2))
    y = censored(rng, X[:, 0], np.zeros(80))
    expected = association().fit(X, y)
    assert f"survival, with {y['event'].sum()} events" in expected.summary()
    structured = np.array([*zip(y["event"], y["time"], strict=True)], dtype="?,f8")
    for form in (
        structured,
        y.astype(float).set_axis(["OS.time", "OS"], axis=1),
        y.set_axis(["ostime", "osevent"], axis=1),
        pl.DataFrame({"vitalStatus": [*(1 * y["event"])], "futime": [*y["time"] ** 2]}),
    ):
        assert association().fit(X, form).pvalue_ == expected.pvalue_
    with pytest.raises(ValueError, match="For survival"):
        MMDTwoSample().fit(X, structured)


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y.rename(columns={"event": "censored"}),
        lambda y: y.rename(columns={"event": "flag"}),
        lambda y: y.rename(columns={"event": "event_free"}),
        lambda y: y.set_axis(["AVAL", "CNSR"], axis=1),
        lambda y: y.set_axis(["pack_years", "case_status"], axis=1),
        lambda y: y.rename(columns={"event": "censored"}).to_records(index=False),
        lambda y: y.rename(columns={"time": "x"}),
        lambda y: y.assign(event=y["event"] + 1),
        lambda y: y.assign(event=np.where(y["event"], "dead", "alive")),
        lambda y: y.assign(age=np.arange(len(y))),
    ],
)
def test_what_may_be_survival_is_asked_about(rng, change):
    y = censored(rng, np.zeros(40), np.zeros(40))
    with pytest.raises(ValueError, match="look like survival"):
        association().fit(rng.normal(size=(40, 2)), change(y))


def test_other_frames_and_refusals(rng):
    X, y = rng.normal(size=(40, 2)), censored(rng, np.zeros(40), np.zeros(40))
    other = y.set_axis(["weight", "smokes"], axis=1)
    assert "survival" not in association().fit(X, other).summary()
    with pytest.warns(UserWarning, match="no event"):
        assert association().fit(X, y.assign(event=0)).pvalue_ == 1
    with pytest.raises(ValueError, match="not negative"):
        association().fit(X, y.assign(time=y["time"] - 0.1))
    with pytest.raises(ValueError, match="clusters"):
        association().fit(X, y, clusters=np.arange(40) // 2)
    with pytest.raises(ValueError, match="survival"):
        association(method="pearson3").fit(X, y)


@pytest.mark.parametrize(("n_rows", "n_columns"), [(200, 400), (1200, 200)])
def test_level_and_power_where_censoring_follows_x(rng, n_rows, n_columns):
    pvalues, test = [], association(Linear(), n_resamples=499)
    for _ in range(3):
        z, follows = rng.normal(size=(2, n_rows))
        strata = rng.integers(3, size=n_rows)
        X = rng.normal(size=(n_rows, n_columns)) + 0.4 * (z + follows + strata)[:, None]
        y = censored(rng, 0.7 * z + 0.5 * strata, follows).round(1)
        scan = FeatureSetScan(test).fit(X, y, covariates=z, strata=strata)
        pvalues += scan.results_["pvalue"].tolist()
    assert 0.01 < np.mean(np.array(pvalues) <= 0.05) < 0.09
    y = censored(rng, 0.7 * z - 0.6 * X[:, 0], follows)
    assert association().fit(X[:, :3], y, covariates=z).pvalue_ < 1e-3
    scan = FeatureSetScan(sets={"a": [0, 1]}).fit(X, y, covariates=z)
    assert scan.results_["leading"][0][0] == "lower"


@pytest.mark.parametrize("n_rows", [900, 1800])
@pytest.mark.parametrize("is_search", [False, True])
@pytest.mark.parametrize("events", ["few", "many"])
def test_level_and_power_for_single_carriers(rng, n_rows, is_search, events):
    test = association(Variants(), n_resamples=511)
    estimator = KernelSearchCV(test) if is_search else test
    X, carries = np.eye(n_rows, 600), np.arange(n_rows) < 600
    sets, pvalues = dict(enumerate(np.arange(600).reshape(-1, 4))), []
    for _ in range(3):
        y = censored(rng, np.zeros(n_rows), 1.0 - 4 * carries)
        if events == "few":
            times = rng.exponential(size=n_rows)
            y = pd.DataFrame({"time": times.clip(max=0.05), "event": times < 0.05})
        pvalues += FeatureSetScan(estimator, sets).fit(X, y).results_["pvalue"].tolist()
    assert np.mean(np.array(pvalues) <= 0.05) < 0.07
    y = censored(rng, 3.0 * (np.arange(n_rows) < 30), np.full(n_rows, 2.5))
    assert estimator.fit(X[:, :30], y).pvalue_ < 1e-3
