"""Telling live runs from killed ones, which would otherwise hold their queue slots forever."""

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
    """Return a lock shared by this machine's processes. The OS releases it if its holder dies."""
    return FileLock(Path(instance.storage_directory(), "locks", name), is_singleton=True)


@contextmanager
def alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Mark a run as alive. A marker file that nobody has locked means that the run was killed."""
    run_lock = lock(instance, run_id)
    with run_lock:
        _marker_file(run_lock).touch()
        try:
            yield
        finally:
            if run_lock.lock_counter == 1:
                _marker_file(run_lock).unlink()


def live_runs(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    """Mark killed runs as failed, and return the remaining unfinished runs."""
    runs = []
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        if not _was_killed(lock(instance, run.run_id)):
            runs.append(run)
        elif run.status == dg.DagsterRunStatus.CANCELING:
            instance.report_run_canceled(run)
        else:
            instance.report_run_failed(run, "Its process was killed. A backfill resumes it.")
    return runs


def _was_killed(run_lock: FileLock) -> bool:
    with suppress(Timeout, FileNotFoundError):
        if _marker_file(run_lock).exists() and not run_lock.is_locked:
            with run_lock.acquire(blocking=False):
                _marker_file(run_lock).unlink()
                return True
    return False


def _marker_file(run_lock: FileLock) -> Path:
    return Path(f"{run_lock.lock_file}.running")
