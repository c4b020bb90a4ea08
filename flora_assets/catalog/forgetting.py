"""Forgetting a dataset or an episode: barring its recordings, and purging their rows.

The plan is first written down in the lake. From then on nothing else starts until it is carried
out, and after a kill it is carried out again.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import polars as pl
from pydantic import TypeAdapter

from flora_assets.catalog.arrivals import stored_tracks
from flora_assets.catalog.forget_targets import chosen_recordings, places
from flora_assets.catalog.forgotten import file_identity, forgotten, forgotten_rows
from flora_assets.catalog.import_history import described, values_of
from flora_assets.catalog.names import Names
from flora_assets.catalog.stopped import resume
from flora_assets.catalog.tables import stored_tables
from flora_assets.core.progress import Progress
from flora_assets.errors import EpisodeError, SourceError, UsageError
from flora_assets.lake.curation_tables import MIXTURES, NEAR_DUPLICATES, TRAINING_MANIFESTS
from flora_assets.lake.history import purge
from flora_assets.lake.import_tables import IMPORTED_LABELS, IMPORTED_METADATA
from flora_assets.lake.leases import lease, lease_names
from flora_assets.lake.location import FORGETTING_FILE
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.spool import recover_calls
from flora_assets.lake.store import Lake, sql_in
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, EMBEDDINGS, FILES, FORGOTTEN, MODEL_CALLS
from flora_assets.sources.frames import read_recording

_LEASE = "forgetting"


@dataclass(frozen=True)
class Forgetting:
    """What forgetting a dataset or an episode removes."""

    target: str
    whole_dataset: str | None
    """The dataset's id, if all of it goes."""
    recordings: list[str]
    revisions: list[str]
    """Their videos that no other episode has now. Reviews and answers go with a video."""
    unshared: list[str]
    """The recordings whose answers go too, since no copy with the same task stays."""
    batches: list[str]
    emptied_batches: list[str]
    files: list[str]
    """The rows of `files` that may hold something of an episode."""
    bars: list[Row]
    """The rows to add to `forgotten`."""

    @classmethod
    def of(cls, lake: Lake, target: str) -> Self:
        """Find a dataset by its name, an episode by its id, or a video by `id@revision`."""
        name, is_episode, key = target.partition("/")
        names, everywhere = Names.load(lake), places(lake)
        id_ = names.id_of(name)
        history = lake.collect(everywhere.filter(dataset=name))
        is_gone = target not in history["episode_id"] and forgotten(lake, "key", [key], id_)
        if is_gone or (id_ is None and forgotten(lake, "name", [name])):
            raise UsageError(f"The lake has already forgotten {target}.")
        if id_ is None:
            known = ", ".join(names.names.values()) or "none"
            raise UsageError(f"The lake has no dataset {name}. Its datasets: {known}.")
        ids = chosen_recordings(lake, history, target) if is_episode else history["recording_id"]
        own = history.filter(is_own := pl.col("recording_id").is_in(set(ids)))
        videos = set(own["revision"].drop_nulls())
        has_video = pl.col("revision").is_in(videos)
        staying = lake.collect(everywhere.filter("is_there", has_video, ~is_own))
        revisions = sorted(videos - set(staying["revision"]))
        unshared = own.join(staying, ["revision", "task"], "anti", nulls_equal=True)
        bars, files = forgotten_rows("video", revisions), []
        if is_episode:
            arrivals = lake.read(ARRIVALS, is_own, dataset_id=id_)
            kept_here = set(staying.filter(dataset_id=id_)["revision"])
            with_paths = names.joined(arrivals.lazy()).collect()
            bars += _episode_bars(lake, id_, own, with_paths, kept_here)
            files = _files(lake, id_, arrivals)
        else:
            bars += forgotten_rows("name", [name]) + forgotten_rows("path", [names.paths[id_]])
            bars += forgotten_rows("dataset_id", [id_])
        emptied = set(own["batch_id"]) - set(history.filter(~is_own)["batch_id"])
        return cls(
            target,
            None if is_episode else id_,
            sorted(set(ids)),
            revisions,
            sorted(set(unshared["recording_id"])),
            sorted(set(own["batch_id"])),
            sorted(emptied),
            files,
            bars + forgotten_rows("batch", emptied),
        )

    def matches(self, table: Table) -> dict[str, list[str]]:
        """Return values by column. A row of the table goes if it has any of them."""
        if table is MODEL_CALLS:
            return {"recording_id": self.unshared, "revision": self.revisions}
        if table in (REVIEWS, EMBEDDINGS):
            return {"revision": self.revisions}
        if table is NEAR_DUPLICATES:
            return {"revision": self.revisions, "other_revision": self.revisions}
        values = {"recording_id": self.recordings, "batch_id": self.emptied_batches}
        values |= {"dataset_id": [self.whole_dataset]} if self.whole_dataset else {}
        values |= {"uri": self.files} if table is FILES else {}
        return {name: each for name, each in values.items() if name in table.columns}

    def rows(self, lake: Lake, table: Table) -> pl.LazyFrame:
        """Return the rows of a table that go."""
        tests = (pl.col(name).is_in(values) for name, values in self.matches(table).items())
        return lake.scan(table).filter(pl.any_horizontal(False, *tests))


