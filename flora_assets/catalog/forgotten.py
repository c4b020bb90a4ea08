"""Recognizing what was forgotten, by hashes, so that none of it is taken in again."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Literal

import polars as pl

from flora_assets.core.identity import digest
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import FORGOTTEN
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.listing import SourceListing
from flora_assets.video.recording import Track

Kind = Literal["video", "files", "key", "import", "name", "path", "dataset_id", "batch"]
"""An episode is kept out by its `video`, or by its `files` as they were.

Its `key` keeps nothing out: it says which episode to hash before the lake stores anything of it.
"""


def forgotten_rows(kind: Kind, values: Iterable[str], dataset_id: str | None = None) -> list[Row]:
    """Return the rows of `forgotten` for these values, in one dataset or in the whole lake."""
    return [{"kind": kind, "hash": digest(value), "dataset_id": dataset_id} for value in values]


def forgotten(
    lake: Lake, kind: Kind, values: Iterable[str], dataset_id: str | None = None
) -> set[str]:
    """Return those of the values that were forgotten, in this dataset or in the whole lake."""
    in_scope = pl.col("dataset_id").is_null() | pl.col("dataset_id").eq_missing(dataset_id)
    hashes = set(lake.read(FORGOTTEN, in_scope, kind=kind)["hash"])
    return {value for value in values if digest(value) in hashes} if hashes else set()


def file_identity(key: str, tracks: Iterable[Track]) -> str:
    """Return what tells an episode's files from any others, without opening them."""
    return json.dumps([key, *((t.fingerprint, t.start_s, t.end_s, t.selector) for t in tracks)])


def files_of(episodes: Collection[SourceEpisode], listing: SourceListing) -> set[str]:
    """Return the inspected files that hold anything of these episodes, even if they are shared."""
    tracks = (track for each in episodes for track in (*each.tracks, each.signals) if track)
    named = {track.uri for track in tracks}
    named |= {uri for each in episodes for uri in (each.task_uri, each.damaged_uri) if uri}
    keys = "|".join(re.escape(each.key) for each in episodes)
    under_key = re.compile(f"{re.escape(listing.source.path)}/({keys})($|[./])")
    return {uri for uri, *_ in listing.inspections if uri in named or under_key.match(uri)}
