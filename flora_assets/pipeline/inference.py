"""Putting questions about many episodes to one model, and keeping every answer."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypeVar

from flora_assets.config.schema import Model
from flora_assets.inference.answers import CallLog, stored_answers
from flora_assets.inference.client import InferenceClient
from flora_assets.inference.question import Question
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.context import RunContext
from flora_assets.pipeline.dispatch import current_dispatcher
from flora_assets.pipeline.interrupts import deferred_signals
from flora_assets.video.recording import Recording

Ask = Callable[[Recording, Sequence[Question[Any]]], Awaitable[list[Any]]]
BatchRecording = tuple[str, Recording]
"""With its batch."""
Result = TypeVar("Result")


@dataclass(frozen=True)
class InferenceJob:
    title: str
    role: str
    model: Model


def run_inference(
    lake: Lake,
    episodes: Sequence[BatchRecording],
    job: InferenceJob,
    run: RunContext,
    inquire: Callable[[Ask, Recording], Awaitable[Result]],
) -> list[Result]:
    """What `inquire` makes of each episode. All are in flight together."""
    model, progress, dispatcher = job.model, run.progress, current_dispatcher()
    batch_of = {recording.episode_id: batch_id for batch_id, recording in episodes}
    meter = run.budget.meter(lake, model)
    revisions = {recording.revision for _, recording in episodes}

    def log(call: Row) -> None:
        calls.add(call | {"batch_id": batch_of[call["episode_id"]], "role": job.role})
        progress.call_done()

    async def one(client: InferenceClient, recording: Recording) -> Result:
        result = await inquire(client.ask, recording)
        progress.episode_done()
        return result

    async def every() -> list[Result]:
        cancel_on_signal()
        limiter = dispatcher.limiter(job.role, model)
        client = InferenceClient(
            model, stored, log, meter, progress.warn, retry_failed=run.retry_failed, limiter=limiter
        )
        async with aclosing(client):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(one(client, recording)) for _, recording in episodes]
            client.blame_server_if_all_refused()
        return [task.result() for task in tasks]

    # Batches that hold one recording take turns, so that the second finds the first one's answers.
    with dispatcher.claim({(job.role, revision) for revision in revisions}):
        stored = stored_answers(lake, revisions, model.name)
        progress.begin(job.title, len(episodes))
        with deferred_signals() as cancel_on_signal, CallLog(lake).saving() as calls:
            try:
                return dispatcher.run(every)
            except BaseExceptionGroup as errors:
                raise _first(errors) from None


def _first(error: BaseException) -> BaseException:
    """Requests in flight fail together, for one reason."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
