"""The lake, as a Dagster resource."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import dagster as dg
from filelock import Timeout

from flora_assets.ingest.batch import Batch
from flora_assets.lake.store import Lake
from flora_assets.pipeline.dispatch import current_dispatcher
from flora_assets.resources.liveness import alive, lock


class LakeResource(dg.ConfigurableResource["LakeResource"]):
    """The Delta tables that hold the labels, and the settings that each dataset is labeled with."""

    uri: str | None = None
    """By default $FLORA_LAKE, or ./flora-lake."""

    @property
    def location(self) -> str:
        return self.uri or os.environ.get("FLORA_LAKE", "flora-lake")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["LakeResource"]:
        instance, run = context.instance, context.run
        with alive(instance, run.run_id) if instance and run else nullcontext():
            yield self

    @contextmanager
    def claim(
        self, context: dg.AssetExecutionContext | dg.AssetCheckExecutionContext
    ) -> Iterator[Batch]:
        """The run's batch. Runs on one machine take turns at an op, so neither pays twice."""
        batch_id, dispatcher = context.partition_key, current_dispatcher()
        turn = lock(context.instance, f"{batch_id}.{context.op_def.name}")
        with dispatcher.aside(), ExitStack() as held:
            while not turn.is_locked:
                dispatcher.raise_if_cancelled()
                with suppress(Timeout):
                    held.enter_context(turn.acquire(timeout=1))
            yield Batch.load(Lake.open(self.location), batch_id)
