"""What each table's rows of format 1 or 2 become."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import polars as pl

from flora_assets.catalog.arrivals import slug
from flora_assets.catalog.completions import Change, change_row
from flora_assets.catalog.migrations.old_lake import OldLake
from flora_assets.core.identity import digest
from flora_assets.lake.curation_tables import DERIVED_STEPS, WHOLE_EPISODE
from flora_assets.lake.store import MAIN, TRIAL_PREFIX
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import RETIRED

_TRIAL_SEQUENCES = 1_000_000
"""Added to a trial's sequences, which now count in the same batches as the lake's own."""
_EXAMPLE = re.compile(r"( in \d+ of \d+ episodes) \((.*?)\)(?=; |$)", re.DOTALL)
"""The episode that a check's message named."""


def fault_version(version: int) -> int:
    """Return the version under which a pinned version of `check_results` keeps its faults."""
    return -1 - version


def convert(old: OldLake, table: Table, rows: pl.DataFrame, ref: str) -> pl.DataFrame:
    """Return one file's rows in the current format. Any column `versions` stays."""
    if convert_row := _BY_ROW.get(table.name):
        schema = table.kept_versions().schema
        made = (each for row in rows.to_dicts() for each in convert_row(old, row, ref))
        rows = pl.DataFrame([{name: row.get(name) for name in schema} for row in made], schema)
    elif {"episode_id", "batch_id"} <= set(rows.columns):
        rows = _with_recordings(old, table, rows)
    if "dataset_id" in table.columns and "dataset" in table.columns:
        by_dataset = rows.drop_nulls("dataset").group_by("dataset")
        parts = (old.names[ref].stored(own, slug(name)) for (name,), own in by_dataset)
        rows = pl.concat([*parts, rows.filter(pl.col("dataset").is_null())], how="diagonal")
    return rows


