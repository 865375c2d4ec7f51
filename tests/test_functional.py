import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from sklearn_kertest.distributions import BrownianMotion, GaussianMeasure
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

MAPS = [L2(), CosineExponential(), Square(), FPCA(), Derivative()]
ALL = [*MAPS, GPReconstruction()]
GRID = 2 + 5 * np.linspace(0, 1, 120) ** 1.5


@pytest.fixture
def curves(rng):
    return rng.normal(size=(8, GRID.size)).cumsum(axis=1)


def l2_distances(X, grid):
    return pdist(X, lambda a, b: np.sqrt(np.trapezoid((a - b) ** 2, grid)))


def hide(X, share, rng):
    return np.where(rng.random(X.shape) < share, np.nan, X)


@estimator_checks.parametrize_with_checks(ALL)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("transformer", ALL, ids=repr)
def test_feature_names(transformer):
    name = type(transformer).__name__
    estimator_checks.check_transformer_get_feature_names_out(name, transformer)
    estimator_checks.check_transformer_get_feature_names_out_pandas(name, transformer)
    estimator_checks.check_dataframe_column_names_consistency(name, transformer)


def test_l2_against_trapezoid(curves):
    assert_allclose(pdist(L2(GRID).fit_transform(curves)), l2_distances(curves, GRID))


@pytest.mark.parametrize("step", [1, 13])
def test_cosine_exponential_against_its_integral(curves, step):
    X, grid = curves[:, ::step], GRID[::step]
    t = (grid - grid[0]) / np.ptp(grid)
    d = t[:, None] - t
    k = np.exp(-(d**2) / 20) * sum(np.cos(2 * np.pi * j * d) for j in range(20))
    mapped = np.trapezoid(X[:, None, :] * k, t)
    output = CosineExponential(grid).fit_transform(X)
    assert_allclose(pdist(output), l2_distances(mapped, t), rtol=1e-9)


def test_square_against_its_definition(curves):
    # Most pairs are equal, so the plain median distance is zero.
    X = np.vstack([curves[:3], np.zeros((20, GRID.size))])
    parts = [l2_distances(X, GRID), l2_distances(X**2, GRID)]
    expected = np.hypot(*[d / np.median(d[d > 0]) for d in parts])
    assert_allclose(pdist(Square(GRID).fit_transform(X)), expected)


def test_square_subsample_estimates_the_median(rng):
    X = rng.normal(size=(1500, 10))
    median = np.median(pdist(L2().fit_transform(X)))
    assert_allclose(Square().fit(X).scales_[0], median, rtol=0.05)


@pytest.mark.parametrize("shape", [(300, 200), (150, 400), (20, 30)])
@pytest.mark.parametrize("n_components", [0.8, 0.95, 0.999, 3])
def test_fpca_against_pca(rng, shape, n_components):
    X = rng.normal(size=shape).cumsum(axis=1)
    pca = PCA(n_components, svd_solver="full")
    expected = pca.fit_transform(L2().fit_transform(X))
    expected *= np.sqrt(pca.explained_variance_)
    output = FPCA(n_components=n_components).fit_transform(X)
    assert_allclose(output, expected, atol=1e-8 * np.abs(expected).max())


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_fpca_of_low_rank_curves(rng, rank):
    X = 3 + rng.normal(size=(300, rank)) @ rng.normal(size=(rank, 200))
    output = FPCA().fit_transform(X)
    assert output.shape[1] == max(rank, 1)
    assert_allclose(FPCA().fit_transform(X), output, atol=1e-12)


def test_derivative_is_exact_for_parabolas(rng):
    a, b = rng.normal(size=(2, 5, 1))
    X = a * GRID**2 + b * GRID + 1
    for order, slopes in [(1, 2 * a * GRID + b), (2, 2 * a + 0 * GRID)]:
        output = Derivative(GRID, order=order).fit_transform(X)
        assert_allclose(output, L2(GRID).fit_transform(slopes), atol=1e-7)


