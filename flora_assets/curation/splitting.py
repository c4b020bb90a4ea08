"""Which split an episode belongs to."""

import duckdb

from flora_assets.config.recipe import Recipe
from flora_assets.curation.grouping import group_sql
from flora_assets.errors import InfeasibleError

# A copy takes its original's group, and so its split.
_CREATE_SPLITS = """
    CREATE TEMP TABLE splits AS
    WITH grouped AS (SELECT episode_id, revision, lower({group}) AS value FROM episodes),
    members AS (
        SELECT own.episode_id, coalesce(original.value, own.value) AS value,
               coalesce(original_revision, own.revision) AS recording
        FROM grouped AS own
        LEFT JOIN scans USING (episode_id)
        LEFT JOIN grouped AS original ON original.episode_id = duplicate_of
    )
    SELECT episode_id, value, if(
        if(
            len($held_out::VARCHAR[]) > 0,
            coalesce(list_contains($held_out::VARCHAR[], value), false),
            md5_number_upper($seed || coalesce(value, recording)) / 2 ** 64 < $validation
        ), 'validation', 'train'
    ) AS split
    FROM members
"""


def create_splits(views: duckdb.DuckDBPyConnection, recipe: Recipe) -> None:
    """Create the table `splits`, with each episode's split."""
    setting, held_out = f"The recipe {recipe.name}: split_by", [v.lower() for v in recipe.hold_out]
    group = group_sql(views, "episodes", recipe.split_by, setting) if recipe.split_by else "NULL"
    views.execute(
        _CREATE_SPLITS.format(group=group),
        {"seed": str(recipe.seed), "validation": recipe.validation, "held_out": held_out},
    )
    values = [value for (value,) in views.sql("SELECT DISTINCT value FROM splits").fetchall()]
    if absent := [value for value in held_out if value not in values]:
        known = ", ".join(sorted(filter(None, values))[:20]) or "none"
        raise InfeasibleError(f"no episode has the {recipe.split_by} {absent[0]}, only {known}")
