"""Bringing up to date what follows from the labels."""

from collections.abc import Iterable

from flora_assets.cli.bars import Bars
from flora_assets.cli.terminal import count, say
from flora_assets.config.schema import Settings
from flora_assets.errors import InfeasibleError
from flora_assets.ingest.datasets import Dataset
from flora_assets.lake.store import Lake
from flora_assets.pipeline.context import RunContext
from flora_assets.pipeline.postprocess import pending_postprocessing


def finish_batches(lake: Lake, datasets: Iterable[Dataset], settings: Settings) -> bool:
    """Returns whether any was due."""
    if pending := [work for dataset in datasets for work in pending_postprocessing(lake, dataset)]:
        say(f"Gathering clips and checking labels in {count(len(pending), 'batch')}")
        from flora_assets.orchestration.runner import (
            run_postprocessing,  # Dagster takes a second to import.
        )

        run_postprocessing(lake, pending, settings, RunContext(Bars()))
    return bool(pending)


def finish_and_curate(lake: Lake, datasets: Iterable[Dataset], settings: Settings) -> None:
    if finish_batches(lake, datasets, settings):
        from flora_assets.orchestration.runner import run_curation

        try:
            run_curation(lake, settings)
        except InfeasibleError as error:  # More labels may yet meet it.
            say(f"Warning: {error}", "yellow")
