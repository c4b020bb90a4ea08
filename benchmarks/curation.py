"""Coverage and a budgeted mixture, at 1 and 10 million clips."""

from benchmarks.measure import measure, report
from flora_assets.config.recipe import Recipe
from flora_assets.curation.coverage import refresh_coverage
from flora_assets.curation.manifests import publish
from flora_assets.lake.store import Lake
from tests.support.synthetic import synthetic_lake


def _build(location, clips):
    synthetic_lake(location, clips, skills=40, objects=3000)


def _coverage(location, _):
    refresh_coverage(Lake(location))


def _mixture(location, clips):
    """A tenth of the pool's hours."""
    recipe = Recipe(
        name="bench",
        where="worst_quality >= 2 AND reward >= 0.5",
        balance=["skill", "embodiment"],
        hours=clips * 4.5 / 3600 / 10,
    )
    publish(Lake(location), recipe)


def curation():
    for millions in (1, 10):
        arguments = f"clips-{millions}", millions * 10**6
        measure(_build, *arguments)
        for name, step, target in (
            ("Coverage", _coverage, "10 s"),
            ("A mixture", _mixture, "60 s, 4 GB"),
        ):
            usage = measure(step, *arguments)
            value = f"{usage.wall_s:.1f} s, {usage.peak_gb:.1f} GB"
            report(f"{name} of {millions} million clips", value, f"{target} at 10 million")
