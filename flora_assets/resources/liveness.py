"""Telling live runs from killed ones, which would hold their places in the queue for ever."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def lock(instance: dg.DagsterInstance, name: str) -> FileLock:
    """Among this machine's processes. The system frees it when its holder dies."""
    return FileLock(Path(instance.storage_directory(), "locks", name), is_singleton=True)


@contextmanager
def alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Only a kill leaves the mark behind with the lock free."""
    held = lock(instance, run_id)
    with held:
        _mark(held).touch()
        try:
            yield
        finally:
            if held.lock_counter == 1:
                _mark(held).unlink()


def live_runs(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    """Unfinished runs, once those that were killed are marked as failed."""
    runs = []
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        if _was_killed(lock(instance, run.run_id)):
            instance.report_run_failed(run, "Its process was killed. A backfill resumes it.")
        else:
            runs.append(run)
    return runs


def _was_killed(held: FileLock) -> bool:
    with suppress(Timeout, FileNotFoundError):
        if _mark(held).exists() and not held.is_locked:
            with held.acquire(blocking=False):
                _mark(held).unlink()
                return True
    return False


def _mark(held: FileLock) -> Path:
    return Path(f"{held.lock_file}.running")
