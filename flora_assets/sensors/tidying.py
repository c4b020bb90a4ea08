"""Tidying the lake's files, and Dagster's partitions."""

import dagster as dg

from flora_assets.assets.partitions import partition_changes
from flora_assets.catalog.opening import find_lake
from flora_assets.core.text import count
from flora_assets.pipeline.tidying import tidy_if_due, tidy_lake
from flora_assets.resources.flora import FloraResource
from flora_assets.sensors.launching import may_write


def small_files(context: dg.SensorEvaluationContext, flora: FloraResource) -> dg.SkipReason:
    """Merges small files once there are many, within the tick, which costs less than a run."""
    has_tidied = may_write(context) and tidy_if_due(find_lake(flora.location))
    return dg.SkipReason("Tidied." if has_tidied else "Nothing was tidied.")


def partitions(context: dg.SensorEvaluationContext, flora: FloraResource) -> dg.SensorResult:
    """Keeps the recent and the unfinished batches as partitions, and retires old finished ones."""
    added, retired = partition_changes(context.instance, flora.names, find_lake(flora.location))
    batches = flora.names.partitions
    changes = batches.build_add_request(added), batches.build_delete_request(retired)
    return dg.SensorResult(
        skip_reason=f"{count(len(added), 'partition')} to add, and {len(retired)} to retire.",
        dynamic_partitions_requests=[each for each in changes if each.partition_keys],
    )


def tidy_tables(context: dg.OpExecutionContext, flora: FloraResource) -> None:
    """Merge small files, and delete replaced ones that no manifest has pinned."""
    result = tidy_lake(find_lake(flora.location))
    context.log.info(
        f"Merged {count(result.files_merged, 'file')}, and deleted {result.files_deleted}."
    )
