"""Labeling a group's episodes from their tasks' examples."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.datasets import Dataset, load_datasets
from flora_assets.catalog.embeddings import embed_missing, read_embeddings
from flora_assets.core.identity import digest
from flora_assets.core.progress import Progress
from flora_assets.curation.examples import UNNAMED, Task, find_examples
from flora_assets.inference.question import Failure
from flora_assets.labels.base import HELD, failed
from flora_assets.labels.catalog import AnyLabel
from flora_assets.labels.examples.embedding import Embedding
from flora_assets.labels.examples.label import ORIGIN, UNSURE
from flora_assets.labels.examples.observations import Observation
from flora_assets.labels.examples.steps import Step
from flora_assets.labels.examples.teacher import Example, Teacher, UnsureError
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.quality.gate import held_episodes
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording


class Teachers:
    """The teacher of each of a dataset's tasks."""

    def __init__(
        self, lake: Lake, dataset: Dataset, options: Mapping[str, Any], progress: Progress
    ) -> None:
        self._lake, self._encoder, self._progress = lake.trial(None), options["encoder"], progress
        steps, from_pilots = dataset.source.steps, options["from_pilots"]
        self.examples = find_examples(lake, dataset.name, steps, from_pilots=from_pilots)

    def of(self, task: Task) -> Teacher:
        """Return a task's teacher, embedding any examples that are not yet."""
        return Teacher(list(self._observed(self.examples.get(task, []))))

    def _observed(self, examples: list[Example]) -> Iterator[tuple[Example, Observation]]:
        found = find_recordings(self._lake, [each.episode_id for each in examples])
        recordings, datasets = {r.revision: r for _, r in found}, load_datasets(self._lake)
        embed_missing(self._lake, recordings.values(), self._encoder, self._progress)
        embeddings = dict(read_embeddings(self._lake, list(recordings), self._encoder))
        for each in (each for each in examples if each.revision in embeddings):
            dataset = datasets[each.episode_id.partition("/")[0]]
            yield each, _observe(dataset, recordings[each.revision], embeddings[each.revision])


def taught_rows(group: Batch, label: AnyLabel, progress: Progress) -> dict[str, list[Row]]:
    """Return the rows that examples give, by episode. With a model, the unsure are left to it."""
    assert label.spec.examples is not None
    shared = {"origin": ORIGIN, "model": label.spec.examples["encoder"], "prompt_version": None}
    recordings = [r for r in group.recordings if r.episode_id not in label.inputs.imported]
    if label.name == "captions":
        rows = {r.episode_id: list(map(_caption, label.actions(r))) for r in recordings}
    else:
        rows = dict(_predictions(group, label, recordings, progress))
    return {
        episode_id: [shared | row for row in own]
        for episode_id, own in rows.items()
        if not (label.spec.role and any("status" in row for row in own))
    }


def _predictions(
    group: Batch, label: AnyLabel, recordings: list[Recording], progress: Progress
) -> Iterator[tuple[str, list[Row]]]:
    options = label.spec.examples or {}
    held, by_task = held_episodes(group, group.dataset.checks), defaultdict(list)
    robots = {member["episode_id"]: member["embodiment"] for member in group.members}
    for each in recordings:
        if reason := held.get(each.episode_id):
            yield each.episode_id, _no_label(label, each, HELD, f"the scan holds it: {reason}")
        else:
            by_task[each.task, robots[each.episode_id]].append(each)
    teachers = Teachers(group.lake, group.dataset, options, progress)
    for task, own in by_task.items():
        teacher, by_revision = teachers.of(task), defaultdict(list)
        errors = embed_missing(group.lake, own, options["encoder"], progress)
        for each in own:
            if error := errors.get(each.revision):
                yield each.episode_id, _no_label(label, each, error.status, str(error))
            else:
                by_revision[each.revision].append(each)
        for revision, embedding in read_embeddings(group.lake, [*by_revision], options["encoder"]):
            for each in by_revision[revision]:
                yield each.episode_id, _predict(teacher, label, group.dataset, each, embedding)


def _predict(
    teacher: Teacher, label: AnyLabel, dataset: Dataset, recording: Recording, embedding: Embedding
) -> list[Row]:
    observe = partial(_observe, dataset, recording, embedding)
    try:
        if label.name == "segments":
            return [_action(recording, step) for step in teacher.steps(observe)]
        score = teacher.score(observe)
    except UnsureError as error:
        return _no_label(label, recording, UNSURE, str(error))
    return [{"score": score, "reward": (score - 1) / 4, "reward_source": "score"}]


def _observe(dataset: Dataset, recording: Recording, embedding: Embedding) -> Observation:
    return Observation.of(recording, embedding, dataset.robot.grippers if dataset.robot else ())


def _action(recording: Recording, step: Step) -> Row:
    start_s, end_s = round(step.start_s, 6), round(step.end_s, 6)
    return {
        "segment_id": digest(recording.revision, ORIGIN, step.name, start_s, end_s, length=20),
        "start_s": start_s,
        "end_s": end_s,
        "description": None if step.name.startswith(UNNAMED) else step.name,
        **dict.fromkeys(("open_start", "open_end", "unresolved_seam"), False),
    }


def _caption(action: Row) -> Row:
    if action["origin"] == ORIGIN and action["description"]:
        return {"segment_id": action["segment_id"], "caption": action["description"]}
    return failed(Failure(UNSURE, "no example names this action"), segment_id=action["segment_id"])


def _no_label(label: AnyLabel, recording: Recording, status: str, reason: str) -> list[Row]:
    whole = {"unknown_start_s": 0.0, "unknown_end_s": recording.clock.duration / SECOND}
    return [failed(Failure(status, reason), **(whole if label.name == "segments" else {}))]
