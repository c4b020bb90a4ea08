"""Running the assets from the command line, on the instance that `flora ui` shows."""

import dagster as dg

from flora_assets.assets.jobs import assets_of, label_batch, run_config
from flora_assets.assets.reporting import BATCHES
from flora_assets.definitions import definitions
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS
from flora_assets.pipeline.backlog import Backlog
from flora_assets.pipeline.progress import Progress
from flora_assets.resources.instance import open_instance
from flora_assets.resources.lake import LakeResource

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_backlog(lake: Lake, backlog: Backlog, progress: Progress, *, retry_failed: bool) -> None:
    job = definitions(LakeResource(uri=lake.uri), progress).resolve_job_def(label_batch.name)
    with open_instance(lake) as instance:
        instance.add_dynamic_partitions(str(BATCHES.name), list(backlog))
        for batch_id, steps in backlog.items():
            try:
                job.execute_in_process(
                    run_config=run_config(steps, retry_failed=retry_failed) | _QUIET,
                    instance=instance,
                    partition_key=batch_id,
                    asset_selection=assets_of(steps),
                )
            except dg.DagsterExecutionInterruptedError:
                raise KeyboardInterrupt from None


def restore_instance(lake: Lake) -> None:
    """Tell Dagster of the batches and finished steps that only the lake knows."""
    batches = lake.collect(lake.scan(ARRIVALS).select("batch_id").unique().sort("batch_id"))
    done = lake.collect(
        latest(lake.scan(COMPLETIONS), "batch_id", "step").select("batch_id", "step")
    )
    with open_instance(lake) as instance:
        instance.add_dynamic_partitions(str(BATCHES.name), batches["batch_id"].to_list())
        finished = [(key, batch) for batch, step in done.iter_rows() for key in assets_of([step])]
        known = {key: instance.get_materialized_partitions(key) for key in dict(finished)}
        for key, batch in dict.fromkeys(finished):
            if batch not in known[key]:
                event = dg.AssetMaterialization(key, "Restored from the lake.", partition=batch)
                instance.report_runless_asset_event(event)
