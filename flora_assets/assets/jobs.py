"""The jobs on one batch, and how a backlog's steps map onto them."""

from collections.abc import Sequence

import dagster as dg

from flora_assets.lake.tables import LABEL_TABLES

label_batch = dg.define_asset_job(
    "label_batch",
    selection=dg.AssetSelection.groups("video", "actions", "rewards").without_checks(),
    description="Label one batch with the settings that the lake remembers for its dataset.",
)
# A run of its own, so that no model server waits for it.
check_batch = dg.define_asset_job(
    "check_batch",
    selection=dg.AssetSelection.groups("quality") | dg.AssetSelection.all_asset_checks(),
    description="Check one batch's labels with the thresholds that the lake remembers.",
)


def assets_of(steps: Sequence[str]) -> list[dg.AssetKey]:
    tables = {str(label): table.name for label, table in LABEL_TABLES.items()}
    labels = dict.fromkeys(step.partition(":")[0] for step in steps)
    return [dg.AssetKey(tables.get(name, name)) for name in labels]


def request_steps(
    batch_id: str, steps: Sequence[str], run_key: str | None = None, *, retry_failed: bool = False
) -> dg.RunRequest:
    rubrics = [step.removeprefix("rubric:") for step in steps if step.startswith("rubric:")]
    options = {"retry_failed": retry_failed, "rubrics": rubrics}
    return dg.RunRequest(
        run_key,
        {"resources": {"options": {"config": options}}},
        partition_key=batch_id,
        asset_selection=assets_of(steps),
        asset_check_keys=[],
    )
