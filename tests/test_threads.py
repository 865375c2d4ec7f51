"""Sharing the cores: limits on BLAS, concurrent fits, interruption and failure."""

import _thread
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from sklearn_kertest import KernelAssociationTest, MMDTwoSample
from sklearn_kertest._engine import cores
from sklearn_kertest._engine.tasks import for_each, map_threads


def blas_threads():
    return [i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"]


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_concurrent_fits_leave_blas_and_warnings_as_they_were(rng):
    X, z = rng.normal(size=(330, 3)), rng.normal(size=330)
    y = rng.random(330) < 0.4

    def fit(seed):
        test = KernelAssociationTest(regularization=0.1, random_state=seed)
        return test.fit(X, y, covariates=z).pvalue_

    expected, before, filters = (
        list(map(fit, range(8))),
        blas_threads(),
        warnings.filters[:],
    )
    for _ in range(10):
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(fit, range(8))) == expected
        assert blas_threads() == before
        assert warnings.filters == filters


def test_another_thread_can_set_a_limit_after_a_fit(rng):
    def limited():
        with threadpool_limits(1):
            return blas_threads()

    MMDTwoSample().fit(rng.normal(size=(1100, 2)), np.arange(1100) % 2)
    assert set(in_another_thread(limited)) <= {1}


def names_of_threads():
    def name(_):
        threading.Event().wait(0.005)
        return threading.current_thread().name

    return set(map_threads(name, range(8)))


def test_a_limit_on_blas_limits_our_threads():
    if not blas_threads():
        pytest.skip("threadpoolctl detects no BLAS")
    with threadpool_limits(1):
        assert names_of_threads() == {threading.current_thread().name}


@pytest.mark.parametrize(("limit", "count"), [("", 2), ("1", 1)])
def test_cores_are_used_where_no_blas_is_detected(monkeypatch, limit, count):
    monkeypatch.setattr(cores, "_blas", lambda: ThreadpoolController().select())
    monkeypatch.setattr(cores, "cpu_count", lambda: 2)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", limit)
    assert len(cores._blas()) == 0
    assert len(names_of_threads()) == count


@pytest.mark.parametrize("n", [450, 1100])
def test_a_small_pvalue_does_not_depend_on_the_threads(rng, n):
    y = np.arange(n) % 2
    X = rng.normal(size=(n, 3)) + 8.5 * y[:, None] / n**0.5
    expected = MMDTwoSample(random_state=0).fit(X, y)
    assert expected.pvalue_method_ == "splitting"
    with threadpool_limits(1):
        assert MMDTwoSample(random_state=0).fit(X, y).pvalue_ == expected.pvalue_


@pytest.fixture
def interrupts():
    """A process that was started in the background ignores Ctrl-C."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def test_an_interrupt_drops_the_queued_work_and_restores_blas(interrupts):
    before, started = threadpool_info(), []

    def work(item):
        started.append(item)
        if item == 3:
            _thread.interrupt_main()
        threading.Event().wait(0.01)

    with pytest.raises(KeyboardInterrupt):
        for_each(work, range(2000))
    assert len(started) < 1000
    KernelAssociationTest().fit(np.eye(300), np.arange(300))
    assert threadpool_info() == before


def test_a_failure_stops_the_task_beside_it():
    steps, stopped = [], threading.Event()

    def step(number):
        steps.append(number)
        threading.Event().wait(0.01)

    def work(item):
        if item == 0:
            threading.Event().wait(0.1)
            raise ValueError("first task")
        try:
            for_each(step, range(500))
        finally:
            stopped.set()

    with pytest.raises(ValueError, match="first task"):
        for_each(work, [0, 1])
    if steps:  # With one thread, the second task never starts.
        assert stopped.wait(10)
    assert len(steps) < 500
