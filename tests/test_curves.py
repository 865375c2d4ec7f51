"""The tests on curves, end to end: short versions of the scripts in benchmarks."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Matern
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from sklearn_kertest import (
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)
from sklearn_kertest.datasets import (
    make_brownian,
    make_he_regression,
    make_higher_order,
    make_mean_shift,
    make_ornstein_uhlenbeck,
    make_variance_shift,
)
from sklearn_kertest.distributions import (
    BrownianBridge,
    BrownianMotion,
    ConditionedDiffusion,
    GaussianMeasure,
    GibbsMeasure,
)
from sklearn_kertest.functional import (
    FPCA,
    L2,
    CosineExponential,
    Derivative,
    GPReconstruction,
    InverseCovariance,
    Square,
    curve_kernels,
)
from sklearn_kertest.kernels import IMQ, Gaussian, HeExponential

UNEVEN = np.linspace(0, 1, 12) ** 1.5
MAPS = [L2(), CosineExponential(), Square(), FPCA(), Derivative()]


def mmd(kernel=None, seed=0):
    return MMDTwoSample(
        kernel, method="permutation", n_resamples=199, random_state=seed
    )


def ksd(measure, kernel=None, seed=0):
    return KSDGoodnessOfFit(
        measure, kernel, method="wild", n_resamples=199, serial=False, random_state=seed
    )


def reconstructing_search(test):
    pipeline = make_pipeline(GPReconstruction(), test)
    return KernelSearchCV(pipeline, {"mmdtwosample__kernel": curve_kernels()})


def assert_level(rejected):
    """Fail a test of level 0.05 once in a thousand times."""
    assert sum(rejected) <= stats.binom.ppf(0.999, len(rejected), 0.05)


def assert_rate(rejected, expected):
    low, high = stats.binom.interval(0.999, len(rejected), expected)
    assert low <= sum(rejected) <= high


@pytest.mark.parametrize("kind", [Gaussian, IMQ])
@pytest.mark.parametrize("name", ["T1", "T2", "derivative", "sobolev"])
def test_stein_statistic_against_a_double_loop(kind, name, rng):
    t = UNEVEN
    weights = np.trapezoid(np.eye(t.size), t)
    covariance = np.minimum.outer(t, t) * weights
    roots = np.sqrt(weights)
    values, vectors = np.linalg.eigh(roots[:, None] * covariance / roots)
    values, functions = values[::-1], vectors.T[::-1] / roots

    def inner(x, y):
        return np.trapezoid(x * y, t).sum()

    def magnify(x):
        leading = zip(values[:4], functions[:4], strict=True)
        return x + sum((1 / value - 1) * inner(x, e) * e for value, e in leading)

    def slope(x):
        return np.gradient(x, t, edge_order=2)

    measure = GibbsMeasure(GaussianMeasure(np.minimum, t, np.cos), lambda X: X**3)
    transform, T = {
        "T1": (None, lambda x: x),
        "T2": (InverseCovariance(measure, n_components=4), magnify),
        "derivative": (Derivative(), slope),
        "sobolev": (make_union(L2(), Derivative()), lambda x: np.array([x, slope(x)])),
    }[name]
    X = rng.normal(size=(5, t.size))
    pairs = list(combinations(X, 2))
    scale = np.median([np.sqrt(inner(T(x - y), T(x - y))) for x, y in pairs])

    def k(x, y):
        rho = inner(T(x - y), T(x - y)) / scale**2
        return np.exp(-rho / 2) if kind is Gaussian else (1 + rho) ** -0.5

    def along(f, x, direction):
        return (f(x + 1e-3 * direction) - f(x - 1e-3 * direction)) / 2e-3

    def mixed(x, y, e):
        return along(lambda u: along(partial(k, u), y, e), x, e)

    def h(x, y):
        s_x, s_y = (u - np.cos(t) + covariance @ u**3 for u in (x, y))
        return (
            k(x, y) * inner(s_x, s_y)
            - along(partial(k, y=y), x, covariance @ s_y)
            - along(partial(k, x), y, covariance @ s_x)
            + sum(mixed(x, y, e) for e in values[:, None] * functions)
        )

    test = KSDGoodnessOfFit(measure, kind(transform=transform), serial=False).fit(X)
    assert_allclose(test.statistic_, np.mean([h(*pair) for pair in pairs]), rtol=1e-5)


@pytest.mark.parametrize(
    "transform", [Square(), FunctionTransformer(np.tanh)], ids=repr
)
def test_stein_test_refuses_a_nonlinear_map(transform):
    measure = BrownianMotion(UNEVEN)
    with pytest.raises(ValueError, match="needs a linear transform"):
        ksd(measure, IMQ(transform=transform)).fit(measure.sample(20, 0))


@pytest.mark.parametrize("kernel", [Gaussian(), IMQ()], ids=repr)
@pytest.mark.parametrize("variance", [1, 3])
def test_gibbs_measure_agrees_with_a_gradient_function(kernel, variance, rng):
    # With C = cI in orthonormal coordinates, the Stein operator is c times Langevin's.
    roots = BrownianMotion(UNEVEN).root_weights
    measure = GibbsMeasure(
        GaussianMeasure(np.diag(variance / roots**2), UNEVEN),
        lambda X: np.tanh(X * roots / 2) / roots - X / variance,
    )
    Z = rng.logistic(0.2, size=(40, UNEVEN.size))
    plain = ksd(lambda Z: -np.tanh(Z / 2), kernel).fit(Z)
    gibbs = ksd(measure, kernel).fit(Z / roots)
    assert_allclose(gibbs.statistic_, variance**2 * plain.statistic_)
    assert gibbs.pvalue_ == plain.pvalue_


@pytest.mark.parametrize("magnified", [False, True], ids=["T1", "T2"])
@pytest.mark.parametrize(
    "grid",
    [np.linspace(0, 1, 50), np.linspace(0.1, 1, 70) ** 2],
    ids=["even from 0", "uneven without 0"],
)
@pytest.mark.parametrize("kind", [BrownianMotion, BrownianBridge, ConditionedDiffusion])
def test_level_of_goodness_of_fit(kind, grid, magnified):
    measure = kind(30 * grid if kind is ConditionedDiffusion else grid)
    kernel = IMQ(transform=InverseCovariance(measure) if magnified else None)
    pool, rng = measure.sample(400, random_state=0), np.random.default_rng(1)
    samples = (rng.choice(pool, 15, replace=False) for _ in range(100))
    assert_level([ksd(measure, kernel, rng).fit(X).reject_ for X in samples])


@pytest.mark.parametrize(
    ("make", "magnified", "expected"),
    [
        (partial(make_brownian, n_terms=5), False, 0.07),
        (partial(make_brownian, n_terms=5), True, 1),
        (make_ornstein_uhlenbeck, False, 1),
        (partial(make_brownian, 25, scale=2), False, 0.78),
        (partial(make_brownian, 25, shift=1.5), True, 0.58),
    ],
)
def test_power_against_brownian_motion(make, magnified, expected, rng):
    # The expected rates are those of a separate implementation.
    measure = BrownianMotion(np.linspace(0, 1, 100))
    kernel = Gaussian(transform=InverseCovariance(measure) if magnified else None)
    test = ksd(measure, kernel, rng)
    assert_rate([test.fit(make(random_state=rng)).reject_ for _ in range(50)], expected)


def test_a_path_that_is_not_pinned_is_rejected():
    measure = ConditionedDiffusion()
    X = measure.sample(50, random_state=0) + 0.5 * measure.grid / 30
    assert ksd(measure, IMQ(transform=InverseCovariance(measure))).fit(X).reject_


@pytest.mark.parametrize("exponent", [1, 1.5], ids=["even", "uneven"])
def test_statistics_converge_at_the_rate_of_the_trapezoid_rule(exponent, rng):
    y = np.repeat([0, 1], 15)
    scores = rng.normal(size=(30, 4)) * (1 + y[:, None]) + y[:, None]

    def statistics(size):
        t = np.linspace(0, 1, size) ** exponent
        frequencies = (np.arange(4)[:, None] + 0.5) * np.pi
        X, measure = scores @ (np.sin(frequencies * t) / frequencies), BrownianMotion(t)
        tests = [mmd(kernel) for kernel in curve_kernels(t)]
        tests += [
            ksd(measure, IMQ(transform=T)) for T in (None, InverseCovariance(measure))
        ]
        found = np.array([test.fit(X, y).statistic_ for test in tests])
        # COV, being a Polynomial, divides its inner product by the number of columns.
        found[4] *= size**2
        return found

    limit = statistics(601)
    for size in 76, 151:
        # The rule's relative error on a wave of frequency ω is (ωh)² / 12.
        bound = (7 * np.pi * exponent / (size - 1)) ** 2 / 12
        assert_allclose(statistics(size), limit, rtol=bound)


@pytest.mark.parametrize("transform", MAPS, ids=repr)
@pytest.mark.parametrize("kind", [MMDTwoSample, KernelAssociationTest])
@pytest.mark.parametrize("label", [float, str])
def test_maps_take_the_grid_from_column_names(transform, kind, label):
    X, y = make_mean_shift(15, grid=UNEVEN, delta=8, random_state=0)
    y = y if kind is MMDTwoSample else X[:, -1]
    frame = pd.DataFrame(X, columns=[label(t) for t in UNEVEN])
    plain = kind(Gaussian(), method="pearson3")
    mapped = clone(transform).set_params(grid=UNEVEN).fit_transform(X)
    expected = plain.fit(mapped, y).pvalue_

    inside = kind(Gaussian(transform=transform), method="pearson3")
    assert_allclose(inside.fit(frame, y).pvalue_, expected)
    pipeline = clone(make_pipeline(transform, plain))
    assert_allclose(pipeline.fit(frame, y)[-1].pvalue_, expected)
    assert not np.isclose(inside.fit(X, y).pvalue_, expected, atol=0)


def make_reconstructed(**params):
    X, y = make_higher_order(**params)
    prior = GPReconstruction(kernel=Matern(1.0, nu=1.5), noise=1e-3, center=False)
    return prior.fit_transform(X), y


@pytest.mark.parametrize(
    ("make", "delta"),
    [(make_mean_shift, 2), (make_variance_shift, 2.5), (make_reconstructed, 2)],
)
def test_search_keeps_most_of_the_best_map_s_power(make, delta, rng):
    tests = [mmd(kernel, rng) for kernel in curve_kernels()]
    tests.append(KernelSearchCV(mmd(seed=rng), {"kernel": curve_kernels()}))
    samples = (make(delta=delta, random_state=rng) for _ in range(25))
    power = np.mean([[test.fit(*s).reject_ for test in tests] for s in samples], axis=0)
    assert power[-1] >= 0.8 * power[:-1].max() > 0.5


@pytest.mark.parametrize("searches", [False, True], ids=["single", "search"])
def test_level_when_groups_are_observed_at_different_densities(searches, rng):
    prior = GPReconstruction(kernel=Matern(0.1, nu=1.5), noise=0.01)
    test = mmd(Gaussian(transform=make_pipeline(prior, Square())), rng)
    if searches:
        test = reconstructing_search(mmd(seed=rng))
        test.set_params(estimator__gpreconstruction=prior)
    make = partial(make_higher_order, 30, delta=0, n_observed=(4, 30), noise=0.1)
    samples = [make(random_state=rng) for _ in range(40)]
    assert_level([test.fit(X, y).reject_ for X, y in samples])
    # Curves rebuilt out of the test's sight differ in how far they shrink to the mean.
    naive = mmd(Gaussian(transform=Square()), rng)
    assert sum(naive.fit(prior.fit_transform(X), y).reject_ for X, y in samples) > 8


@pytest.mark.parametrize(("alternating", "expected"), [(True, 0.08), (False, 0.64)])
def test_power_in_he_s_linear_scenario(alternating, expected, rng):
    # The expected rates are those of a separate implementation.
    test = KernelAssociationTest(HeExponential(), method="satterthwaite")
    make = partial(make_he_regression, 40, alternating=alternating, random_state=rng)
    assert_rate([test.fit(*make()).reject_ for _ in range(50)], expected)


@pytest.fixture
def read(shared):
    def read(name):
        frame = pd.read_csv(shared / "data" / "curves" / f"{name}.csv")
        is_point = pd.to_numeric(frame.columns, errors="coerce").notna()
        return frame.loc[:, ~is_point], frame.loc[:, is_point]

    return read


def test_growth_of_boys_and_girls(read, rng):
    info, X = read("berkeley_growth")
    test = MMDTwoSample(Gaussian(transform=L2()), random_state=rng).fit(X, info["sex"])
    assert test.reject_
    assert_allclose(test.kernel_.transform.grid_[[0, 1, -1]], [1, 1.25, 18])
    # The published power is reached when all ages weigh the same.
    test.set_params(kernel=Gaussian())
    subsets = (info.groupby("sex").sample(5, random_state=rng) for _ in range(100))
    assert_rate([test.fit(X.loc[s.index], s["sex"]).reject_ for s in subsets], 0.54)


def test_fat_shows_in_the_curvature_of_tecator_spectra(read):
    info, X = read("tecator")
    once = ~X.duplicated()
    level, curvature = (
        KernelAssociationTest(Gaussian(transform=T), random_state=0).fit(
            X[once], info["fat"][once]
        )
        for T in (L2(), Derivative(order=2))
    )
    assert level.reject_ and curvature.snr_ > level.snr_


@pytest.mark.parametrize("clustered", [False, True], ids=["first visits", "all visits"])
def test_dti_cases_against_controls(read, clustered):
    # The MRI/DTI data were collected at Johns Hopkins University and the
    # Kennedy-Krieger Institute.
    info, X = read("dti_cca")
    rows = (info["visit"] == 1) | clustered
    metadata = {"clusters": info["subject"]} if clustered else {}
    X, y = X[rows], info["case"][rows]
    with pytest.raises(ValueError, match="GPReconstruction"):
        mmd(Gaussian(transform=L2())).fit(X, y, **metadata)
    search = reconstructing_search(MMDTwoSample(random_state=0))
    assert search.fit(X, y, **metadata).pvalue_ <= 1e-3


def test_reconstructed_cd4_counts_predict_a_hidden_visit(read):
    _, X = read("cd4")
    counts = X[X.count(axis=1) > 1].to_numpy(copy=True)
    last = np.arange(len(counts)), -1 - np.isnan(counts[:, ::-1]).argmin(axis=1)
    truth, counts[last] = counts[last], np.nan
    curves = GPReconstruction(X.columns.astype(float)).fit_transform(counts)
    assert np.isfinite(curves).all()
    carried = pd.DataFrame(counts).ffill(axis=1).to_numpy()[last]
    assert np.mean((curves[last] - truth) ** 2) < np.mean((carried - truth) ** 2)
