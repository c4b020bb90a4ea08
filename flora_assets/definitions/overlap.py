"""Running several batches at once in threads, so that a server has work while a batch commits.

Dagster's runs are not safe side by side in one process: a run resets logging as it starts, which
deadlocks with another run's events. So one thread at a time is inside Dagster's code, and a thread
releases the lock while its op does Flora's own work.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from flora_assets.config.schema import Model, Spending
from flora_assets.core.interrupts import deferred_signals, wait_interruptibly
from flora_assets.inference.context import Coordinator

BATCHES_AT_ONCE = 3
"""One for each role, since each role may have its own server."""

DAGSTER_LOCK = threading.Lock()


def can_overlap(models: Iterable[Model], caps: Spending) -> bool:
    """Return whether batches may run at once.

    They may not if an op loads the model itself and so needs the whole GPU, or if the run
    has a cap of its own, which is enforced for one op at a time.
    """
    return not caps.max_cost and not any(m.is_local or m.backend == "vllm" for m in models)


def run_one_by_one(runs: Sequence[Callable[[], None]]) -> None:
    """Execute Dagster runs in this thread."""
    for run in runs:
        with DAGSTER_LOCK:
            run()


def run_overlapped(runs: Sequence[Callable[[], None]], coordinator: Coordinator) -> None:
    """Execute Dagster runs in threads.

    After an error, the runs that have started finish and no other starts. A signal stops them all.
    """
    errors: list[BaseException] = []

    def execute(run: Callable[[], None]) -> None:
        with DAGSTER_LOCK:
            try:
                if not errors:
                    coordinator.raise_if_cancelled()
                    run()
            except BaseException as error:
                errors.append(error)

    with deferred_signals(coordinator.cancel), ThreadPoolExecutor(BATCHES_AT_ONCE) as threads:
        for future in [threads.submit(execute, run) for run in runs]:
            wait_interruptibly(future)
    if errors:
        raise errors[0]


@contextmanager
def outside_dagster() -> Iterator[None]:
    """Let other threads into Dagster's code, while an op does Flora's own work."""
    DAGSTER_LOCK.release()
    try:
        yield
    finally:
        DAGSTER_LOCK.acquire()
