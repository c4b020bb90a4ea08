"""The lake, as a Dagster resource."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import dagster as dg

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.opening import find_lake, open_lake
from flora_assets.errors import FloraError
from flora_assets.inference.context import Coordinator
from flora_assets.lake.leases import lease
from flora_assets.resources.liveness import alive

LAKE_TAG = "flora/lake"
"""The tag by which Flora knows its own runs, on an instance that it shares."""


class LakeResource(dg.ConfigurableResource["LakeResource"]):
    """The Delta tables that hold the labels, and the settings that each dataset is labeled with."""

    uri: str | None = None
    """The lake's path or URL. By default $FLORA_LAKE, or ./flora-lake."""
    trial: str | None = None
    """Label under this trial's name, and leave the current labels as they are."""

    @property
    def location(self) -> str:
        """The lake's path or URL."""
        return self.uri or os.environ.get("FLORA_LAKE", "flora-lake")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["LakeResource"]:
        """Tag the run with its lake, and mark it as alive while it uses the resource."""
        instance, run = context.instance, context.run
        if instance and run and (lake := find_lake(self.location)).exists():
            instance.add_run_tags(run.run_id, {LAKE_TAG: lake.id})
        with alive(instance, run.run_id) if instance and run else nullcontext():
            yield self

    @contextmanager
    def open_batch(
        self, context: dg.AssetExecutionContext | dg.AssetCheckExecutionContext
    ) -> Iterator[Batch]:
        """Load the run's batch, once no other run on any machine has this op on it."""
        coordinator = getattr(context.resources, "coordinator", Coordinator())
        name = f"{context.partition_key}.{context.op_def.name}"
        wait = coordinator.raise_if_cancelled
        with explained(), lease(lake := open_lake(self.location), name, wait):
            yield Batch.load(lake.trial(self.trial), context.partition_key)


@contextmanager
def explained() -> Iterator[None]:
    """Raise Flora's errors as the kind whose message a run's page opens on."""
    try:
        yield
    except FloraError as error:
        raise dg.Failure(str(error)) from error
