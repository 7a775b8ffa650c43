"""Run independent jobs on this machine's cores, or on a Dask cluster."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from contextlib import suppress
from typing import Any, Self, TypeVar

from phytoscan.app.startup import postpone_collection
from phytoscan.core.errors import PhytoscanError, import_extra
from phytoscan.core.threads import limit_threads, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

BYTES_PER_WORKER = 2_000_000_000
CONNECT_SECONDS = 20
WATCH_SECONDS = 0.2


class WorkerLostError(PhytoscanError):
    """Every process that tried a job died. It is given in place of the job's result, not raised."""

    def __init__(self) -> None:
        super().__init__("the process working on it died, perhaps for lack of memory")


def _start_local(parent: int, threads: int) -> None:
    import psutil

    def watch() -> None:
        # The run is asked after by its id, because on Windows an orphan keeps its parent's id for ever.
        with suppress(psutil.NoSuchProcess):
            run = psutil.Process(parent)
            while run.is_running() and run.status() != psutil.STATUS_ZOMBIE:
                time.sleep(WATCH_SECONDS)
        os._exit(1)

    postpone_collection()
    limit_threads(threads)
    # A worker must not outlive a killed run, and write beside the next one.
    threading.Thread(target=watch, daemon=True).start()


def _on_cluster(item: Any, function: Callable[[Any], Any]) -> Any:
    # Dask already runs a task on each of its cores.
    limit_threads(int(os.environ.get("PHYTOSCAN_THREADS") or 1))
    return function(item)


def _default_jobs() -> int:
    import psutil

    return max(1, min(thread_count(), psutil.virtual_memory().available // BYTES_PER_WORKER))


class Workers:
    """Where jobs run. Processes start when first needed and stay until the block ends.

        with Workers(scheduler) as workers:
            for item, result in workers.map(function, items):
                ...

    `scheduler` is a Dask scheduler's address. Without one, `jobs` processes share this machine's cores: by default
    one a core, as far as memory allows. A single job, or `jobs=1`, runs in this process on all cores.
    """

    def __init__(self, scheduler: str | None = None, jobs: int | None = None) -> None:
        self.jobs = jobs or _default_jobs()
        self._idle: list[Any] = []
        self._client: Any = None
        if scheduler:
            distributed = import_extra("distributed", "cluster")
            try:
                self._client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise PhytoscanError(f"{scheduler}: no Dask scheduler answers there ({error})") from error

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result | WorkerLostError]]:
        """Each item with its result, as they finish. An error that `function` raises is raised here."""
        todo = list(items)
        if self._client:
            return self._map_on_cluster(function, todo)
        if self.jobs == 1 or (len(todo) < 2 and not self._idle):
            return ((item, function(item)) for item in todo)
        return self._map_locally(function, todo)

    def _map_on_cluster(self, function: Callable[[Any], Any], items: list[Any]) -> Iterator[tuple[Any, Any]]:
        from distributed import KilledWorker, as_completed

        # Wrapped, because Dask looks inside tuples, lists and data classes for tasks of its own.
        submit = self._client.submit
        running = {submit(lambda item=item: _on_cluster(item, function), pure=False): item for item in items}
        for future in as_completed(list(running), loop=self._client.loop):
            try:
                result = future.result()
            except KilledWorker:
                result = WorkerLostError()
            yield running.pop(future), result

    def _map_locally(self, function: Callable[[Any], Any], items: list[Any]) -> Iterator[tuple[Any, Any]]:
        from loky import ProcessPoolExecutor

        # One pool for each process, so that a crash is laid at the door of the job that caused it.
        count = min(self.jobs, max(len(items), len(self._idle)))
        start = (os.getpid(), max(1, thread_count() // max(count, 1)))
        waiting = deque((item, False) for item in items)
        running: dict[Any, tuple[Any, Any, bool]] = {}
        try:
            while waiting or running:
                while waiting and len(running) < count:
                    pool = (self._idle or [ProcessPoolExecutor(1, initializer=_start_local, initargs=start)]).pop()
                    item, retried = waiting.popleft()
                    running[pool.submit(function, item)] = pool, item, retried
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    pool, item, retried = running.pop(future)
                    if not isinstance(future.exception(), BrokenExecutor):
                        self._idle.append(pool)
                        yield item, future.result()
                    elif retried:
                        yield item, WorkerLostError()
                    else:
                        waiting.append((item, True))
        finally:
            for pool, *_ in running.values():
                pool.shutdown(kill_workers=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._idle:
            self._idle.pop().shutdown(kill_workers=True)
        if self._client:
            self._client.close()
