"""Bringing skills, clips, checks, coverage and manifests up to date with the labels."""

from collections.abc import Iterable

from flora_assets.catalog.datasets import Dataset
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.core.text import count
from flora_assets.errors import InfeasibleError
from flora_assets.inference.context import RunContext
from flora_assets.lake.store import Lake
from flora_assets.pipeline.postprocess import pending_postprocessing


def postprocess(
    lake: Lake, datasets: Iterable[Dataset], settings: Settings, progress: Progress
) -> bool:
    """Build the skills, clips and check results that are due. Return whether any were."""
    if jobs := [job for dataset in datasets for job in pending_postprocessing(lake, dataset)]:
        progress.info(f"Gathering clips and checking labels in {count(len(jobs), 'batch')}")
        from flora_assets.definitions.runner import run_postprocessing  # Dagster imports slowly.

        run_postprocessing(lake, jobs, settings, RunContext(progress))
    return bool(jobs)


def postprocess_and_curate(
    lake: Lake, datasets: Iterable[Dataset], settings: Settings, progress: Progress
) -> None:
    """Postprocess, and refresh the coverage and the manifests if that changed anything."""
    if postprocess(lake, datasets, settings, progress):
        from flora_assets.definitions.runner import run_curation

        try:
            run_curation(lake, settings)
        except InfeasibleError as error:  # The recipe may be met once more is labeled.
            progress.warn(str(error))
