"""A party's own compute: its threads, or anything else that runs tasks for it alone."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from parties.cluster import connect

T = TypeVar("T")

_LIMIT: ContextVar[int | None] = ContextVar("threads", default=None)


class Workers:
    """Runs tasks on an executor.

    A task is a module-level function of picklable arguments, and may be run twice, so that a cluster can
    stand in for threads.
    """

    def __init__(self, executor: Executor, count: int, *, local: bool = True) -> None:
        self.executor = executor
        self.count = count
        self.local = local

    def submit(self, task: Callable[..., T], *arguments: Any) -> Future[T]:
        return self.executor.submit(task, *arguments)

    def map(self, task: Callable[..., T], *arguments: Iterable[Any], ahead: int | None = None) -> Iterator[T]:
        """Results in order, with two tasks a worker in flight, and never more than `ahead`."""
        limit = min(2 * self.count, ahead or 2 * self.count)
        pending: deque[Future[T]] = deque()
        for row in zip(*arguments, strict=False):
            pending.append(self.submit(task, *row))
            if len(pending) >= limit:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def cores() -> int:
    """The cores that this process may use, or fewer inside `limit_threads`."""
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(found, _LIMIT.get() or found)


class _Pools:
    """The libraries' own pools of threads. Parties in one process share them; the last resets them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    def limit(self, count: int) -> None:
        import pyarrow
        from threadpoolctl import threadpool_limits

        with self._lock:
            self._users += 1
            # OpenBLAS heeds only the first living thread that limited it, and another may have to reset it.
            limits = _in_fresh_thread(threadpool_limits, count, "blas")
            self._undo.callback(_in_fresh_thread, limits.restore_original_limits)
            self._undo.callback(pyarrow.set_cpu_count, pyarrow.cpu_count())
            pyarrow.set_cpu_count(count)
            if torch := sys.modules.get("torch"):  # trees and alignment never load it
                usual = _in_fresh_thread(torch.get_num_threads)  # a thread keeps the count that it first saw
                self._undo.callback(torch.set_num_threads, usual)
                torch.get_num_threads()  # or this thread's first sum would take up another party's count
                torch.set_num_threads(count)

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


_POOLS = _Pools()


def _in_fresh_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    with ThreadPoolExecutor(1) as fresh:
        return fresh.submit(function, *arguments).result()


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Holds the calling party to `count` cores in reading, NumPy and torch. None sets no limit."""
    with ExitStack() as stack:
        if count:
            from threadpoolctl import threadpool_limits

            stack.callback(_LIMIT.reset, _LIMIT.set(count))
            stack.callback(_POOLS.release)
            _POOLS.limit(cores())
            stack.enter_context(threadpool_limits(cores(), "blas"))  # for a BLAS with a pool for each thread
        yield


def machine_memory() -> int | None:
    """This machine's bytes of memory. On Windows they are unknown."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else None


def peak_memory() -> int:
    """The most bytes that this process has held, the interpreter's included. On Windows it is 0."""
    with suppress(OSError, IndexError):  # on Linux ru_maxrss would start from the parent's
        return int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0]) * 1024
    try:
        import resource
    except ImportError:
        return 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@contextmanager
def open_workers(threads: int | None = None, scheduler: Any = None) -> Iterator[Workers]:
    """Threads on all cores, unless `threads` says how many; or the Dask cluster of an address or client."""
    if scheduler is not None:
        with connect(scheduler) as cluster:
            yield Workers(cluster, cluster.threads(), local=False)
        return
    count = threads or cores()
    executor = ThreadPoolExecutor(count, thread_name_prefix="vfl-worker")
    try:
        yield Workers(executor, count)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
