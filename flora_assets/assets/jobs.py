"""The job that labels one batch, and how a backlog's steps map onto it."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from flora_assets.lake.tables import LABEL_TABLES

label_batch = dg.define_asset_job(
    "label_batch",
    selection=dg.AssetSelection.groups("video", "actions", "rewards"),
    description="Label one batch with the settings that the lake remembers for its dataset.",
)


def assets_of(steps: Sequence[str]) -> list[dg.AssetKey]:
    labels = dict.fromkeys(step.partition(":")[0] for step in steps)
    return [
        dg.AssetKey(LABEL_TABLES[name].name if name in LABEL_TABLES else name) for name in labels
    ]


def run_config(steps: Sequence[str], *, retry_failed: bool = False) -> dict[str, Any]:
    rubrics = [step.removeprefix("rubric:") for step in steps if step.startswith("rubric:")]
    return {
        "resources": {"options": {"config": {"retry_failed": retry_failed, "rubrics": rubrics}}}
    }
