"""Running a recipe on one state of the lake."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
import polars as pl

from flora_assets.catalog.names import Names
from flora_assets.config.recipe import Recipe
from flora_assets.core.identity import digest
from flora_assets.curation.bulk import connect_for_all_clips
from flora_assets.curation.grouping import group_sql
from flora_assets.curation.screening import RANDOM_KEY, missing_labels, screen
from flora_assets.curation.selection import select
from flora_assets.errors import InfeasibleError
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row

OVER_QUOTA = "its cell's quota went to other clips"

_UNFINISHED = "SELECT batch_id FROM unfinished_batches ORDER BY 1"
_SELECTION_TOTALS = """
    SELECT stopped_by, weight IS NOT NULL AS is_chosen, skill, cell, count(*) AS clips,
           sum(duration_s) / 3600 AS hours, coalesce(sum(duration_s * weight), 0) / 3600 AS weighted
    FROM screened LEFT JOIN chosen ON screened.random_key = chosen.random_key AND stopped_by = -1
    GROUP BY ALL
"""
_KEEP_ONLY_CHOSEN = """
    CREATE TEMP TABLE chosen_clips AS
    SELECT random_key, episode_id, start_s, weight, cell
    FROM screened JOIN chosen USING (random_key) WHERE stopped_by = -1;
    DROP TABLE screened;
    DROP TABLE chosen;
    CREATE OR REPLACE TEMP VIEW raw_clips AS
    FROM streamed_clips SEMI JOIN (
        SELECT recording_id, start_s FROM chosen_clips JOIN episodes USING (episode_id)
    ) USING (recording_id, start_s)
"""
# Identical recordings have the same random keys, so the join must also match the episode.
_CREATE_MANIFEST = """
    CREATE TEMP TABLE manifest AS
    SELECT episode_id, segment_id, start_s, end_s, caption, skill, object, hand, weight, dataset,
           embodiment, task, revision, split, cell, score, reward, worst_quality, normal_share,
           suboptimal_share
    FROM (SELECT *, {random_key} AS random_key FROM candidates)
    JOIN (SELECT * EXCLUDE (start_s) FROM chosen_clips) USING (random_key, episode_id)
    JOIN (SELECT episode_id, split FROM splits) USING (episode_id)
"""
_WITH_SOURCE_LOCATION = """
    SELECT manifest.*, recording_id, source_uri, tracks, $manifest_id AS manifest_id,
           coalesce(tracks[1].start_s, 0) + start_s AS source_start_s,
           coalesce(tracks[1].start_s, 0) + end_s AS source_end_s
    FROM (SELECT episode_id, recording_id, source_uri, tracks FROM episodes)
    JOIN manifest USING (episode_id)
"""
_CHECKSUM = """
    SELECT bit_xor(md5_number(concat_ws('|', episode_id, segment_id, caption, skill, object, hand,
        weight, split, embodiment, task, source_uri, source_start_s)))::VARCHAR,
        bit_xor(md5_number((segment_id, cell, score, reward, normal_share, suboptimal_share)::TEXT))
    FROM ({located})
