"""Running the pieces of a job: threads, interruption and progress bars."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from joblib import wrap_non_picklable_objects
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from .cores import own_cores, serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

_verbose = ContextVar("verbose", default=False)
# In a pool's thread, tells a long task that nobody waits for its result any more.
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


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

    with own_cores() as cores, progress(label, len(items)) as advance:
        if cores.pool is None or cores.n_threads == 1 or len(items) <= 1:
            for item in items:
                if (abandoned := _abandoned.get()) is not None and abandoned.is_set():
                    raise CancelledError
                collect(item, function(item))
                advance(1)
            return
        queued: deque[Future[Result]] = deque()
        upcoming = iter(items)
        try:
            for item in items:
                with suppress(StopIteration):
                    while len(queued) <= 2 * cores.n_threads:
                        queued.append(cores.pool.submit(run, next(upcoming)))
                collect(item, queued.popleft().result())
                advance(1)
        finally:
            over.set()
            for future in queued:
                future.cancel()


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
    tasks: Iterable[Callable[[], Result]] = (partial(function, item) for item in items)
    try:
        parallel = Parallel(n_jobs, return_as="generator")
    except ValueError:
        # The multiprocessing back end neither streams results nor pickles closures.
        parallel = Parallel(n_jobs)
        tasks = (wrap_non_picklable_objects(partial(_after_fork, t)) for t in tasks)
    # A tuple keeps the Dask back end from scattering the task: scattered data die with
    # their worker, while a call's own arguments are sent again.
    calls = (delayed(_call)((task,)) for task in tasks)
    with progress(label, total) as advance:
        for result in parallel(calls):
            yield result
            advance(1)


def _after_fork(task: Callable[[], Result]) -> Result:
    # OpenMP, as in k-means, would wait for ever for the threads of the parent.
    with threadpool_limits(1, user_api="openmp"):
        return task()


def _call(task: tuple[Callable[[], Result]]) -> Result:
    with serial_blas():
        return task[0]()
