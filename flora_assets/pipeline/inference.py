"""Asking one model about many episodes at once, and storing every answer."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from flora_assets.catalog.datasets import earlier_models
from flora_assets.config.schema import Model
from flora_assets.core.interrupts import deferred_signals
from flora_assets.inference.answers import PREFLIGHT, CallLog, has_answered, stored_answers
from flora_assets.inference.budget import CostTracker
from flora_assets.inference.client import InferenceClient, token_columns
from flora_assets.inference.context import RunContext
from flora_assets.inference.profile import ServerProfile, load_profile, save_profile
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, Request
from flora_assets.inference.server import Caller
from flora_assets.lake.leases import lease
from flora_assets.lake.spool import Spool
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
    held: Mapping[str, Failure] = field(default_factory=dict)
    """By episode, what to answer in place of calling the model. Stored answers are still used."""


def run_inference(
    lake: Lake,
    episodes: Sequence[BatchRecording],
    job: InferenceJob,
    run: RunContext,
    process: Callable[[Ask, Recording], Awaitable[Result]],
) -> list[Result]:
    """Call `process` on all episodes concurrently, and return its results in their order."""
    model, progress, coordinator = run.with_headers(job.model), run.progress, run.coordinator
    batch_of = {recording.recording_id: batch_id for batch_id, recording in episodes}
    revisions = {recording.revision for _, recording in episodes}
    profile = coordinator.profiles.setdefault((model.url, model.name), load_profile(lake, model))

    def log(call: Row) -> None:
        calls.add(call | {"batch_id": batch_of[call["recording_id"]], "role": job.role})
        run.budget.calls += 1
        progress.call_done()

    async def process_one(client: InferenceClient, recording: Recording) -> Result:
        held = job.held.get(recording.episode_id)
        result = await process(partial(client.replay, held) if held else client.ask, recording)
        progress.episode_done()
        return result

    async def process_all() -> list[Result]:
        limiter = coordinator.limiter(job.role, model)
        client = InferenceClient(
            model,
            stored,
            log,
            costs,
            limiter,
            replace(caller, overloaded=limiter.overloaded),
            has_answered_before=partial(has_answered, lake, model),
            retry_failed=run.retry_failed,
        )
        async with aclosing(client):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(process_one(client, each)) for _, each in episodes]
            await client.raise_if_server_at_fault()
        return [task.result() for task in tasks]

    # If two batches hold the same recording, the second waits and reuses the first one's answers.
    # So does a second machine that takes the same batch.
    name = f"{min(batch_of.values(), default='')}.{job.role}.calls"
    with (
        coordinator.lock({(job.role, revision) for revision in revisions}),
        lease(lake, name, coordinator.raise_if_cancelled),
    ):
        lake.require_not_forgetting()
        (spool := Spool(lake, name)).recover()
        stored = stored_answers(lake, revisions, model, earlier_models(lake))
        progress.begin(job.title, len(episodes))
        before = profile.model_copy(deep=True)
        try:
            with calling(lake, model, profile, run, spool) as (caller, calls, costs):
                return coordinator.run(process_all())
        except BaseExceptionGroup as errors:
            raise _first(errors) from None
        finally:
            if profile != before:
                save_profile(lake, model, profile)


@contextmanager
def calling(
    lake: Lake, model: Model, profile: ServerProfile, run: RunContext, spool: Spool | None = None
) -> Iterator[tuple[Caller, CallLog, CostTracker]]:
    """Yield what calls to a model need. Calls are saved even if a signal ends the block."""
    costs = run.budget.tracker(lake, model, profile)

    def record(request: Request, answer: Answer) -> None:
        call = {"kind": PREFLIGHT, "batch_id": PREFLIGHT, "model": model.name, "status": "ok"}
        paid = {"cost": costs.charge(request, answer), "called_at": datetime.now(UTC)}
        calls.add(call | paid | token_columns(answer))
        run.budget.calls += 1

    @contextmanager
    def meter(request: Request) -> Iterator[Callable[[Answer], None]]:
        costs.require_room(request)
        yield partial(record, request)

    with (
        deferred_signals(run.coordinator.cancel),
        CallLog(lake, costs.lease, spool).saving() as calls,
    ):
        yield Caller(profile, meter, warn=run.progress.warn), calls, costs


def _first(error: BaseException) -> BaseException:
    """Return a group's first error. Concurrent requests fail together, for the same reason."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
