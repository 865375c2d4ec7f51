"""Arrays of other libraries give the result of NumPy, and stay on their device."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.mixture import GaussianMixture

from sklearn_kertest import (
    FeatureSetScan,
    HSICIndependence,
    KernelAssociationTest,
    KernelDepth,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
    stack_samples,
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
QUICK = {"n_resamples": 99, "random_state": 0}
SETS = {"a": [0, 1], "b": [0, 1, 2]}


@pytest.fixture(params=["array_api_strict", "torch"])
def move(request):
    """A function that copies an array to the library, under array API dispatch."""
    xp = pytest.importorskip(request.param)
    if request.param == "torch":
        device = "cuda" if xp.cuda.is_available() else "cpu"
    else:
        device = xp.Device("device1")
    with config_context(array_api_dispatch=True):
        yield lambda values: xp.asarray(values, device=device, copy=True)


@pytest.fixture(params=[40, 264, 1030])
def X(request, rng):
    return rng.uniform(0, 2, size=(request.param, 3))


def to_numpy(values):
    if hasattr(values, "to_device"):
        values = values.to_device(values.__array_namespace__().Device("CPU_DEVICE"))
    return np.from_dlpack(values.cpu() if hasattr(values, "cpu") else values)


def numbers(fitted):
    if isinstance(fitted, FeatureSetScan):
        return [fitted.results_[key] for key in ("statistic", "snr", "pvalue")]
    test = getattr(fitted, "best_estimator_", fitted)
    return [test.statistic_, test.snr_, test.pvalue_]


def assert_as_numpy(estimator, move, X, y=None, **metadata):
    with config_context(array_api_dispatch=False):
        expected = numbers(clone(estimator).fit(X, y, **metadata))
    arguments = {key: move(values) for key, values in metadata.items()}
    fitted = clone(estimator).fit(move(X), None if y is None else move(y), **arguments)
    assert_allclose(numbers(fitted), expected, rtol=1e-4)


@each(
    "kernel",
    [
        *(None, IMQ(), Laplacian(), Linear(), Linear([1, 2, 3]), Polynomial()),
        *(HeExponential(), Energy(), IBS(), RBF(), Matern(), 2 * Gaussian() + Linear()),
    ],
    ids=repr,
)
def test_kernels(kernel, move, X):
    assert_as_numpy(MMDTwoSample(kernel, **QUICK), move, X, np.arange(len(X)) % 3)


def test_precomputed(move, X):
    test = MMDTwoSample("precomputed", **QUICK)
    assert_as_numpy(test, move, X @ X.T, np.arange(len(X)) % 2)


def test_float32(move, X):
    test = MMDTwoSample(**QUICK)
    assert_as_numpy(test, move, X.astype(np.float32), np.arange(len(X)) % 2)


@each(
    "params",
    [
        *({"method": m} for m in ("wild", "pearson3", "satterthwaite", "skat")),
        {"regularization": 0.1},
        {"n_components": 8},
        {"n_components": 8, "regularization": 0.1},
    ],
    ids=str,
)
def test_association(params, move, X, rng):
    test = KernelAssociationTest(**QUICK, **params)
    assert_as_numpy(test, move, X, rng.normal(size=len(X)))


@each("case", ["covariates", "logistic", "strata", "clusters", "unequal", "strong"])
def test_metadata(case, move, X, rng):
    y, rows = rng.normal(size=len(X)), np.arange(len(X))
    y, metadata = {
        "covariates": (y, {"covariates": np.cos(rows)}),
        "logistic": (y > 0, {"covariates": np.cos(rows)}),
        "strata": (y, {"strata": rows % 3}),
        "clusters": (y, {"clusters": rows // 2}),
        "unequal": (y, {"clusters": 2 * rows // 3}),
        "strong": (X.sum(axis=1), {}),
    }[case]
    assert_as_numpy(KernelAssociationTest(**QUICK), move, X, y, **metadata)


@each("has_covariates", [False, True])
def test_independence(has_covariates, move, X, rng):
    y, z = rng.normal(size=(2, len(X)))
    metadata = {"covariates": z} if has_covariates else {}
    assert_as_numpy(HSICIndependence(**QUICK), move, X, y, **metadata)


@each("case", ["default", "function", "gradients", "clusters", "low rank", "family"])
def test_goodness_of_fit(case, move, X, rng):
    X = rng.normal(size=X.shape)
    params, metadata = {
        "default": ({}, {}),
        "function": ({"distribution": lambda X: -X, "kernel": Gaussian()}, {}),
        "gradients": ({}, {"gradients": -X}),
        "clusters": ({}, {"clusters": np.arange(len(X)) // 2}),
        "low rank": ({"n_components": 8}, {}),
        "family": (
            {"distribution": GaussianMixture(), "n_resamples": 2, "method": "wild"},
            {},
        ),
    }[case]
    assert_as_numpy(KSDGoodnessOfFit(**QUICK | params), move, X, **metadata)


@each(
    "params",
    [
        {},
        {"selection": "stability", "cv": 2},
        {"calibration": "multisplit", "n_splits": 2},
    ],
    ids=str,
)
def test_search(params, move, X, rng):
    grid = {"kernel": [Gaussian(), Linear()], "regularization": [0.1, None]}
    search = KernelSearchCV(KernelAssociationTest(**QUICK), grid, **params)
    assert_as_numpy(search, move, X, rng.normal(size=len(X)))


@each("kernel, correction", [(None, "fdr_bh"), (Linear(), "westfall_young")], ids=str)
def test_scan(kernel, correction, move, X, rng):
    test = KernelAssociationTest(kernel, **QUICK)
    scan = FeatureSetScan(test, SETS, correction=correction)
    assert_as_numpy(scan, move, X, rng.normal(size=len(X)))


@each(
    "estimator, method",
    [
        (MMDTwoSample(**QUICK), "witness"),
        (KernelDepth(), "score_samples"),
        (KernelDepth(Laplacian()), "predict"),
    ],
)
def test_values_at_new_rows_stay_on_the_device(estimator, method, move, X):
    y, new = np.arange(len(X)) % 2, X[:5] + 0.1
    expected = getattr(clone(estimator).fit(X, y), method)(new)
    found = getattr(clone(estimator).fit(move(X), move(y)), method)(move(new))
    assert type(found) is type(move(new)) and found.device == move(new).device
    assert_allclose(to_numpy(found), expected, atol=1e-10)


def test_stack_samples_and_score(move, X):
    stacked, y = stack_samples(move(X[:15]), move(X[15:]))
    assert stacked.device == move(X).device
    test = MMDTwoSample(**QUICK).fit(stacked, y)
    assert test.score(stacked, y) == pytest.approx(MMDTwoSample(**QUICK).fit(X, y).snr_)


def test_witness_and_kernel_take_rows_from_anywhere(move, X):
    y, new = np.arange(len(X)) % 2, X[:5] + 0.1
    host, device = (MMDTwoSample(**QUICK).fit(rows, y) for rows in (X, move(X)))
    assert_allclose(device.witness(new), host.witness(new), atol=1e-10)
    assert_allclose(to_numpy(host.witness(move(new))), host.witness(new), atol=1e-10)
    assert_allclose(to_numpy(device.kernel_(move(new))), host.kernel_(new))
    assert_allclose(to_numpy(device.kernel_.diag(move(new))), 1)


def test_a_device_that_rounds_its_products_is_refused(monkeypatch, X):
    xp = pytest.importorskip("array_api_strict")
    kind = type(xp.asarray(X))
    exact = kind.__matmul__

    def rounded(a, b):
        return xp.astype(xp.astype(exact(a, b), xp.float32), a.dtype)

    monkeypatch.setattr(kind, "__matmul__", rounded)
    with (
        config_context(array_api_dispatch=True),
        pytest.raises(ValueError, match="float64"),
    ):
        MMDTwoSample().fit(xp.asarray(X), np.arange(len(X)) % 2)


@each("params", [{}, {"n_components": 8}, {"regularization": 0.1}], ids=str)
def test_a_device_multiplies_in_float64_and_in_the_calling_thread(
    params, monkeypatch, X
):
    """So TF32 changes nothing, and modes such as torch.inference_mode stay in force."""
    xp, seen = pytest.importorskip("array_api_strict"), set()
    kind = type(xp.asarray(X))
    exact = kind.__matmul__

    def spy(a, b):
        seen.add((a.dtype, b.dtype, threading.current_thread()))
        return exact(a, b)

    monkeypatch.setattr(kind, "__matmul__", spy)
    with config_context(array_api_dispatch=True):
        MMDTwoSample(**params).fit(xp.asarray(X), np.arange(len(X)) % 2)
    assert seen == {(xp.float64, xp.float64, threading.current_thread())}


def test_torch_inference_mode(X):
    torch = pytest.importorskip("torch")
    search = KernelSearchCV(MMDTwoSample(**QUICK))
    with config_context(array_api_dispatch=True), torch.inference_mode():
        assert_as_numpy(search, torch.asarray, X, np.arange(len(X)) % 2)


def test_jax_needs_x64(X):
    jax, y = pytest.importorskip("jax"), np.arange(len(X)) % 2
    with config_context(array_api_dispatch=True):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            MMDTwoSample().fit(jax.numpy.asarray(X), y)
        with jax.enable_x64():
            assert_as_numpy(MMDTwoSample(**QUICK), jax.numpy.asarray, X, y)
