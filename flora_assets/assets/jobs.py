"""The jobs, and how the work that the lake has left maps onto them."""

from collections.abc import Sequence

import dagster as dg

from flora_assets.lake.tables import LABEL_TABLES
from flora_assets.pipeline.postprocess import PostprocessJob
from flora_assets.quality.catalog import CHECKS

_LABELING = ["episodes", "windows", *(table.name for table in LABEL_TABLES.values())]

label_batch = dg.define_asset_job(
    "label_batch",
    selection=dg.AssetSelection.assets(*_LABELING).without_checks(),
    description="Label one batch with the settings that the lake remembers for its dataset.",
)
# A run of its own, so that no model server waits for it.
finish_batch = dg.define_asset_job(
    "finish_batch",
    selection=dg.AssetSelection.assets("skills", "clips", "check_results")
    | dg.AssetSelection.all_asset_checks(),
    description="Gather one batch's labels into skills and clips, and check them.",
    executor_def=dg.in_process_executor,
)
curate = dg.define_asset_job(
    "curate",
    selection=dg.AssetSelection.assets("skill_coverage").downstream(),
    description="Refresh the coverage, and the manifests of the recipes in flora.toml.",
    executor_def=dg.in_process_executor,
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


def request_postprocessing(work: PostprocessJob) -> dg.RunRequest:
    checks = [dg.AssetCheckKey(dg.AssetKey(check.asset), check.name) for check in CHECKS]
    return dg.RunRequest(
        work.key,
        partition_key=work.batch_id,
        asset_selection=assets_of(work.steps),
        asset_check_keys=checks if "check_results" in work.steps else [],
    )
