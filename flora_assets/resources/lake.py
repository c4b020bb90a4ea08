"""The lake, as a Dagster resource."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import dagster as dg
from filelock import FileLock, Timeout

from flora_assets.errors import FloraError
from flora_assets.ingest.batch import Batch
from flora_assets.lake.store import Lake
from flora_assets.resources.liveness import alive, lock


class LakeResource(dg.ConfigurableResource["LakeResource"]):
    """The Delta tables that hold the labels, and the settings that each dataset is labeled with."""

    uri: str | None = None
    """The lake's path or URL. By default $FLORA_LAKE, or ./flora-lake."""

    @property
    def location(self) -> str:
        """The lake's path or URL."""
        return self.uri or os.environ.get("FLORA_LAKE", "flora-lake")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["LakeResource"]:
        """Mark the run as alive while it uses the resource."""
        instance, run = context.instance, context.run
        with alive(instance, run.run_id) if instance and run else nullcontext():
            yield self

    @contextmanager
    def open_batch(
        self, context: dg.AssetExecutionContext | dg.AssetCheckExecutionContext
    ) -> Iterator[Batch]:
        """Load the run's batch, and lock it for this op so that two runs do not both pay for it."""
        op_lock = batch_lock(context.instance, context.partition_key, context.op_def.name)
        coordinator = getattr(context.resources, "coordinator", None)
        with explained(), ExitStack() as held:
            while not op_lock.is_locked:
                if coordinator:
                    coordinator.raise_if_cancelled()
                with suppress(Timeout):
                    held.enter_context(op_lock.acquire(timeout=1))
            yield Batch.load(Lake.open(self.location), context.partition_key)


@contextmanager
def explained() -> Iterator[None]:
    """Raise Flora's errors as the kind whose message a run's page opens on."""
    try:
        yield
    except FloraError as error:
        raise dg.Failure(str(error)) from error


def batch_lock(instance: dg.DagsterInstance, batch_id: str, op_name: str) -> FileLock:
    """Return the lock for one op on one batch. It covers this machine only."""
    return lock(instance, f"{batch_id}.{op_name}")