def test_inverse_covariance_against_brownian_eigenfunctions():
    t = np.linspace(0, 1, 400)
    frequencies = (np.arange(1, 8) - 0.5) * np.pi
    X = np.sqrt(2) * np.sin(np.outer(frequencies, t))
    output = InverseCovariance(BrownianMotion(t), 5).fit_transform(X)
    factors = np.r_[frequencies[:5] ** 2, 1, 1]
    assert_allclose(np.linalg.norm(output, axis=1), factors, rtol=1e-3)


def test_inverse_covariance_leaves_null_directions():
    transformer = InverseCovariance(BrownianMotion([0, 2, 3]))
    assert_allclose(transformer.fit_transform([[5, 0, 0]]), [[5, 0, 0]], atol=1e-12)
    assert transformer.eigenvalues_.size == 2


@pytest.mark.parametrize("transformer", ALL, ids=repr)
def test_row_order_does_not_matter(transformer, rng):
    X = rng.normal(size=(450, 130)).cumsum(axis=1) + rng.normal(size=(450, 130))
    X.flags.writeable = False
    first = clone(transformer).fit(X).transform(X[:5])
    second = clone(transformer).fit(rng.permutation(X)).transform(X[:5])
    assert_allclose(first, second, atol=1e-7 * np.abs(first).max())


@pytest.mark.parametrize("transformer", MAPS, ids=repr)
@given(order=st.permutations(range(7)))
def test_column_order_does_not_matter(transformer, order):
    X, grid = np.random.default_rng(0).normal(size=(5, 7)), GRID[:7]
    expected = clone(transformer).set_params(grid=grid).fit_transform(X)
    output = clone(transformer).fit_transform(
        pd.DataFrame(X, columns=grid).iloc[:, order]
    )
    assert_allclose(pdist(output), pdist(expected))


@pytest.mark.parametrize("kind", [L2, CosineExponential, Derivative, GPReconstruction])
@pytest.mark.parametrize("label", [float, str])
def test_channels_lie_side_by_side(kind, label, curves):
    parts = [curves[:4], 100 * curves[4:]]
    expected = np.hstack([kind(GRID).fit_transform(part) for part in parts])
    frame = pd.DataFrame(np.hstack(parts), columns=2 * [label(t) for t in GRID])
    assert_allclose(kind(GRID).fit_transform(np.hstack(parts)), expected, atol=1e-6)
    assert_allclose(kind().fit_transform(frame), expected, atol=1e-6)


@pytest.mark.parametrize(
    "transformer", [*MAPS, InverseCovariance(BrownianMotion(GRID))], ids=repr
)
def test_nan_points_to_reconstruction(transformer, curves):
    transformer = clone(transformer).fit(curves)
    curves[2, 5] = np.nan
    for method in (transformer.transform, transformer.fit):
        with pytest.raises(ValueError, match=r"NaN in row 2, column 5.*GPReconstr"):
            method(curves)
    with pytest.raises(NotFittedError):
        transformer.transform(curves[:1])


@pytest.mark.parametrize(
    ("transformer", "message"),
    [
        (L2([0, 1, 2]), "3 points, but X has 4 columns"),
        (FPCA(n_components=1.5), "n_components must"),
        (FPCA(n_components=5), "n_components must"),
        (Derivative(order=4), "at least 5 grid points"),
        (GPReconstruction(noise=0), "noise must"),
        (InverseCovariance(BrownianMotion([1, 2])), "4 columns.*2 points"),
    ],
)
def test_bad_parameters(transformer, message):
    with pytest.raises(ValueError, match=message):
        transformer.fit(np.eye(4))
    assert not [name for name in vars(transformer) if name.endswith("_")]


