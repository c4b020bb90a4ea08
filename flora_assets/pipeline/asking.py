"""Putting questions about many episodes to one model, and keeping every answer."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypeVar

from flora_assets.config.schema import Model
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.models.answers import CallLog, stored_answers
from flora_assets.models.asker import Asker
from flora_assets.models.question import Question
from flora_assets.pipeline.dispatch import current_dispatcher
from flora_assets.pipeline.interrupts import deferred_signals
from flora_assets.pipeline.run import Run
from flora_assets.video.recording import Recording

Ask = Callable[[Recording, Sequence[Question[Any]]], Awaitable[list[Any]]]
Located = tuple[str, Recording]
"""With its batch."""
Result = TypeVar("Result")


@dataclass(frozen=True)
class Errand:
    title: str
    role: str
    model: Model


def ask_about(
    lake: Lake,
    episodes: Sequence[Located],
    errand: Errand,
    run: Run,
    inquire: Callable[[Ask, Recording], Awaitable[Result]],
) -> list[Result]:
    """What `inquire` makes of each episode. All are in flight together."""
    model, progress, dispatcher = errand.model, run.progress, current_dispatcher()
    batch_of = {recording.episode_id: batch_id for batch_id, recording in episodes}
    meter = run.budget.meter(lake, model)
    revisions = {recording.revision for _, recording in episodes}

    def log(call: Row) -> None:
        calls.add(call | {"batch_id": batch_of[call["episode_id"]], "role": errand.role})
        progress.call_done()

    async def one(asker: Asker, recording: Recording) -> Result:
        result = await inquire(asker.ask, recording)
        progress.episode_done()
        return result

    async def every() -> list[Result]:
        cancel_on_signal()
        pace = dispatcher.pace(errand.role, model)
        asker = Asker(
            model, stored, log, meter, progress.warn, retry_failed=run.retry_failed, pace=pace
        )
        async with aclosing(asker):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(one(asker, recording)) for _, recording in episodes]
            asker.blame_server_if_all_refused()
        return [task.result() for task in tasks]

    # Batches that hold one recording take turns, so that the second finds the first one's answers.
    with dispatcher.claim({(errand.role, revision) for revision in revisions}):
        stored = stored_answers(lake, revisions, model.name)
        progress.begin(errand.title, len(episodes))
        with deferred_signals() as cancel_on_signal, CallLog(lake).saving() as calls:
            try:
                return dispatcher.run(every)
            except BaseExceptionGroup as errors:
                raise _first(errors) from None


def _first(error: BaseException) -> BaseException:
    """Requests in flight fail together, for one reason."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
