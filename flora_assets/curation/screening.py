"""Which clips a recipe may choose from, and what keeps each of the others out."""

import duckdb

from flora_assets.config.recipe import Recipe
from flora_assets.curation.conditions import conditions
from flora_assets.errors import UsageError

HELD = "a failed check holds it"
NOT_WHOLE, DUPLICATE = "another clip of its episode is out", "an identical recording is in"

# A segment_id derives from the recording's content, so `lot` is the same in any lake.
LOT = "md5_number_lower($seed || segment_id)"
_SCREEN = """
    CREATE OR REPLACE TEMP TABLE screened AS
    SELECT
        {lot} AS lot, episode_id, hash(revision) AS recording, start_s, duration_s, skill,
        {cell} AS cell, coalesce(is_recovery, false) AS is_recovery,
        hash(object) AS object, hash(task) AS task, hash(dataset) AS dataset,
        (CASE {gates} ELSE -1 END)::SMALLINT AS stopped_by
    FROM clips WHERE {among}
"""
_STOP_PARTS = """
    UPDATE screened SET stopped_by = $gate
    WHERE stopped_by = -1 AND episode_id IN (SELECT episode_id FROM screened WHERE stopped_by != -1)
"""
_STOP_DUPLICATES = """
    UPDATE screened SET stopped_by = $gate
    FROM (
        SELECT recording, min(episode_id) AS first FROM screened WHERE stopped_by = -1
        GROUP BY recording HAVING first != max(episode_id)
    ) AS repeated
    WHERE screened.recording = repeated.recording AND episode_id != first AND stopped_by = -1
"""


def screen(
    views: duckdb.DuckDBPyConnection, recipe: Recipe, revision: str | None = None
) -> list[str]:
    """Fill the table `screened`, for one recording or all. Returns the reasons by `stopped_by`."""
    gates = {"its caption failed, or was not asked for": "status = 'ok'"}
    if not recipe.allow_tiny:
        gates["the tiny model labeled it, and allow_tiny is not set"] = "NOT by_tiny_model"
    gates["its batch is not checked yet"] = "passed_checks IS NOT NULL"
    gates[HELD] = "passed_checks"
    gates |= {f"not {text}": text for text in conditions(views, recipe.name, recipe.where)}
    cases = " ".join(f"WHEN ({test}) IS NOT TRUE THEN {n}" for n, test in enumerate(gates.values()))
    among = "true" if revision is None else "revision = $revision"
    values = {"seed": str(recipe.seed)} | ({} if revision is None else {"revision": revision})
    try:
        views.execute(
            _SCREEN.format(lot=LOT, cell=_cell(views, recipe), gates=cases, among=among), values
        )
    except (duckdb.ConversionException, duckdb.InvalidInputException) as error:
        raise UsageError(f"The recipe {recipe.name}: where: {error}") from None
    reasons = list(gates)
    for reason, statement in ((NOT_WHOLE, _STOP_PARTS), (DUPLICATE, _STOP_DUPLICATES)):
        if reason == DUPLICATE or recipe.unit == "episodes":
            views.execute(statement, {"gate": len(reasons)})
            reasons.append(reason)
    return reasons


def _cell(views: duckdb.DuckDBPyConnection, recipe: Recipe) -> str:
    columns = views.sql("FROM clips").columns
    if unknown := [name for name in recipe.balance if name not in columns]:
        raise UsageError(
            f"The recipe {recipe.name}: balance: clips has no {unknown[0]}, "
            f"only {', '.join(columns)}."
        )
    values = [f"""coalesce("{name}"::VARCHAR, 'unknown')""" for name in recipe.balance]
    return f"lower(concat_ws('/', {', '.join(values)}))" if values else "'all'"
