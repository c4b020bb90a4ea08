"""Declaring ops once, under plain names, and defining them in any namespace."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from flora_assets.resources.flora import FloraResource, explained
from flora_assets.resources.namespace import Namespace

BATCHES = Namespace().partitions
"""In a declared spec, this stands for the batches of any namespace."""

Materializations = Iterator[dg.MaterializeResult[None]]
Materialize = Callable[[dg.AssetExecutionContext, FloraResource], Materializations]


@dataclass(frozen=True)
class AssetOp:
    """An op that materializes some of Flora's assets."""

    name: str
    specs: Sequence[dg.AssetSpec]
    materialize: Materialize
    can_subset: bool = False
    pool: str | None = None

    def define(self, names: Namespace) -> dg.AssetsDefinition:
        """Return its Dagster definition."""

        @dg.multi_asset(
            name=names.name(self.name),
            description=self.materialize.__doc__,
            specs=[in_namespace(spec, names) for spec in self.specs],
            required_resource_keys={names.resource_key},
            can_subset=self.can_subset,
            pool=self.pool and names.name(self.pool),
        )
        def op(context: dg.AssetExecutionContext) -> Materializations:
            with explained():
                for each in self.materialize(context, flora_of(context, names)):
                    assert each.asset_key is not None
                    yield dg.MaterializeResult(
                        asset_key=names.key(each.asset_key.path[-1]),
                        metadata=each.metadata,
                        data_version=each.data_version,
                    )

        return op


def asset_op(*specs: dg.AssetSpec) -> Callable[[Materialize], AssetOp]:
    """Declare a function as the op that materializes these assets."""
    return lambda materialize: AssetOp(materialize.__name__, specs, materialize)


def in_namespace(spec: dg.AssetSpec, names: Namespace) -> dg.AssetSpec:
    """Return a declared spec with the namespace's keys, group and partitions."""
    return spec.replace_attributes(
        key=names.key(spec.key.path[-1]),
        deps=[names.key(dep.asset_key.path[-1]) for dep in spec.deps],
        group_name=names.name(str(spec.group_name)),
        partitions_def=spec.partitions_def and names.partitions,
    )


def single_op_job(
    names: Namespace,
    job_name: str,
    work: Callable[[dg.OpExecutionContext, FloraResource], None],
    config: type[dg.Config] = dg.Config,
) -> dg.JobDefinition:
    """Return a job that runs one function, which has this config and describes the job."""

    @dg.op(
        name=names.name(work.__name__),
        required_resource_keys={names.resource_key},
        config_schema=config.to_config_schema().as_field(),
        out=dg.Out(dg.Nothing),  # Any other output would go to the team's IO manager.
    )
    def op(context: dg.OpExecutionContext) -> None:
        with explained():
            work(context, flora_of(context, names))

    graph = dg.GraphDefinition(names.name(job_name), node_defs=[op])
    return graph.to_job(description=work.__doc__, executor_def=dg.in_process_executor)


def flora_of(context: Any, names: Namespace) -> FloraResource:
    """Return the namespace's resource from the context of an op or a check."""
    flora: FloraResource = getattr(context.resources, names.resource_key)
    return flora
