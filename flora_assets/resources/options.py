"""What one run is given besides its dataset's stored settings."""

import os
from collections.abc import Iterator
from contextlib import closing
from logging import Logger
from pathlib import Path

import dagster as dg

from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.inference.budget import Budget
from flora_assets.inference.context import Coordinator
from flora_assets.labels.settings import load_settings
from flora_assets.labels.spec import LabelSpec
from flora_assets.video.frame_cache import FrameCache


class RunOptions(dg.ConfigurableResource[None]):
    """Choices for one run."""

    retry_failed: bool = False
    """Ask again where every attempt so far gave a bad answer."""
    steps: list[str] | None = None
    """Run only these steps, such as `rubric:cup`. By default, all steps of the selected assets."""
    recordings: dict[str, list[str]] = {}
    """By step, the `recording_id`s to run it on. By default, the whole batch."""
    as_of: str | None = None
    """Mix from the table versions that this manifest, `name@version`, was made from."""

    def includes(self, spec: LabelSpec) -> bool:
        """Return whether the run should include this step."""
        return self.steps is None or spec.step in self.steps


def current_settings() -> Settings:
    """Read the settings from $FLORA_CONFIG, or else ./flora.toml."""
    config = os.environ.get("FLORA_CONFIG")
    return load_settings(Path(config) if config else None, may_download=True)


@dg.resource(description="flora.toml, read when a run or a tick starts.")
def settings_resource(_: dg.InitResourceContext) -> Settings:
    """Read the current settings."""
    return current_settings()


@dg.resource(description="The run's spending, against the caps in flora.toml.")
def budget_resource(_: dg.InitResourceContext) -> Budget:
    """Give each run a budget with the current spending caps."""
    return Budget(current_settings().spending)


@dg.resource(description="The request limits and locks that the run's steps share.")
def coordinator_resource(_: dg.InitResourceContext) -> Coordinator:
    """Give each run its own coordinator."""
    return Coordinator()


@dg.resource(description="Frames that the scan decodes for the run's later steps.")
def frame_cache_resource(_: dg.InitResourceContext) -> Iterator[FrameCache]:
    """Give each run its own cache."""
    with closing(FrameCache()) as cache:
        yield cache


class _LoggingProgress(Progress):
    def __init__(self, log: Logger) -> None:
        self._log = log

    def warn(self, message: str) -> None:
        self._log.warning(message)


@dg.resource(description="Where the steps' warnings go.")
def progress_resource(_: dg.InitResourceContext) -> Progress:
    """Send the steps' warnings to the run's Dagster log."""
    return _LoggingProgress(dg.get_dagster_logger())
