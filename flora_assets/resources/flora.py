"""Flora's one Dagster resource."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import dagster as dg
from duckdb import DuckDBPyConnection
from pydantic import PrivateAttr

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.opening import find_lake, open_lake
from flora_assets.catalog.views import connect
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.errors import FloraError
from flora_assets.inference.budget import spent_on
from flora_assets.inference.context import RunContext
from flora_assets.labels.settings import load_settings
from flora_assets.lake.leases import lease
from flora_assets.resources.liveness import alive
from flora_assets.resources.namespace import LAKE_TAG, PREFIX_TAG, Namespace
from flora_assets.video.frame_cache import FrameCache

OpContext = dg.AssetExecutionContext | dg.AssetCheckExecutionContext


class FloraResource(dg.ConfigurableResource["FloraResource"]):
    """A lake and its settings. Your own assets read the labels through `connect()`."""

    # These three are not fields, because any run's config would reset those to their defaults.
    lake: ClassVar[str | None] = None
    """The lake's path or URL. By default $FLORA_LAKE, or ./flora-lake."""
    config: ClassVar[str | None] = None
    """The settings file. By default $FLORA_CONFIG, or ./flora.toml."""
    key_prefix: ClassVar[str | None] = None

    trial: str | None = None
    """Label under this trial's name, and leave the current labels as they are."""
    retry_failed: bool = False
    """Ask again where every attempt so far gave a bad answer."""
    steps: list[str] | None = None
    """Run only these steps, such as `rubric:cup`. By default, all steps of the selected assets."""
    recordings: dict[str, list[str]] = {}
    """By step, the `recording_id`s to run it on. By default, the whole batch."""
    as_of: str | None = None
    """Mix from the table versions that this manifest, `name@version`, was made from."""

    _frame_cache: FrameCache | None = PrivateAttr(None)

    def connect(self) -> DuckDBPyConnection:
        """Return a DuckDB connection with the lake's views, which hold the current rows."""
        return connect(self.location)

    @property
    def location(self) -> str:
        """The lake's path or URL."""
        return self.lake or os.environ.get("FLORA_LAKE", "flora-lake")

    @property
    def names(self) -> Namespace:
        """The names of this lake's definitions."""
        return Namespace(self.key_prefix)

    def settings(self) -> Settings:
        """Read the settings file, as it is now."""
        config = self.config or os.environ.get("FLORA_CONFIG")
        return load_settings(Path(config) if config else None, may_download=True)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["FloraResource"]:
        """Tag Flora's own runs with their lake, and mark them as alive."""
        instance, run = context.instance, context.run
        with ExitStack() as stack:
            if instance and run and self.names.takes_part_in(run):
                if (lake := find_lake(self.location)).exists():
                    prefix = {PREFIX_TAG: self.key_prefix} if self.key_prefix else {}
                    instance.add_run_tags(run.run_id, {LAKE_TAG: lake.id} | prefix)
                # A team's executor may give each step a process, whose end is not the run's.
                if self.names.is_job(run) or not self.key_prefix:
                    stack.enter_context(alive(instance, run.run_id))
            self._frame_cache = stack.enter_context(closing(FrameCache()))
            yield self

    @contextmanager
    def open_batch(self, context: OpContext) -> Iterator[tuple[Batch, RunContext]]:
        """Load the run's batch, once no other run on any machine has this op on it."""
        run = replace(self.run_context(), retry_failed=self.retry_failed)
        if "in_process" in context.job_def.executor_def.name:  # Otherwise no step could share it.
            run = replace(run, frame_cache=self._frame_cache)
        op = context.op_def.name.removeprefix(self.names.name(""))
        name, wait = f"{context.partition_key}.{op}", run.coordinator.raise_if_cancelled
        with lease(lake := open_lake(self.location), name, wait):
            yield Batch.load(lake.trial(self.trial), context.partition_key), run

    def run_context(self) -> RunContext:
        """Return what an op needs besides its batch."""
        return RunContext.of(self.settings(), _LoggedWarnings())

    @contextmanager
    def spending(self, context: OpContext, batch: Batch, run: RunContext) -> Iterator[None]:
        """Keep a run's ops under its one cap, in whichever processes they run.

        They take turns, and each starts from what the lake says that the others have spent.
        A retry goes on from the run that it repeats.
        """
        if not run.budget.caps.max_cost:
            yield
            return
        ids = [context.run.run_id]
        if "dagster/retry_number" in context.run.tags:
            ids.append(context.run.root_run_id or "")
        records = context.instance.get_run_records(dg.RunsFilter(run_ids=ids))
        with lease(batch.lake, f"{batch.batch_id}.spending"):
            since = min(record.create_timestamp for record in records)
            run.budget.spent = spent_on(batch.lake, batch.batch_id, since)
            yield


class _LoggedWarnings(Progress):
    def warn(self, message: str) -> None:
        dg.get_dagster_logger().warning(message)


@contextmanager
def explained() -> Iterator[None]:
    """Raise Flora's errors as the kind whose message a run's page opens on."""
    try:
        yield
    except FloraError as error:
        raise dg.Failure(str(error)) from error
