"""Which recording is where."""

import re
from collections import defaultdict
from collections.abc import Collection

import polars as pl

from flora_assets.catalog.names import Names
from flora_assets.core.identity import digest
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, EPISODES
from flora_assets.video.clock import Clock
from flora_assets.video.recording import Camera, Recording, Track


def new_recording_id(batch_id: str, key: str) -> str:
    """Return the id of the recording that is sealed into a batch under this key."""
    return digest(batch_id, key, length=16)


def slug(name: str) -> str:
    """Return a name in a form that is safe as a partition key, and as a file name on any system."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:40]
    return safe if safe == name else f"{safe}-{digest(name, length=6)}"


def present(lake: Lake, *predicates: pl.Expr, **equal_to: str) -> pl.LazyFrame:
    """Return the last arrival of each recording that is in its source, of a dataset or a batch."""
    arrivals = lake.scan(ARRIVALS).filter(*predicates, ref=lake.ref, **equal_to)
    return latest(arrivals, "recording_id").filter(removed=False)


def batch_members(lake: Lake, dataset_id: str) -> dict[str, set[str]]:
    """Return the ids of the recordings that each of a dataset's batches holds now."""
    grouped = present(lake, dataset_id=dataset_id).group_by("batch_id").agg("recording_id")
    return {batch: set(ids) for batch, ids in lake.collect(grouped.sort("batch_id")).iter_rows()}


def batches_with_videos(
    lake: Lake, revisions: Collection[str], dataset_id: str | None = None
) -> list[str]:
    """Return the batches that have had any of these videos, in one dataset or in all."""
    read = lake.scan(EPISODES).filter(pl.col("revision").is_in(list(revisions)))
    ids = lake.collect(read.select("recording_id"))["recording_id"].to_list()
    own = lake.read(ARRIVALS, pl.col("recording_id").is_in(ids), ref=lake.ref)
    return sorted(set((own.filter(dataset_id=dataset_id) if dataset_id else own)["batch_id"]))


def find_arrivals(lake: Lake, episode_ids: Collection[str]) -> list[Row]:
    """Return the last arrival of each of these episodes that is present, in order of id."""
    names, keys = Names.load(lake), defaultdict(list)
    for name, _, key in (id_.partition("/") for id_ in episode_ids):
        keys[name].append(key)
    arrivals = lake.scan(ARRIVALS).filter(ref=lake.ref)
    is_wanted = pl.any_horizontal(
        False,
        *(
            (pl.col("dataset_id") == id_) & pl.col("key").is_in(keys[name])
            for id_, name in names.names.items()
            if name in keys
        ),
    )
    ever = lake.collect(arrivals.filter(is_wanted).select("recording_id"))["recording_id"]
    last = latest(arrivals.filter(pl.col("recording_id").is_in(ever.to_list())), "recording_id")
    found = names.joined(last.filter(is_wanted, removed=False))
    return lake.collect(found.sort("episode_id")).to_dicts()


def find_recordings(lake: Lake, episode_ids: Collection[str]) -> list[tuple[str, Recording]]:
    """Return the batch id and recording of each of these episodes that is present and readable."""
    arrivals = find_arrivals(lake, episode_ids)
    rows = episode_rows(lake, arrivals)
    return [
        (arrival["batch_id"], recording)
        for arrival in arrivals
        if (recording := stored_recording(arrival, rows.get(arrival["recording_id"])))
    ]


def episode_rows(lake: Lake, arrivals: Collection[Row]) -> dict[str, Row]:
    """Return the `episodes` row of each of these arrivals that has been read, by recording."""
    columns = ("batch_id", "recording_id")
    are_wanted = (pl.col(name).is_in({row[name] for row in arrivals}) for name in columns)
    rows = lake.read(EPISODES, *are_wanted).to_dicts() if arrivals else []
    return {row["recording_id"]: row for row in rows}


def stored_tracks(arrival: Row) -> tuple[Track, ...]:
    """Return the tracks in an `arrivals` row."""
    return tuple(map(Track.from_row, arrival["tracks"]))


def stored_recording(arrival: Row, episode: Row | None) -> Recording | None:
    """Rebuild a recording from its `arrivals` and `episodes` rows. None unless it could be read."""
    if episode is None or episode["status"] != "ok":
        return None
    return Recording(
        arrival["episode_id"],
        arrival["task"],
        Clock.unpack(episode["clock"]),
        tuple(Camera(**camera) for camera in episode["cameras"]),
        stored_tracks(arrival),
        arrival["signals"] and Track.from_row(arrival["signals"]),
        tuple(episode["last_frames_us"] or ()),
        recording_id=arrival["recording_id"],
    )
