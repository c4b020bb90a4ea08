"""Running the pipeline's steps directly, for scenarios in which Dagster would only cost time."""

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.completions import input_steps
from flora_assets.catalog.episodes import read_episodes
from flora_assets.config.recipe import read_recipes
from flora_assets.curation.coverage import refresh_coverage
from flora_assets.curation.manifests import find_manifest, publish
from flora_assets.definitions import history, runner
from flora_assets.labels.catalog import scan_labels
from flora_assets.pipeline.checks import check_batch
from flora_assets.pipeline.label import run_steps
from flora_assets.pipeline.postprocess import write_near_duplicates, write_skills_and_clips
from flora_assets.pipeline.windows import write_windows


def run_backlog(lake, backlog, plans, settings, run):
    for batch_id, steps in backlog.items():
        batch, left = Batch.load(lake, batch_id), dict(steps)
        if left.pop("episodes", False) is not False:
            read_episodes(batch, run)
        if "windows" in left:
            write_windows(batch.only(left.pop("windows")))
        left.pop("embeddings", None)
        while left:
            scan = [step for step in left if step in scan_labels()]
            ready = scan or [step for step in left if not input_steps(step, left)]
            run_steps(batch, {step: left.pop(step) for step in ready}, run)


def run_postprocessing(lake, jobs, settings, run):
    for job in jobs:
        batch = Batch.load(lake, job.batch_id)
        if "clips" in job.steps:
            write_near_duplicates(batch)
            write_skills_and_clips(batch)
        if "check_results" in job.steps:
            check_batch(batch)


def run_curation(lake, settings, as_of=None):
    refresh_coverage(lake)
    for recipe in read_recipes(settings.recipes):
        publish(lake, recipe, as_of and find_manifest(lake, as_of).versions)


def bypass_dagster(monkeypatch):
    for step in (run_backlog, run_postprocessing, run_curation):
        monkeypatch.setattr(runner, step.__name__, step)
    monkeypatch.setattr(runner, "restore_instance", lambda lake: None)
    monkeypatch.setattr(history, "delete_runs", lambda *batches: None)
