"""Labeling a batch: plan, ask, assemble, write."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from flora_assets.config.schema import Model
from flora_assets.errors import SpendingCapError
from flora_assets.inference.question import Question
from flora_assets.ingest.batch import Batch, StepOutput
from flora_assets.ingest.datasets import save_dataset
from flora_assets.labels.captions import Captions, segments_by_episode
from flora_assets.labels.registry import AnyLabeler, labeler_for
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import Row
from flora_assets.lake.tables import LABEL_TABLES, SEGMENTS
from flora_assets.pipeline.context import RunContext
from flora_assets.pipeline.inference import Ask, InferenceJob, run_inference
from flora_assets.video.recording import Recording


def label_batch(batch: Batch, steps: Sequence[str], run: RunContext) -> Iterator[StepOutput]:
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
                save_dataset(batch.lake, batch.dataset.model_copy(update={"paused": True}))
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


def _label(batch: Batch, labelers: list[AnyLabeler], run: RunContext) -> list[list[Row]]:
    spec = labelers[0].spec
    episodes = run_inference(
        batch.lake,
        [(batch.batch_id, recording) for recording in batch.recordings],
        InferenceJob(
            ", ".join(dict.fromkeys(e.spec.label for e in labelers)), spec.role, spec.model
        ),
        run,
        lambda ask, recording: label_episode(ask, labelers, recording),
    )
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
