"""The `windows` table: a record of the stretches of video that each label shows its model."""

from flora_assets.catalog.batch import Batch, StepResult
from flora_assets.catalog.datasets import Dataset
from flora_assets.core.identity import digest
from flora_assets.labels.catalog import AnyModelLabel, make_label
from flora_assets.labels.model_label import ModelLabel
from flora_assets.lake.table import Row
from flora_assets.lake.tables import WINDOWS
from flora_assets.video.clock import SECOND

_TIMES = ("start_s", "end_s", "core_start_s", "core_end_s")


def windows_version(dataset: Dataset) -> str:
    """Return a hash of the options that decide the windows."""
    return digest([label.spec.options for label in _labels_with_windows(dataset)], length=16)


def write_windows(batch: Batch) -> list[StepResult]:
    """Plan and write the windows of a batch's episodes."""
    results = [
        StepResult(WINDOWS, "windows", windows_version(group.dataset), _rows(group), group.ids)
        for group in batch.groups()
    ]
    batch.write(results)
    return results


def _rows(group: Batch) -> list[Row]:
    labels, rows = _labels_with_windows(group.dataset), []
    for recording in group.recordings:
        shared = {"episode_id": recording.episode_id, "revision": recording.revision}
        for label in (label for label in labels if not label.skip_reason(recording)):
            for origin, *times in label.planned_windows(recording):
                seconds = [min(max(time, 0), recording.clock.duration) / SECOND for time in times]
                own = {"kind": label.name, "origin_s": origin / SECOND}
                rows.append(shared | own | dict(zip(_TIMES, seconds, strict=True)))
    return rows


def _labels_with_windows(dataset: Dataset) -> list[AnyModelLabel]:
    labels = (make_label(spec) for spec in dataset.specs.values() if spec.is_runnable)
    return [
        label
        for label in labels
        if isinstance(label, ModelLabel)
        and type(label).planned_windows is not ModelLabel.planned_windows
    ]
