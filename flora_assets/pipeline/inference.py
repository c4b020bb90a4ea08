"""Asking one model about many episodes at once, and storing every answer."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypeVar

from flora_assets.config.schema import Model
from flora_assets.context import RunContext
from flora_assets.inference.answers import CallLog, stored_answers
from flora_assets.inference.client import InferenceClient
from flora_assets.inference.question import Question
from flora_assets.interrupts import deferred_signals
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.video.recording import Recording

Ask = Callable[[Recording, Sequence[Question[Any]]], Awaitable[list[Any]]]
"""Returns each question's parsed answer, or its `Failure`."""
BatchRecording = tuple[str, Recording]
"""A recording, after the id of its batch."""
Result = TypeVar("Result")


@dataclass(frozen=True)
class InferenceJob:
    """Which model to ask, and what to call the work in progress reports."""

    title: str
    role: str
    model: Model


def run_inference(
    lake: Lake,
    episodes: Sequence[BatchRecording],
    job: InferenceJob,
    run: RunContext,
    process: Callable[[Ask, Recording], Awaitable[Result]],
) -> list[Result]:
    """Call `process` on all episodes concurrently, and return its results in their order."""
    model, progress, coordinator = job.model, run.progress, run.coordinator
    batch_of = {recording.episode_id: batch_id for batch_id, recording in episodes}
    costs = run.budget.tracker(lake, model)
    revisions = {recording.revision for _, recording in episodes}

    def log(call: Row) -> None:
        calls.add(call | {"batch_id": batch_of[call["episode_id"]], "role": job.role})
        run.budget.calls += 1
        progress.call_done()

    async def process_one(client: InferenceClient, recording: Recording) -> Result:
        result = await process(client.ask, recording)
        progress.episode_done()
        return result

    async def process_all() -> list[Result]:
        limiter = coordinator.limiter(job.role, model)
        client = InferenceClient(
            model, stored, log, costs, limiter, progress.warn, retry_failed=run.retry_failed
        )
        async with aclosing(client):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(process_one(client, each)) for _, each in episodes]
            client.blame_server_if_all_refused()
        return [task.result() for task in tasks]

    # If two batches hold the same recording, the second waits and reuses the first one's answers.
    with coordinator.lock({(job.role, revision) for revision in revisions}):
        stored = stored_answers(lake, revisions, model.name)
        progress.begin(job.title, len(episodes))
        with deferred_signals(coordinator.cancel), CallLog(lake).saving() as calls:
            try:
                return coordinator.run(process_all())
            except BaseExceptionGroup as errors:
                raise _first(errors) from None


def _first(error: BaseException) -> BaseException:
    """Return a group's first error. Concurrent requests fail together, for the same reason."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