def test_transform_refuses_another_grid(curves):
    frame = pd.DataFrame(curves, columns=GRID)
    with pytest.raises(ValueError, match="another grid"):
        L2().fit(frame).transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": Matern(1.0, nu=1.5), "noise": 1e-3, "center": False},
        {"kernel": Matern(1.0) + WhiteKernel(0.5), "noise": 1e-3},
        {"kernel": 50 * Matern(2.0)},
        {"noise": 0.3},
    ],
)
def test_reconstruction_against_gaussian_process_regressor(curves, rng, share, options):
    X = hide(curves, share, rng)
    gp = GPReconstruction(GRID, **options).fit(X)
    assert gp.kernels_[0] == options.get("kernel", gp.kernels_[0])
    assert gp.noise_[0] == options.get("noise", gp.noise_[0])
    oracle = GaussianProcessRegressor(gp.kernels_[0], alpha=gp.noise_, optimizer=None)
    for row, output in zip(X - gp.mean_, gp.transform(X) - gp.mean_, strict=True):
        seen = ~np.isnan(row)
        oracle.fit(GRID[seen, None], row[seen])
        assert_allclose(output, oracle.predict(GRID[:, None]), atol=1e-6)


@pytest.mark.parametrize("share", [0, 0.93])
def test_reconstruction_is_nearly_as_good_as_the_true_prior(rng, share):
    kernel, mean = 4 * Matern(1.5, nu=1.5), 10 + 3 * np.sin(GRID)
    truth = GaussianMeasure(kernel, GRID, mean).sample(500, rng)
    X = hide(truth + 0.5 * rng.normal(size=truth.shape), share, rng)
    fitted = GPReconstruction(GRID).fit(X)
    ideal = GPReconstruction(GRID, kernel=kernel, noise=0.25, center=False)
    least = np.std(ideal.fit_transform(X - mean) + mean - truth)
    assert np.std(fitted.transform(X) - truth) < 1.05 * least
    assert_allclose(fitted.noise_, 0.25, rtol=0.2)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_reconstruction_ignores_units(curves, rng, scale):
    X = hide(curves + rng.normal(size=curves.shape), 0.7, rng)
    output = GPReconstruction(GRID / scale).fit_transform(scale * (X + 1e4))
    expected = GPReconstruction(GRID).fit_transform(X)
    assert_allclose(output / scale - 1e4, expected, atol=1e-4)


def test_reconstruction_of_empty_rows_and_columns(curves):
    curves[0] = curves[:, 7] = np.nan
    gp = GPReconstruction().fit(curves)
    assert np.isfinite(gp.transform(curves)).all()
    assert_array_equal(gp.transform(curves[:1]), gp.mean_)
    assert_allclose(gp.fit_transform([[2, np.nan], [2, 2]]), 2)
    with pytest.raises(ValueError, match="no observed value"):
        gp.fit(curves[:1])


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("labels", ["float", "str", "polars"])
def test_pipeline_keeps_the_named_grid(curves, rng, labels, output):
    X = hide(curves, 0.5, rng)
    frame = pd.DataFrame(X, columns=GRID if labels == "float" else GRID.astype(str))
    if labels == "polars":
        polars = pytest.importorskip("polars")
        frame = polars.DataFrame(X, schema=list(frame), orient="row")
    pipeline = make_pipeline(GPReconstruction(), L2()).set_output(transform=output)
    expected = make_pipeline(GPReconstruction(GRID), L2(GRID)).fit_transform(X)
    assert_allclose(pipeline.fit_transform(frame), expected, atol=1e-6)
    assert_allclose(pipeline.transform(frame), expected, atol=1e-6)


def test_reconstruction_predicts_held_out_cd4_counts(shared, rng):
    counts = pd.read_csv(shared / "data/curves/cd4.csv", index_col="id")
    held_out = rng.random(counts.shape) < 0.2
    train, test = counts.mask(held_out), counts.where(held_out)
    error = np.nanmean((GPReconstruction().fit_transform(train) - test) ** 2)
    assert error < np.nanmean((test - train.mean()) ** 2)
    assert error < np.nanmean(test.sub(train.mean(axis=1), axis=0) ** 2)


def test_curve_kernels_share_the_grid():
    kernels = curve_kernels(GRID)
    names = [type(kernel).__name__ for kernel in kernels]
    assert names == 4 * ["Gaussian"] + ["Polynomial"]
    for kernel in kernels:
        assert_array_equal(clone(kernel).transform.grid, GRID)
