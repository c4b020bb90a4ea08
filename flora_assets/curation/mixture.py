"""Running a recipe on one state of the lake."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from flora_assets.config.recipe import Recipe
from flora_assets.curation.bulk import connect_for_all_clips
from flora_assets.curation.screening import LOT, screen
from flora_assets.curation.selection import select
from flora_assets.errors import InfeasibleError
from flora_assets.identity import digest
from flora_assets.lake.curation_tables import TRAINING_MANIFESTS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row

OVER_QUOTA = "its cell's quota went to other clips"

_OUTCOME = """
    SELECT stopped_by, weight IS NOT NULL AS is_chosen, skill, cell, count(*) AS clips,
           sum(duration_s) / 3600 AS hours, coalesce(sum(duration_s * weight), 0) / 3600 AS weighted
    FROM screened LEFT JOIN chosen ON screened.lot = chosen.lot AND stopped_by = -1
    GROUP BY ALL
"""
_ONLY_CHOSEN = """
    CREATE TEMP TABLE places AS
    SELECT lot, episode_id, start_s, weight FROM screened JOIN chosen USING (lot)
    WHERE stopped_by = -1;
    DROP TABLE screened;
    DROP TABLE chosen;
    CREATE OR REPLACE TEMP VIEW stored_clips AS
    FROM streamed_clips SEMI JOIN places USING (episode_id, start_s)
"""
# An identical recording has the same lots, so the episode has to match too.
_ROWS = f"""
    CREATE TEMP TABLE manifest AS
    SELECT episode_id, segment_id, start_s, end_s, caption, skill, object, hand, weight, dataset,
           embodiment, task, revision,
           md5_number_upper($seed || revision) / 2 ** 64 AS place,
           if(place < $validation, 'validation', 'train') AS split
    FROM (SELECT *, {LOT} AS lot FROM clips)
    JOIN (SELECT lot, episode_id, weight FROM places) USING (lot, episode_id)
"""
_LOCATED = """
    SELECT manifest.*, source_uri, tracks, $manifest_id AS manifest_id,
           coalesce(tracks[1].start_s, 0) + start_s AS source_start_s,
           coalesce(tracks[1].start_s, 0) + end_s AS source_end_s
    FROM (SELECT episode_id, source_uri, tracks FROM episodes) JOIN manifest USING (episode_id)
"""
_CHECKSUM = """
    SELECT bit_xor(md5_number(concat_ws('|', episode_id, segment_id, caption, skill, object, hand,
        weight, split, embodiment, task, source_uri, source_start_s)))::VARCHAR
    FROM ({located})
"""


@dataclass(frozen=True)
class Mixture:
    summary: Row
    """Its row of `mixtures`, but for the version and the time."""
    _views: duckdb.DuckDBPyConnection

    def rows(self) -> pa.RecordBatchReader:
        query = f"SELECT {', '.join(TRAINING_MANIFESTS.columns)} FROM ({_LOCATED})"
        result = self._views.sql(query, params={"manifest_id": self.summary["manifest_id"]})
        return result.to_arrow_reader(50_000)


@contextmanager
def mix(lake: Lake, recipe: Recipe, versions: dict[str, int]) -> Iterator[Mixture]:
    lake = lake.at(versions)
    with connect_for_all_clips(lake) as views:
        reasons = screen(views, recipe)
        try:
            _require_clips(views, reasons)
            select(views, recipe)
        except InfeasibleError as error:
            raise InfeasibleError(f"The recipe {recipe.name} cannot be met: {error}.") from None
        outcome = views.sql(_OUTCOME).pl().to_dicts()
        views.execute(_ONLY_CHOSEN)
        views.execute(_ROWS, {"seed": str(recipe.seed), "validation": recipe.validation})
        checksum = views.execute(_CHECKSUM.format(located=_LOCATED), {"manifest_id": ""}).fetchall()
        described = recipe.model_dump(mode="json")
        taken = [row for row in outcome if row["is_chosen"]]
        summary = {
            "manifest": recipe.name,
            "manifest_id": digest(recipe.model_dump(exclude_defaults=True), checksum, length=16),
            "recipe": json.dumps(described),
            "table_versions": json.dumps(versions),
            "funnel": json.dumps(_funnel(outcome, reasons)),
            "shares": json.dumps({by: _shares(outcome, by) for by in ("skill", "cell")}),
            **_total(taken),
        }
        yield Mixture(summary, views)


def _require_clips(views: duckdb.DuckDBPyConnection, reasons: list[str]) -> None:
    stops = dict(views.sql("SELECT stopped_by, count(*) FROM screened GROUP BY 1").fetchall())
    if -1 not in stops:
        told = "; ".join(f"{stops[gate]:,}: {reasons[gate]}" for gate in sorted(stops))
        raise InfeasibleError(f"every clip is out ({told})" if stops else "the lake has no clips")


def _total(rows: list[Row]) -> Row:
    return {
        "clips": sum(r["clips"] for r in rows),
        "hours": round(sum(r["hours"] for r in rows), 9),
    }


def _funnel(outcome: list[Row], reasons: list[str]) -> list[Row]:
    out = [row for row in outcome if not row["is_chosen"]]
    return [
        {"reason": reason} | _total([row for row in out if row["stopped_by"] == gate])
        for gate, reason in [*enumerate(reasons), (-1, OVER_QUOTA)]
    ]


def _shares(outcome: list[Row], by: str) -> list[Row]:
    """Among the clips that passed every condition, and then in the manifest, by weight."""
    passed = [row for row in outcome if row["stopped_by"] == -1]
    shares = {row[by]: {by: row[by], "before": 0.0, "after": 0.0} for row in passed}
    for when, hours in (("before", "hours"), ("after", "weighted")):
        total = sum(row[hours] for row in passed)
        for row in passed:
            shares[row[by]][when] += row[hours] / total
    return sorted(shares.values(), key=lambda share: (-round(share["before"], 9), share[by]))