"""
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


@dataclass(frozen=True)
class Mixture:
    """The clips that a recipe chose, before they are published as a manifest."""

    summary: Row
    """Its row of `mixtures`, without the version and the creation time."""
    _views: duckdb.DuckDBPyConnection
    _names: Names

    def rows(self) -> Iterator[pl.DataFrame]:
        """Stream the chosen clips as rows of `training_manifests`."""
        values = {"manifest_id": self.summary["manifest_id"]}
        for batch in self._views.sql(_WITH_SOURCE_LOCATION, params=values).to_arrow_reader(50_000):
            for (name,), rows in pl.DataFrame(batch).group_by("dataset"):
                yield self._names.stored(rows, str(self._names.id_of(name)))

    def splits(self) -> set[str]:
        """Return the splits that have any clip."""
        return {row[0] for row in self._views.sql("SELECT DISTINCT split FROM manifest").fetchall()}


@contextmanager
def mix(lake: Lake, recipe: Recipe, versions: dict[str, int]) -> Iterator[Mixture]:
    """Run a recipe on these table versions. The mixture can be read only inside the context."""
    lake = lake.at(versions)
    with connect_for_all_clips(lake) as views:
        unseen = [batch for (batch,) in views.sql(_UNFINISHED).fetchall()]
        reasons = screen(views, recipe)
        try:
            _require_clips(views, recipe, reasons)
            select(views, recipe)
            create_splits(views, recipe)
        except InfeasibleError as error:
            raise InfeasibleError(
                f"The recipe {recipe.name} cannot be met: {error}.{describe_unseen(unseen)}"
            ) from None
        totals = views.sql(_SELECTION_TOTALS).pl().to_dicts()
        views.execute(_KEEP_ONLY_CHOSEN)
        views.execute(_CREATE_MANIFEST.format(random_key=RANDOM_KEY), {"seed": str(recipe.seed)})
        ((checksum, rewards),) = views.execute(
            _CHECKSUM.format(located=_WITH_SOURCE_LOCATION), {"manifest_id": ""}
        ).fetchall()
        recipe_json = recipe.model_dump(mode="json")
        changed_keys = recipe.model_dump(exclude_defaults=True)
        taken = [row for row in totals if row["is_chosen"]]
        summary = {
            "manifest": recipe.name,
            "manifest_id": digest(changed_keys, [(checksum,)], length=16),
            "rewards_checksum": digest(str(rewards), length=16),
            "recipe": json.dumps(recipe_json),
            "table_versions": json.dumps(versions),
            "funnel": json.dumps(_unseen_stage(unseen) + _funnel(totals, reasons)),
            "unseen_batches": unseen,
            "shares": json.dumps({by: _shares(totals, by) for by in ("skill", "cell")}),
            **_total(taken),
        }
        yield Mixture(summary, views, Names.load(lake))


def describe_unseen(batches: list[str]) -> str:
    """Return a sentence, after a space, that names these unfinished batches. Empty if none."""
    return f" It could not see {_listed(batches)}, which must be finished first." if batches else ""


def _unseen_stage(batches: list[str]) -> list[Row]:
    """Their clips cannot be counted yet."""
    stage = {"reason": f"not finished yet: {_listed(batches)}", "clips": 0, "hours": 0}
    return [stage] if batches else []


def _listed(batches: list[str]) -> str:
    return ", ".join(batches[:20]) + (f" and {len(batches) - 20:,} more" if batches[20:] else "")


def _require_clips(views: duckdb.DuckDBPyConnection, recipe: Recipe, reasons: list[str]) -> None:
    counts = dict(views.sql("SELECT stopped_by, count(*) FROM screened GROUP BY 1").fetchall())
    if -1 not in counts:
        details = "; ".join(
            f"{counts[stopped_by]:,}: {reasons[stopped_by]}" for stopped_by in sorted(counts)
        )
        problem = f"every clip is out ({details})" if counts else "the lake has no clips"
        if counts and (missing := missing_labels(views, recipe)):
            problem += f". It needs {' and '.join(missing)} labels, and no clip has any"
        raise InfeasibleError(problem)


def _total(rows: list[Row]) -> Row:
    return {
        "clips": sum(r["clips"] for r in rows),
        "hours": round(sum(r["hours"] for r in rows), 9),
    }


def _funnel(totals: list[Row], reasons: list[str]) -> list[Row]:
    """Return the number of clips and hours that were excluded for each reason."""
    excluded = [row for row in totals if not row["is_chosen"]]
    return [
        {"reason": reason} | _total([row for row in excluded if row["stopped_by"] == stopped_by])
        for stopped_by, reason in [*enumerate(reasons), (-1, OVER_QUOTA)]
    ]


def _shares(totals: list[Row], by: str) -> list[Row]:
    """Return each group's share of the eligible hours, and of the manifest's weighted hours."""
    passed = [row for row in totals if row["stopped_by"] == -1]
    shares = {row[by]: {by: row[by], "before": 0.0, "after": 0.0} for row in passed}
    for when, hours in (("before", "hours"), ("after", "weighted")):
        total = sum(row[hours] for row in passed)
        for row in passed:
            shares[row[by]][when] += row[hours] / total
    return sorted(shares.values(), key=lambda share: (-round(share["before"], 9), share[by]))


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
