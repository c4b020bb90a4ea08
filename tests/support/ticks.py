"""What the daemon does with a tick, without the daemon."""

import dagster as dg

from flora_assets.definitions import definitions, defs


def evaluate(instance, name, cursor=None, *, is_preview=False, definitions=defs):
    repository = definitions.get_repository_def()
    where = {"instance_ref": instance.get_ref(), "repository_def": repository}
    if repository.has_schedule_def(name):
        with dg.build_schedule_context(**where) as context:
            return repository.get_schedule_def(name).evaluate_tick(context)
    last_tick = None if is_preview else 1.0
    with dg.SensorEvaluationContext(
        **where, cursor=cursor, last_tick_completion_time=last_tick
    ) as context:
        result = repository.get_sensor_def(name).evaluate_tick(context)
    for change in () if is_preview else result.dynamic_partitions_requests:
        if isinstance(change, dg.AddDynamicPartitionsRequest):
            instance.add_dynamic_partitions(change.partitions_def_name, change.partition_keys)
        else:
            for key in change.partition_keys:
                instance.delete_dynamic_partition(change.partitions_def_name, key)
    return result


def launch(instance, job, request, definitions=defs):
    subset = definitions.resolve_job_def(job).get_subset(
        asset_selection=set(request.asset_selection),
        asset_check_selection=set(request.asset_check_keys),
    )
    return subset.execute_in_process(
        request.run_config, instance, request.partition_key, False, tags=request.tags
    )


def job_with_a_process_for_each_op():
    return definitions(dg.multiprocess_executor).resolve_job_def("label_batch")
