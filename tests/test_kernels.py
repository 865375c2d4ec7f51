"""The kernels, on their own, in scikit-learn's estimators and in the tests."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from sklearn_kertest import KernelAssociationTest, MMDTwoSample
from sklearn_kertest.functional import L2
from sklearn_kertest.kernels import (
    IBS,
    IMQ,
    Energy,
    Gaussian,
    HeExponential,
    Laplacian,
    Linear,
    NormGaussian,
    Polynomial,
)

each = pytest.mark.parametrize
FORMULAS = [
    (Gaussian(0.7, factor=2), lambda x, y: np.exp(-(norm(x - y) ** 2) / (2 * 1.4**2))),
    (Gaussian("dimension"), lambda x, y: np.exp(-(norm(x - y) ** 2) / 3)),
    (IMQ(0.7), lambda x, y: (1 + norm(x - y) ** 2 / 0.7**2) ** -0.5),
    (
        NormGaussian(1.3),
        lambda x, y: np.exp(-(norm(x - y) ** 2 + 4 * (norm(x) - norm(y)) ** 2) / 3.38),
    ),
    (Laplacian(0.7), lambda x, y: np.exp(-norm(x - y, 1) / 0.7)),
    (Linear(), lambda x, y: x @ y / 3),
    (Linear([1, 2, 0]), lambda x, y: (x * [1, 4, 0]) @ y / 3),
    (Polynomial(), lambda x, y: (x @ y / 3) ** 2),
    (Polynomial(3, 0.5), lambda x, y: (x @ y / 3 + 0.5) ** 3),
    (HeExponential(), lambda x, y: np.exp(-(x @ x + 3 * norm(x - y) ** 2 + y @ y) / 3)),
    (Energy(), lambda x, y: (norm(x) + norm(y) - norm(x - y)) / 2),
    (IBS(), lambda x, y: 1 - norm(x - y, 1) / 6),
]
KERNELS = [kernel for kernel, _ in FORMULAS]
every_kernel = each("kernel", KERNELS, ids=repr)


@pytest.fixture
def X(rng):
    return rng.uniform(0, 2, size=(20, 3))


@pytest.fixture
def y(X, rng):
    return np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=len(X))


def fit(kernel, X, y):
    return KernelAssociationTest(kernel, n_resamples=99, random_state=0).fit(X, y)


@each("kernel, formula", FORMULAS, ids=map(repr, KERNELS))
def test_against_formula(kernel, formula, X):
    expected = np.array([[formula(a, b) for b in X] for a in X])
    assert_allclose(kernel(X), expected, atol=1e-12)
    assert_allclose(kernel(X[:7], X[5:]), expected[:7, 5:], atol=1e-12)
    assert_allclose(kernel(sparse.csr_array(X)), expected, atol=1e-12)
    assert_allclose(kernel.diag(X), expected.diagonal(), atol=1e-12)


@every_kernel
def test_symmetric_and_positive_semidefinite(kernel, X):
    K = kernel(X)
    assert_allclose(K, K.T, atol=1e-14)
    assert np.linalg.eigvalsh(K).min() > -1e-10


@every_kernel
def test_is_stationary(kernel, X):
    assert kernel.is_stationary() == np.allclose(kernel(X / 2), kernel(X / 2 + 0.5))


@every_kernel
def test_copies_are_equal(kernel):
    rebuilt = type(kernel)().set_params(**kernel.get_params())
    printed = eval(repr(kernel))
    for other in (clone(kernel), pickle.loads(pickle.dumps(kernel)), rebuilt, printed):
        assert other == kernel and other is not kernel
    assert sum(other == kernel for other in KERNELS) == 1


def test_parameters_of_a_transform():
    kernel = Gaussian(transform=PCA(1))
    other = clone(kernel).set_params(transform__n_components=2)
    assert kernel.get_params()["transform__n_components"] == 1
    assert "transform__n_components" not in kernel.get_params(deep=False)
    assert other == Gaussian(transform=PCA(2)) != kernel
    assert repr(other) != repr(kernel)
    with pytest.raises(ValueError, match="transform"):
        Gaussian().set_params(transform__n_components=2)
    with pytest.raises(ValueError, match="width"):
        kernel.set_params(width=2)


def test_sums_with_transforms_compare_and_clone():
    kernel = Gaussian(transform=PCA(1)) + Linear(np.array([1.0, 2.0]))
    assert clone(kernel) == kernel
    assert clone(kernel).set_params(k1__transform__n_components=2) != kernel


@each(
    "kernel",
    [
        *KERNELS,
        2 * IMQ(0.7) + Laplacian(2.0) * Linear(),
        Gaussian(1.0, transform=PCA(2)),
    ],
    ids=repr,
)
def test_gradient_against_finite_differences(kernel, X):
    K, gradient = kernel(X, eval_gradient=True)
    assert_allclose(K, kernel(X))
    assert gradient.shape == (*K.shape, len(kernel.theta))
    for j, step in enumerate(1e-6 * np.eye(len(kernel.theta))):
        up, down = (kernel.clone_with_theta(kernel.theta + s)(X) for s in (step, -step))
        assert_allclose(gradient[..., j], (up - down) / 2e-6, atol=1e-7)


@every_kernel
def test_in_scikit_learn_estimators(kernel, X, y):
    new = X[:5] / 2
    expected = kernel(new, X) @ np.linalg.solve(kernel(X) + 0.1 * np.eye(len(X)), y)
    for model in (
        GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None),
        KernelRidge(kernel=kernel, alpha=0.1),
    ):
        assert_allclose(model.fit(X, y).predict(new), expected, atol=1e-9)
    reference = SVC(kernel="precomputed", tol=1e-12).fit(kernel(X), y > 0.5)
    assert_allclose(
        SVC(kernel=kernel, tol=1e-12).fit(X, y > 0.5).decision_function(new),
        reference.decision_function(kernel(new, X)),
    )


def test_gaussian_process_tunes_the_length_scale(X, y):
    ours, theirs = (
        GaussianProcessRegressor(kernel, alpha=0.1).fit(X, y).kernel_.length_scale
        for kernel in (Gaussian(1.0), gp.RBF(1.0))
    )
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_gaussian_process_variance_with_a_frozen_transform(X, y):
    scaler = StandardScaler().fit(X)
    kernel = Linear(transform=FrozenEstimator(scaler))
    ours = GaussianProcessRegressor(kernel, alpha=0.1).fit(X, y)
    plain = GaussianProcessRegressor(Linear(), alpha=0.1).fit(scaler.transform(X), y)
    assert_allclose(
        ours.predict(X[:5], return_std=True),
        plain.predict(scaler.transform(X[:5]), return_std=True),
    )


@each(
    "kernel, cause",
    [
        (Gaussian(-1.0), "length_scale"),
        (Gaussian("mean"), "length_scale"),
        (IMQ(factor=0), "factor"),
        (Polynomial(1.5), "degree"),
        (Polynomial(coef0=-1), "coef0"),
        (Linear([1, 2]), "columns"),
        (Linear([1, 2, np.nan]), "NaN"),
        (IBS(), "between 0 and 2"),
        (Gaussian(transform=np.log), "transformer"),
        ("rbf", "kernel"),
    ],
)
def test_invalid_kernel(kernel, cause, X, y):
    with pytest.raises(ValueError, match=cause):
        fit(kernel, X + 1, y)


def test_median_needs_a_fit(X):
    with pytest.raises(ValueError, match="median"):
        Gaussian()(X)


@each("n", [20, 270])
@each(
    "kernel",
    [
        None,
        *KERNELS,
        Gaussian() + 2 * Linear(),
        Laplacian() * IMQ(transform=PCA(2)),
        Energy() ** 2,
        gp.RBF(0.8),
        gp.RBF([0.5, 1.0, 2.0]),
        gp.Matern(nu=1.5) + gp.WhiteKernel(),
        gp.RationalQuadratic() * gp.DotProduct(),
    ],
    ids=repr,
)
def test_fitted_kernel_gives_the_same_test_precomputed(kernel, n, rng):
    X, y = rng.uniform(0, 2, size=(n, 3)), rng.normal(size=n)
    before = clone(kernel, safe=False)
    test = fit(kernel, X, y)
    assert repr(test.kernel) == repr(before)
    for other in (fit("precomputed", test.kernel_(X), y), fit(test.kernel_, X, y)):
        assert other.statistic_ == pytest.approx(test.statistic_, rel=1e-8)
        assert other.pvalue_ == pytest.approx(test.pvalue_)


def test_default_kernel_is_gaussian_on_scaled_columns(X, y):
    scaled = X / X.std(axis=0)
    kernel = fit(None, X, y).kernel_
    assert isinstance(kernel.transform, FrozenEstimator)
    assert_allclose(kernel(X[:4]), gp.RBF(np.median(pdist(scaled)))(scaled[:4]))


def test_factor_multiplies_the_median(X, y):
    kernel = fit(IMQ(factor=0.5), X, y).kernel_
    assert_allclose(kernel(X), IMQ(np.median(pdist(X)) / 2)(X))


def test_weights_by_name(X, y):
    frame, weights = pd.DataFrame(X, columns=list("abc")), {"c": 3, "a": 1, "b": 2}
    for named in (weights, pd.Series(weights)):
        assert_allclose(Linear(named)(frame), Linear([1, 2, 3])(X))
        expected = fit(Linear([1, 2, 3]), X, y).snr_
        assert fit(Linear(named), frame, y).snr_ == pytest.approx(expected)


@each("library", ["pandas", "polars"])
def test_transform_gets_column_names(library, X, y):
    frame = pytest.importorskip(library).DataFrame(dict(zip("abc", X.T, strict=True)))
    kernel = Gaussian(transform=FunctionTransformer(lambda rows: rows[["c", "a"]]))
    expected = fit(Gaussian(), X[:, [0, 2]], y).snr_
    assert fit(kernel, frame, y).snr_ == pytest.approx(expected)


@each(
    "transform", [L2(), make_pipeline(FunctionTransformer(np.asarray), L2())], ids=str
)
@each(
    "columns, grid",
    [
        ([0.0, 0.1, 2.0], [0, 0.1, 2]),
        (["1", "2", "10"], [1, 2, 10]),
        (None, [0, 0.5, 1]),
        (["a", "1", "2"], [0, 0.5, 1]),
    ],
)
def test_column_names_are_the_grid(columns, grid, transform, X):
    frame, groups = pd.DataFrame(X, columns=columns), np.arange(len(X)) % 2
    found, expected = (
        MMDTwoSample(Gaussian(1.0, transform=step), method="pearson3").fit(rows, groups)
        for step, rows in [(transform, frame), (L2(grid), X)]
    )
    assert found.statistic_ == pytest.approx(expected.statistic_)
    assert_allclose(found.witness(frame), expected.witness(X))


def test_transform_that_works_in_place_leaves_X_alone(X, y):
    before, kernel = X.copy(), Gaussian(1.0, transform=StandardScaler(copy=False))
    fit(kernel, X, y)
    MMDTwoSample(kernel, method="pearson3").fit(X, y > 0.5).witness(X)
    assert_array_equal(X, before)


def test_calling_a_kernel_leaves_X_alone(X):
    before = X.copy()
    Gaussian(1.0, transform=StandardScaler(copy=False))(X)
    assert_array_equal(X, before)


@each("transform", [StandardScaler(), PCA(2), L2()], ids=repr)
def test_a_prediction_does_not_depend_on_the_other_rows(transform, X, y):
    def fit(step):
        kernel = Gaussian(1.0, transform=step)
        return GaussianProcessClassifier(kernel, optimizer=None).fit(X, y > 0.5)

    expected = fit(FrozenEstimator(clone(transform).fit(X))).predict_proba(X)
    for n in (1, 5):
        if isinstance(transform, L2):
            assert_allclose(fit(transform).predict_proba(X[:n]), expected[:n])
        else:
            with pytest.raises(ValueError, match="FrozenEstimator"):
                fit(transform).predict_proba(X[:n])
