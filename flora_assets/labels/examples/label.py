"""Segments, captions or outcomes that come from examples alone."""

from functools import cache
from typing import Any

from flora_assets.labels.base import ComputedLabel, Label
from flora_assets.lake.table import Row
from flora_assets.video.recording import Recording

ORIGIN, UNSURE = "examples", "unsure"
TEACHABLE = ("segments", "captions", "outcome")


@cache
def without_model(label: type[Label[Any]]) -> type[Label[Any]]:
    """Return a label like this one, whose only rows are those that examples gave."""

    class FromExamples(ComputedLabel[Any]):
        name, table, per, reads = label.name, label.table, label.per, label.reads
        reads_failed_rows = True

        def compute(self, recording: Recording) -> list[Row]:
            return list(self.inputs.taught.get(recording.episode_id, ()))

    return FromExamples