def _with_recordings(old: OldLake, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    keys = ["batch_id", "episode_id"]
    ids = [
        (*key, each.recording_id, each.batch_id, each.is_shared)
        for key in rows[keys].unique().rows()
        if (each := old.episodes.get(key))
    ]
    schema = pl.Schema(dict.fromkeys([*keys, "recording_id", "home"], pl.String))
    schema["is_shared"] = pl.Boolean
    absent = (pl.lit(None, kind).alias(n) for n, kind in table.schema.items() if n not in rows)
    rows = rows.with_columns(absent).drop("recording_id")
    rows = rows.join(pl.DataFrame(ids, schema, orient="row"), keys, "left")
    if "result_id" in table.columns:
        rows = rows.with_columns(result_id=pl.format("{}:{}", "batch_id", "label_version"))
    if "origin" in table.columns:  # Format 1 had only a model's labels.
        is_made = pl.col("status").ne_missing(WHOLE_EPISODE)
        rows = rows.with_columns(pl.col("origin").fill_null(pl.when(is_made).then(pl.lit("model"))))
    match table.name:
        case "episodes":  # The review sample was drawn by the episodes' ids.
            rows = rows.remove(is_shared=True).with_columns(sample_seed="episode_id")
        case "model_calls":
            trial = TRIAL_PREFIX + pl.col("batch_id").str.extract(r"^(.+)\.")
            return rows.with_columns(ref=trial.fill_null(MAIN))
        case "outcome_rewards":  # Format 1 left the reward null without probabilities.
            rows = rows.with_columns(pl.col("reward").fill_null((pl.col("score") - 1) / 4))
    return rows.with_columns(batch_id=pl.coalesce("home", "batch_id"))


def _dataset(old: OldLake, row: Row, ref: str) -> Iterator[Row]:
    settings = json.loads(row["settings"])
    for spec in settings["specs"].values():
        if "rubric" in spec:  # Format 1 had no other variants.
            spec["variant"] = spec.pop("rubric")
    if sample := (settings.get("robot") or {}).get("sample"):
        settings["robot"]["sample"] = [digest(id_.partition("/")[2], length=12) for id_ in sample]
    for pilot in settings.get("pilots", ()) if ref != MAIN else ():
        batches = pilot.pop("batches")
        pilot["recordings"] = [each.recording_id for id_ in batches for each in old.by_batch[id_]]
    name = row["dataset"]
    own = {"dataset_id": slug(name), "ref": ref, "name": name, "settings": json.dumps(settings)}
    yield row | own | {"sequence": old.dataset_sequences[ref, name, row["sequence"]]}


def _file(old: OldLake, row: Row, ref: str) -> Iterator[Row]:
    """Format 1 cached the shards of language_table without their tasks."""
    if not (row["reader"] == "rlds" and "language_table" in row["uri"]):
        yield row | {"reader": row["reader"].removesuffix(" with codes")}


def _arrival(old: OldLake, row: Row, ref: str) -> Iterator[Row]:
    """An episode that went to a new batch leaves its earlier recording."""
    rows = [row]
    if before := old.replaced.get((ref, row["episode_id"], row["sequence"])):
        now = {name: row.get(name) for name in ("sequence", "written_at", "versions")}
        rows.append(before | now | {"removed": True})
    for each in rows:
        own = old.episodes[each["batch_id"], each["episode_id"]]
        yield each | {"recording_id": own.recording_id, "batch_id": own.batch_id, "ref": ref}


def _completion(old: OldLake, row: Row, ref: str) -> Iterator[Row]:
    """A step covered the episodes that its batch had at the time."""
    batch_id, by_home = row["batch_id"], defaultdict(list)
    for each in old.by_batch[batch_id]:
        if not each.left_at or each.left_at > row["written_at"]:
            by_home[each.batch_id].append(each.recording_id)
    own = {"ref": ref, "sequence": row["sequence"] + (0 if ref == MAIN else _TRIAL_SEQUENCES)}
    if row["step"] not in ("episodes", *DERIVED_STEPS) and row["label_version"] != RETIRED:
        own["result_id"] = f"{batch_id}:{row['label_version']}"
    for name in ("held", "imported"):
        episodes = (old.episodes.get((batch_id, id_)) for id_ in row.get(f"{name}_episodes") or ())
        own[name] = [each.recording_id for each in episodes if each]
    for home, recordings in by_home.items() or [(batch_id, [])]:
        is_whole = home == batch_id and len(recordings) == len(old.by_batch[batch_id])
        yield row | own | {"batch_id": home, "recordings": None if is_whole else sorted(recordings)}
    if change_id := row.get("change_id"):
        when = {name: row.get(name) for name in ("written_at", "versions")}
        yield change_row(Change(change_id, "")) | when


def _check_result(old: OldLake, row: Row, ref: str) -> Iterator[Row]:
    scope = "episode" if row["episode_ids"] else "batch"
    yield row | {"scope": scope, "message": _EXAMPLE.sub(r"\1", row["message"])}


def _check_faults(old: OldLake, row: Row, ref: str) -> Iterator[Row]:
    ids = row["episode_ids"] or []
    versions = row.get("versions") and list(map(fault_version, row["versions"]))
    for id_, message in zip(ids, row.get("episode_messages") or [None] * len(ids), strict=True):
        recording_id = old.episodes[row["batch_id"], id_].recording_id
        yield row | {"recording_id": recording_id, "message": message, "versions": versions}


def _by_video(old: OldLake, row: Row, ref: str) -> Iterator[Row]:
    """For rows that have no batch. A row of metadata with no source only hid an earlier one."""
    episode = old.find(row["episode_id"], row.get("revision"), row.get("imported_at"))
    if episode and ("metadata" not in row or row["source_uri"]):
        own = {"recording_id": episode.recording_id, "revision": episode.revision}
        yield row | own | {"dataset": row["episode_id"].partition("/")[0]}


def _mixture(old: OldLake, row: Row, ref: str) -> Iterator[Row]:
    versions = json.loads(row["table_versions"])
    versions["check_faults"] = fault_version(versions["check_results"])
    yield row | {"table_versions": json.dumps(versions)}


def _forgotten(old: OldLake, row: Row, ref: str) -> Iterator[Row]:
    """A barred key now only says which episode to hash."""
    if row["key_hash"]:
        for id_, name in old.names[ref].names.items():
            if digest(name) == row["dataset_hash"]:
                yield {"kind": "key", "hash": row["key_hash"], "dataset_id": id_}
        return
    kinds = {"video": "revision_hash", "name": "dataset_hash", "path": "path_hash"}
    yield from ({"kind": kind, "hash": row[name]} for kind, name in kinds.items() if row.get(name))


_BY_ROW: dict[str, Callable[[OldLake, Row, str], Iterator[Row]]] = {
    "datasets": _dataset,
    "files": _file,
    "arrivals": _arrival,
    "completions": _completion,
    "check_results": _check_result,
    "check_faults": _check_faults,
    "imported_labels": _by_video,
    "imported_metadata": _by_video,
    "evaluated_episodes": _by_video,
    "training_manifests": _by_video,
    "mixtures": _mixture,
    "forgotten": _forgotten,
}
