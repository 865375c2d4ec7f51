"""Sharing the cores between our threads and those of BLAS.

BLAS's threads spin after each call, on the cores that ours need. So a fit holds BLAS to
one thread, and lends the others back only for large single calls. That limit may be the
whole process's, and threadpoolctl lets only the thread that set it change it. So one
fit at a time owns the cores, and its thread alone sets and restores the limit. Fits
beside it, and the tasks within it, each run in their own thread.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_ownership = threading.Lock()


class _Share(threading.local):
    """What the current thread may use."""

    n_threads = 1
    pool: ThreadPoolExecutor | None = None
    #: The limits that BLAS had, while they may be lent back.
    original: list[dict[str, object]] | None = None
    is_lent = False


_share = _Share()
if hasattr(os, "register_at_fork"):
    # A forked worker inherits the pool without its threads, and would wait for ever.
    os.register_at_fork(after_in_child=lambda: vars(_share).clear())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _setting(**values: object) -> Iterator[None]:
    before = {name: getattr(_share, name) for name in values}
    vars(_share).update(values)
    try:
        yield
    finally:
        vars(_share).update(before)


def _undetected_threads() -> int:
    # Accelerate cannot be asked. joblib limits it in its workers by this variable.
    limit = os.environ.get("VECLIB_MAXIMUM_THREADS", "")
    return max(1, int(limit)) if limit.isdigit() else cpu_count()


@contextmanager
def own_cores() -> Iterator[_Share]:
    """Take the threads that BLAS may use, if they are free."""
    if not _ownership.acquire(blocking=False):
        yield _share
        return
    try:
        original = _blas().info()
        counts = [library["num_threads"] or 1 for library in original]
        with _blas().limit(limits=1):
            # The limit does not take if another thread has set one of its own.
            held = all(c.num_threads in (1, None) for c in _blas().lib_controllers)
            count = max(counts or [_undetected_threads()]) if held else 1
            pool = ThreadPoolExecutor(count, initializer=_limit_new_thread)
            try:
                with _setting(n_threads=count, pool=pool, original=original):
                    yield _share
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
    finally:
        _ownership.release()


@contextmanager
def parallel_blas(wanted: bool) -> Iterator[None]:
    """Lend BLAS its threads, or take them back."""
    if _share.original is None or wanted == _share.is_lent:
        yield
        return
    limits = _share.original if wanted else 1
    with _blas().limit(limits=limits), _setting(is_lent=wanted):
        yield


@contextmanager
def serial_blas() -> Iterator[None]:
    """Never lend, so that sums are the same to the bit here and in any worker."""
    with own_cores(), parallel_blas(False), _setting(original=None):
        yield


@contextmanager
def this_thread_only(wanted: bool) -> Iterator[None]:
    """Start no threads. Libraries for devices keep their modes in thread-locals."""
    with own_cores(), _setting(**({"n_threads": 1} if wanted else {})):
        yield


def _limit_new_thread() -> None:
    """Hold BLAS to one thread where each thread has a limit of its own."""
    _blas().select(internal_api="mkl", threading_layer="openmp").limit(limits=1)
