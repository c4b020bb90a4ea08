"""The lake, as a Dagster resource."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock

from flora_assets.lake.store import Lake
from flora_assets.pipeline.batch import Batch


class LakeResource(dg.ConfigurableResource[Lake]):
    """The Delta tables that hold the labels, and the settings that each dataset is labeled with."""

    uri: str | None = None
    """By default $FLORA_LAKE, or ./flora-lake."""

    @property
    def location(self) -> str:
        return self.uri or os.environ.get("FLORA_LAKE", "flora-lake")

    @contextmanager
    def claim(self, context: dg.AssetExecutionContext) -> Iterator[Batch]:
        """The run's batch. Runs on one machine take turns at an op, so neither pays twice."""
        batch_id = context.partition_key
        locks = Path(context.instance.storage_directory(), "locks")
        with FileLock(locks / f"{batch_id}.{context.op_def.name}"):
            yield Batch.load(Lake.open(self.location), batch_id)
