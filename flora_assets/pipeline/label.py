"""Labeling a batch: plan, ask, assemble, write."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from itertools import islice
from typing import Any

from flora_assets.config.schema import Model
from flora_assets.errors import SpendingCapError
from flora_assets.labeling.captions import Captions, segments_by_episode
from flora_assets.labeling.registry import AnyLabeler, labeler_for
from flora_assets.labeling.spec import LabelSpec
from flora_assets.lake.tables import LABEL_TABLES, SEGMENTS, Row
from flora_assets.models.answers import CallLog, stored_answers
from flora_assets.models.asker import Asker
from flora_assets.models.question import Question
from flora_assets.pipeline.batch import Batch, Written
from flora_assets.pipeline.datasets import remember
from flora_assets.pipeline.run import Run
from flora_assets.video.recording import Recording

Ask = Callable[[Recording, Sequence[Question[Any]]], Awaitable[list[Any]]]


def label_batch(batch: Batch, steps: Sequence[str], run: Run) -> Iterator[Written]:
    """Steps that use one model are asked together, and so share one decode."""
    by_model: dict[Model, list[AnyLabeler]] = defaultdict(list)
    for step in steps:
        spec = batch.dataset.specs[step]
        by_model[spec.model].append(batch_labeler(batch, spec))
    for labelers in by_model.values():
        try:
            results = _label(batch, labelers, run)
        except SpendingCapError as stop:
            if not stop.is_daily:  # Or the next backfill would spend what the cap forbade.
                remember(batch.lake, batch.dataset.model_copy(update={"paused": True}))
            raise
        for labeler, rows in zip(labelers, results, strict=True):
            spec = labeler.spec
            if any(row["status"] == "missing" for row in rows):
                batch.require_source()
            yield batch.write(LABEL_TABLES[spec.label], spec.step, labeler.version, rows, spec)


def batch_labeler(batch: Batch, spec: LabelSpec) -> AnyLabeler:
    if spec.label != "captions":
        return labeler_for(spec)
    version = batch.require("segments")
    rows = batch.lake.read(SEGMENTS, batch_id=batch.batch_id, label_version=version, status="ok")
    return Captions(spec, segments_by_episode(rows.to_dicts()), version)


def _label(batch: Batch, labelers: list[AnyLabeler], run: Run) -> list[list[Row]]:
    spec, recordings, progress = labelers[0].spec, batch.recordings, run.progress
    meter = run.budget.meter(batch.lake, spec.model)
    stored = stored_answers(batch.lake, {each.revision for each in recordings}, spec.model.name)
    progress.begin(", ".join(dict.fromkeys(each.spec.label for each in labelers)), len(recordings))

    def log(call: Row) -> None:
        calls.add(call | {"batch_id": batch.batch_id, "role": spec.role})
        progress.call_done()

    async def one(asker: Asker, recording: Recording) -> list[list[Row]]:
        rows = await label_episode(asker.ask, labelers, recording)
        progress.episode_done()
        return rows

    async def every() -> list[list[list[Row]]]:
        asker = Asker(spec.model, stored, log, meter, retry_failed=run.retry_failed)
        async with aclosing(asker):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(one(asker, recording)) for recording in recordings]
            asker.blame_server_if_all_refused()
        return [task.result() for task in tasks]

    with CallLog(batch.lake).saving() as calls:
        try:
            episodes = asyncio.run(every())
        except BaseExceptionGroup as errors:
            raise _first(errors) from None
    return [[row for rows in episodes for row in rows[i]] for i in range(len(labelers))]


async def label_episode(
    ask: Ask, labelers: Sequence[AnyLabeler], recording: Recording
) -> list[list[Row]]:
    """Each labeler's rows."""

    async def answer(plans: list[list[Question[Any]]]) -> list[list[Any]]:
        results = iter(await ask(recording, [q for plan in plans for q in plan]))
        return [list(islice(results, len(plan))) for plan in plans]

    planned = await answer([labeler.plan(recording) for labeler in labelers])
    pairs = list(zip(labelers, planned, strict=True))
    followed = await answer([labeler.follow_up(recording, results) for labeler, results in pairs])
    return [
        [
            _provenance(labeler.spec, recording) | row
            for row in labeler.assemble(recording, results + more)
        ]
        for (labeler, results), more in zip(pairs, followed, strict=True)
    ]


def _provenance(spec: LabelSpec, recording: Recording) -> Row:
    return {
        "episode_id": recording.episode_id,
        "revision": recording.revision,
        "status": "ok",
        "model": spec.model.name,
        "prompt_version": spec.prompt_version,
    }


def _first(error: BaseException) -> BaseException:
    """Requests in flight fail together, for one reason."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
