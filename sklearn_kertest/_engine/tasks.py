"""Running the pieces of a job: threads, interruption and progress bars."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from .caching import cached_property

Item = TypeVar("Item")
Result = TypeVar("Result")

# One pool at a time has the cores; work inside it, or beside it, runs in its thread.
_pool_lock = threading.Lock()
_verbose = ContextVar("verbose", default=False)
# In a pool's thread, tells a long task that nobody waits for its result any more.
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class _BlasThreads:
    """Control of BLAS's threads, which belong to the whole process.

    They spin for a while after each call, on the cores that `for_each` needs. So a fit
    holds BLAS to one thread, and lends the others back only for large single calls.
    """

    def __init__(self) -> None:
        self._lock, self._claims = threading.Lock(), 0

    @cached_property
    def _blas(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def _claim(self, change: int) -> None:
        if not self._claims:
            counts = (library["num_threads"] for library in self._blas.info())
            self._n_threads = max(counts, default=1)
            self._limit = self._blas.limit(limits=1)
        self._claims += change
        if not self._claims:
            self._limit.restore_original_limits()

    @contextmanager
    def held(self, firmly: bool = False) -> Iterator[int]:
        """Yield the number of threads that BLAS had. A firm hold lends none back."""
        with self._lock:
            self._claim(1 + firmly)
        try:
            yield self._n_threads
        finally:
            with self._lock:
                self._claim(-1 - firmly)

    @contextmanager
    def lent(self, worthwhile: bool) -> Iterator[None]:
        with self._lock:
            if lend := worthwhile and self._claims == 1:
                self._claim(-1)
        try:
            yield
        finally:
            if lend:
                with self._lock:
                    self._claim(1)


blas_threads = _BlasThreads()


@contextmanager
def verbosity(verbose: int) -> Iterator[None]:
    token = _verbose.set(bool(verbose))
    try:
        yield
    finally:
        _verbose.reset(token)


@contextmanager
def progress(label: str | None, total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar. Bars inside another stay hidden."""
    if label is None or not _verbose.get():
        yield lambda count: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=label, total=total) as bar, verbosity(False):
        yield bar.update
        # Resampling may finish early, which is not the same as unfinished.
        bar.total = bar.n


@contextmanager
def _cores(wanted: bool) -> Iterator[int]:
    """Take the threads that BLAS may use, and leave it one in each."""
    if not (wanted and _pool_lock.acquire(blocking=False)):
        yield 1
        return
    try:
        with blas_threads.held(firmly=True) as count:
            yield count
    finally:
        _pool_lock.release()


def for_each(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    collect: Callable[[Item, Result], object] = lambda item, result: None,
    label: str | None = None,
) -> None:
    """Apply `function` on all cores, and hand the results to `collect` in order.

    NumPy runs elementwise work on one core, so whole tasks are spread over threads
    instead of BLAS calls. Few tasks are queued, which bounds memory and lets
    Ctrl-C through; a running task stops at its own next call of this function.
    """
    config, over = get_config(), threading.Event()

    def run(item: Item) -> Result:
        _abandoned.set(over)
        with config_context(**config):
            return function(item)

    with _cores(len(items) > 1) as n_threads, progress(label, len(items)) as advance:
        if n_threads == 1:
            for item in items:
                if (abandoned := _abandoned.get()) is not None and abandoned.is_set():
                    raise CancelledError
                collect(item, function(item))
                advance(1)
            return
        pool = ThreadPoolExecutor(n_threads)
        queued: deque[Future[Result]] = deque()
        upcoming = iter(items)
        try:
            for item in items:
                with suppress(StopIteration):
                    while len(queued) <= 2 * n_threads:
                        queued.append(pool.submit(run, next(upcoming)))
                collect(item, queued.popleft().result())
                advance(1)
        finally:
            over.set()
            pool.shutdown(wait=False, cancel_futures=True)


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], label: str | None = None
) -> list[Result]:
    results: list[Result] = []
    for_each(function, items, lambda _, result: results.append(result), label)
    return results


def interruptible(function: Callable[[], Result]) -> Result:
    """Run one long LAPACK call aside, where Ctrl-C need not wait for it."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result()


def map_jobs(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None,
    label: str | None = None,
    total: int = 0,
) -> Iterator[Result]:
    """Apply `function` through joblib, and yield the results in order."""
    # A tuple keeps the Dask back end from scattering the item: scattered data die with
    # their worker, while a task's own arguments are sent again.
    calls = (delayed(_call)((function, item)) for item in items)
    with progress(label, total) as advance:
        for result in Parallel(n_jobs, return_as="generator")(calls):
            yield result
            advance(1)


def _call(task: tuple[Callable[[Item], Result], Item]) -> Result:
    # One thread in every back end makes sums, and so results, the same to the bit.
    with blas_threads.held(firmly=True):
        return task[0](task[1])
