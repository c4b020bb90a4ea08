"""Coverage and a budgeted mixture at 1 and 10 million clips: `python -m benchmarks.curation`."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory

from flora_assets.config.recipe import Recipe
from flora_assets.curation.coverage import refresh_coverage
from flora_assets.curation.manifests import publish
from flora_assets.lake.store import Lake
from tests.support.synthetic import synthetic_lake


def build(location, clips):
    synthetic_lake(location, clips, skills=40, objects=3000)


def coverage(location, _):
    refresh_coverage(Lake(location))


def mixture(location, clips):
    """A tenth of the pool's hours."""
    recipe = Recipe(
        name="bench",
        where="worst_quality >= 2 AND reward >= 0.5",
        balance=["skill", "embodiment"],
        hours=clips * 4.5 / 3600 / 10,
    )
    publish(Lake(location), recipe)


def timed(step, *arguments):
    started = time.perf_counter()
    step(*arguments)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_own_process(step, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(timed, step, *arguments).result()


if __name__ == "__main__":
    smallest = {}
    for clips in map(int, sys.argv[1:] or (1_000_000, 10_000_000)):
        with TemporaryDirectory() as location:
            in_own_process(build, location, clips)
            for step in (coverage, mixture):
                seconds, gigabytes = in_own_process(step, location, clips)
                ratio = seconds / smallest.setdefault(step, seconds)
                print(f"{clips:>12,} clips, {step.__name__:8}", end=" ")
                print(f"{seconds:5.1f} s ({ratio:4.1f}x), {gigabytes:.1f} GB")