_PLAN = TypeAdapter(Forgetting)


def forget(
    lake: Lake, target: str | None, afterwards: Callable[[Forgetting], None], progress: Progress
) -> Forgetting | None:
    """Finish any forgetting that was interrupted, then forget the target. Return the last plan.

    `afterwards` does the part that is outside the tables.
    """
    with lease(lake, _LEASE):
        plan = _carry_out(lake, afterwards, progress)
        if target:
            lake.write_file(FORGETTING_FILE, _PLAN.dump_json(Forgetting.of(lake, target)))
            plan = _carry_out(lake, afterwards, progress)
        return plan


def _carry_out(
    lake: Lake, afterwards: Callable[[Forgetting], None], progress: Progress
) -> Forgetting | None:
    if (text := lake.read_file(FORGETTING_FILE)) is None:
        return None
    plan, bars = _PLAN.validate_json(text), lake.read(FORGOTTEN)
    new_bars = FORGOTTEN.frame(plan.bars).join(bars, bars.columns, "anti", nulls_equal=True)
    lake.append(FORGOTTEN, new_bars.unique())
    for name in (name for name in lease_names(lake) if name != _LEASE):
        with lease(lake, name, cache(partial(progress.info, f"Waiting for {name} to finish."))):
            pass
    recover_calls(lake)
    for table in stored_tables(lake):
        if matches := plan.matches(table):
            purge(lake, table, " OR ".join(sql_in(*match) for match in matches.items()))
    _correct_manifest_totals(lake)
    for batch_id in plan.emptied_batches:
        resume(lake, batch_id)
    afterwards(plan)
    lake.delete_files([f"{lake.uri}/{FORGETTING_FILE}"])
    return plan


def _episode_bars(
    lake: Lake, dataset_id: str, own: pl.DataFrame, arrivals: pl.DataFrame, kept: set[str]
) -> list[Row]:
    """Return the bars that count within the dataset, which keeps copies of the videos in `kept`."""
    videos, imports = set(own["revision"].drop_nulls()), list[str]()
    is_unread = ~pl.col("recording_id").is_in(set(own.drop_nulls("revision")["recording_id"]))
    for row in arrivals.filter(is_unread, pl.col("tracks").list.len() > 0).to_dicts():
        with suppress(EpisodeError, SourceError):
            videos.add(read_recording("", None, stored_tracks(row)).revision)
    for table in (IMPORTED_LABELS, IMPORTED_METADATA):
        rows = lake.read(table, pl.col("recording_id").is_in(set(own["recording_id"])))
        imports += [t for r in rows.to_dicts() for t in described(r["key"], values_of([r]))]
    files = (file_identity(row["key"], stored_tracks(row)) for row in arrivals.to_dicts())
    return [
        *forgotten_rows("video", videos - kept, dataset_id),
        *forgotten_rows("files", files, dataset_id),
        *forgotten_rows("key", own["key"], dataset_id),
        *forgotten_rows("import", imports, dataset_id),
    ]


def _files(lake: Lake, dataset_id: str, arrivals: pl.DataFrame) -> list[str]:
    """Return the files that hold an episode, or are named after it, as its task's file is.

    Another episode's file that matches is only opened once more.
    """
    tracks = pl.concat([arrivals["tracks"].explode(), arrivals["signals"]])
    names = "|".join(pl.escape_regex(key.rpartition("/")[2]) for key in set(arrivals["key"]))
    uri, holding = pl.col("uri"), set(tracks.struct.field("uri").drop_nulls())
    may_be_own = uri.is_in(holding) | uri.str.contains(f"(?i)/({names})($|[./])")
    return sorted(set(lake.read(FILES, may_be_own, dataset_id=dataset_id)["uri"]))


def _correct_manifest_totals(lake: Lake) -> None:
    hours = (pl.col("end_s") - pl.col("start_s")).sum() / 3600
    totals = lake.scan(TRAINING_MANIFESTS).group_by("manifest_id")
    left = lake.collect(totals.agg(left=pl.len().cast(pl.Int64), hours_left=hours))
    mixtures = lake.read(MIXTURES).join(left, "manifest_id", "left", maintain_order="left")
    lost = pl.col("clips") - pl.col("left").fill_null(0)
    if mixtures.select((lost > 0).any()).item():
        marked = mixtures.with_columns(
            forgotten_clips=(pl.col("forgotten_clips").fill_null(0) + lost).replace(0, None),
            clips=pl.col("clips") - lost,
            hours=pl.when(lost > 0).then(pl.col("hours_left").fill_null(0)).otherwise("hours"),
        )
        lake.replace(MIXTURES, marked)
