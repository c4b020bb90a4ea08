"""Finding the clips that a recipe may choose from, and why each other clip is excluded."""

import re

import duckdb

from flora_assets.config.recipe import Recipe
from flora_assets.curation.conditions import conditions
from flora_assets.curation.grouping import group_sql
from flora_assets.errors import UsageError
from flora_assets.labels.registry import LABELS

HELD = "a failed check holds it"
PARTIAL_EPISODE, DUPLICATE = "another clip of its episode is out", "an identical recording is in"

# A segment_id derives from the recording's content, so `random_key` is the same in any lake.
RANDOM_KEY = "md5_number_lower($seed || segment_id)"
_SCREEN = """
    CREATE OR REPLACE TEMP TABLE screened AS
    SELECT
        {random_key} AS random_key, episode_id, hash(revision) AS recording, start_s, duration_s,
        skill, {cell} AS cell, coalesce(is_recovery, false) AS is_recovery,
        hash(object) AS object, hash(task) AS task, hash(dataset) AS dataset,
        (CASE {filters} ELSE -1 END)::SMALLINT AS stopped_by
    FROM candidates WHERE {scope}
"""
_EXCLUDE_PARTIAL_EPISODES = """
    UPDATE screened SET stopped_by = $reason_index
    WHERE stopped_by = -1 AND episode_id IN (SELECT episode_id FROM screened WHERE stopped_by != -1)
"""
_EXCLUDE_DUPLICATES = """
    UPDATE screened SET stopped_by = $reason_index
    FROM (
        SELECT recording, min(episode_id) AS first FROM screened WHERE stopped_by = -1
        GROUP BY recording HAVING first != max(episode_id)
    ) AS repeated
    WHERE screened.recording = repeated.recording AND episode_id != first AND stopped_by = -1
"""


def screen(
    views: duckdb.DuckDBPyConnection, recipe: Recipe, revision: str | None = None
) -> list[str]:
    """Create the table `screened` for one recording or all, and return the exclusion reasons.

    Its column `stopped_by` is an index into the reasons, or -1 for an eligible clip.
    """
    if recipe.unit == "episodes":  # These keep their task, so they need no caption.
        filters = {
            "its caption failed": "status IN ('ok', 'whole_episode', 'no_caption', 'unsure')"
        }
    else:
        filters = {"its caption failed, or was not asked for": "status IN ('ok', 'whole_episode')"}
        if _has(views, "status = 'whole_episode'") and _has(views, "status = 'ok'"):
            filters['its episode has no actions, and unit is not "episodes"'] = "status = 'ok'"
    if not recipe.allow_tiny:
        filters["the tiny model labeled it, and allow_tiny is not set"] = "NOT by_tiny_model"
    filters["its batch is not checked yet"] = "passed_checks IS NOT NULL"
    filters[HELD] = _is_not_held(views, recipe)
    if recipe.only_takeovers:
        filters["nobody took over in its episode"] = "takeovers > 0"
    filters |= {f"not {text}": text for text in conditions(views, recipe.name, recipe.where)}
    cases = " ".join(
        f"WHEN ({test}) IS NOT TRUE THEN {n}" for n, test in enumerate(filters.values())
    )
    scope = "true" if revision is None else "revision = $revision"
    values = {"seed": str(recipe.seed)} | ({} if revision is None else {"revision": revision})
    try:
        cell = cell_sql(views, recipe)
        query = _SCREEN.format(random_key=RANDOM_KEY, cell=cell, filters=cases, scope=scope)
        views.execute(query, values)
    except (duckdb.ConversionException, duckdb.InvalidInputException) as error:
        raise UsageError(f"The recipe {recipe.name}: where: {error}") from None
    reasons = list(filters)
    for reason, statement in (
        (PARTIAL_EPISODE, _EXCLUDE_PARTIAL_EPISODES),
        (DUPLICATE, _EXCLUDE_DUPLICATES),
    ):
        if reason == DUPLICATE or recipe.unit == "episodes":
            views.execute(statement, {"reason_index": len(reasons)})
            reasons.append(reason)
    return reasons


def _is_not_held(views: duckdb.DuckDBPyConnection, recipe: Recipe) -> str:
    """Return the condition. Many failed answers hold an episode only from recipes that use them."""
    named = _named_columns(recipe)
    # A question's failed answer is null, so a condition on it leaves out just those clips.
    unused = [
        f"'{label.table.name}'"
        for name, label in LABELS.items()
        if "answers" in (name, label.part_of)
        or (
            label.clip_columns
            and name not in ("segments", "captions")
            and named.isdisjoint(label.clip_columns)
        )
    ]
    is_excused = f"check_name = 'parse_failures' AND asset IN ({', '.join(unused)})"
    if not views.sql(f"FROM holds WHERE {is_excused} LIMIT 1").fetchall():
        return "passed_checks"
    return f"episode_id NOT IN (SELECT episode_id FROM holds WHERE NOT ({is_excused}))"


def missing_labels(views: duckdb.DuckDBPyConnection, recipe: Recipe) -> list[str]:
    """Return the labels that a recipe uses, and that no clip has."""
    named, missing = _named_columns(recipe), []
    for name, label in LABELS.items():
        used = [f'"{column}" NOTNULL' for column in label.clip_columns if column in named]
        if used and not _has(views, " OR ".join(used)):
            missing.append(name)
    return missing


def _named_columns(recipe: Recipe) -> set[str]:
    text = " ".join([recipe.where, *recipe.balance, "is_recovery" if recipe.recovery else ""])
    return set(re.findall(r"\w+", text.lower()))


def cell_sql(views: duckdb.DuckDBPyConnection, recipe: Recipe) -> str:
    """Return the SQL expression for a clip's cell: its values of the recipe's `balance` columns."""
    setting = f"The recipe {recipe.name}: balance"
    groups = (group_sql(views, "clips", name, setting) for name in recipe.balance)
    values = [f"coalesce({group}, 'unknown')" for group in groups]
    return f"lower(concat_ws('/', {', '.join(values)}))" if values else "'all'"


def _has(views: duckdb.DuckDBPyConnection, condition: str) -> bool:
    return bool(views.sql(f"SELECT 1 FROM candidates WHERE {condition} LIMIT 1").fetchall())
