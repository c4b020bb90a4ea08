"""What one run may be told, beyond the settings that its dataset remembers."""

import os
from pathlib import Path

import dagster as dg

from flora_assets.config.load import load_settings
from flora_assets.config.schema import Settings
from flora_assets.inference.budget import Budget


class RunOptions(dg.ConfigurableResource[None]):
    """Choices for one run."""

    retry_failed: bool = False
    """Ask again where every attempt so far gave a bad answer."""
    rubrics: list[str] | None = None
    """Only the rubrics of these names; by default, all of the dataset's."""
    as_of: str | None = None
    """Mix from the lake as this manifest, `name@version`, read it."""


def current_settings() -> Settings:
    """$FLORA_CONFIG, or ./flora.toml, as it is now."""
    config = os.environ.get("FLORA_CONFIG")
    return load_settings(Path(config) if config else None)


@dg.resource(description="flora.toml, read when a run or a tick starts.")
def settings_resource(_: dg.InitResourceContext) -> Settings:
    return current_settings()


@dg.resource(description="The run's spending, against the caps in flora.toml.")
def budget_resource(_: dg.InitResourceContext) -> Budget:
    return Budget(current_settings().spending)
