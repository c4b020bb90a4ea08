"""What is left to do, by the lake alone."""

from collections import defaultdict
from collections.abc import Sequence

from flora_assets.ingest.datasets import Dataset
from flora_assets.labels.captions import Captions
from flora_assets.labels.registry import labeler_for
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS
from flora_assets.pipeline.survey import EPISODES_VERSION, windows_version

Backlog = dict[str, list[str]]
"""Steps by batch, each after those that it reads."""


def backlog(
    lake: Lake, dataset: Dataset, steps: Sequence[str], *, retry_failed: bool = False
) -> Backlog:
    """Steps that never finished, or whose active version is not the dataset's."""
    present = latest(lake.scan(ARRIVALS).filter(dataset=dataset.name), "episode_id")
    batches = lake.collect(present.filter(removed=False).select("batch_id").unique())
    done: dict[str, dict[str, Row]] = defaultdict(dict)
    active = latest(lake.scan(COMPLETIONS).filter(dataset=dataset.name), "batch_id", "step")
    for completion in lake.collect(active.drop("settings")).to_dicts():
        done[completion["batch_id"]][completion["step"]] = completion
    versions = {"episodes": EPISODES_VERSION, "windows": windows_version(dataset)}
    versions |= {
        step: labeler_for(spec).version for step, spec in dataset.specs.items() if step in steps
    }
    pending = {
        batch: _pending(dataset, versions, done[batch], retry_failed)
        for batch in sorted(batches["batch_id"])
    }
    return {batch: steps for batch, steps in pending.items() if steps}


def _pending(
    dataset: Dataset, versions: dict[str, str], done: dict[str, Row], retry_failed: bool
) -> list[str]:
    pending: list[str] = []
    for step, version in versions.items():
        if step == "captions" and step in done:
            segments = done["segments"]
            outdated = "segments" in pending or segments["sequence"] > done[step]["sequence"]
            of_active = Captions(dataset.specs[step], segments_version=segments["label_version"])
            version = "" if outdated else of_active.version
        is_current = step in done and done[step]["label_version"] == version
        if not is_current or (retry_failed and step in dataset.specs and done[step]["failures"]):
            pending.append(step)
    return pending
