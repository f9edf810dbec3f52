"""A party's own Dask cluster as its workers. Tasks carry that party's secrets, and never go to a peer."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from parties.errors import InputError

T = TypeVar("T")

CONNECT_SECONDS = 30.0
PATIENCE_SECONDS = 120.0  # for a cluster with no worker to get one
_POLL_SECONDS = 1.0


class ClusterError(InputError):
    """This party's cluster cannot be reached, or cannot finish a task."""


class ClusterExecutor(Executor):
    """Dask runs a lost worker's tasks again. This adds that every wait ends, and in a plain error."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._name = f"The Dask cluster at {client.scheduler.address}"
        self._pending: dict[Any, Future[Any]] = {}
        self._failure: str | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="vfl-cluster", daemon=True).start()

    def submit(self, task: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        if self._client.status != "running":
            self._stop("has gone away")
        if self._failure:
            raise self._error(self._failure)
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()
        remote = self._client.submit(_Call(partial(task, *arguments, **keywords)), pure=False)
        self._pending[remote] = result
        remote.add_done_callback(self._collect)
        if self._failure:
            self._stop(self._failure)
        return result

    def threads(self) -> int:
        """Of all workers, once one has shown that it can run this package's tasks."""
        try:
            self.submit(int).result()
        except ImportError as error:
            raise self._error(f"cannot run this party's tasks ({error})") from None
        return max(1, sum(self._client.nthreads().values()))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed.set()
        self._stop("is no longer in use")

    def _collect(self, remote: Any) -> None:
        from distributed import KilledWorker

        try:
            outcome = remote.result()
        except KilledWorker:
            outcome = self._error("lost its workers again and again on one task")
        except BaseException as error:  # the task's own error, unless Dask gave the task up
            outcome = error if remote.status == "error" else self._error("has gone away")
        if result := self._pending.pop(remote, None):
            (result.set_exception if isinstance(outcome, BaseException) else result.set_result)(outcome)

    def _watch(self) -> None:
        staffed = time.monotonic()
        while not self._closed.wait(_POLL_SECONDS):
            with suppress(Exception):  # a scheduler that does not answer has no workers to offer
                if self._client.sync(self._client.scheduler.ncores, callback_timeout=PATIENCE_SECONDS):
                    staffed = time.monotonic()
            if not self._pending:
                staffed = time.monotonic()
            elif time.monotonic() - staffed > PATIENCE_SECONDS:
                self._stop(f"has had no worker for {PATIENCE_SECONDS:g} seconds")

    def _stop(self, failure: str) -> None:
        self._failure = self._failure or failure
        for remote in list(self._pending):
            if result := self._pending.pop(remote, None):
                result.set_exception(self._error(self._failure))
                remote.release()

    def _error(self, failure: str) -> ClusterError:
        return ClusterError(
            f"{self._name} {failure}. Check that its scheduler and workers are up, with the same version of "
            "vfl, or remove scheduler to work on this machine."
        )


class _Call:
    """Keeps arguments whole and out of sight: Dask looks for tasks inside containers, and logs arguments."""

    __name__ = "vfl"

    def __init__(self, task: Callable[[], object]) -> None:
        self._task = task

    def __call__(self) -> object:
        return self._task()


@contextmanager
def connect(scheduler: Any) -> Iterator[ClusterExecutor]:
    """`scheduler` is an address, or a client, which is left open."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. Install it with: pip install distributed.") from None
    with ExitStack() as stack:
        client: Any = scheduler
        if isinstance(scheduler, str) and scheduler.strip():
            client = _dial(Client, scheduler)
            stack.callback(client.close)
        elif not isinstance(client, Client) or client.status != "running" or client.asynchronous:
            raise InputError(
                'scheduler must be an address, such as "tcp://10.0.0.5:8786", or an open Dask client.'
            )
        yield stack.enter_context(ClusterExecutor(client))


def _dial(client: Any, address: str) -> Any:
    try:
        return client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot reach the Dask scheduler at {address}: {error}. Start it, correct the address, or "
            "remove scheduler to work on this machine."
        ) from None
