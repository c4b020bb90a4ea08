"""Recognizing the datasets and episodes that were forgotten, so that none is taken in again."""

import re
from collections.abc import Collection, Iterable

import polars as pl

from flora_assets.core.identity import digest
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import FORGOTTEN
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.listing import SourceListing


def is_forgotten(lake: Lake, dataset: str) -> bool:
    """Return whether a whole dataset was forgotten."""
    return bool(lake.read(FORGOTTEN, dataset_hash=digest(dataset))["key_hash"].null_count())


def is_forgotten_path(lake: Lake, path: str) -> bool:
    """Return whether a dataset that was read from here was forgotten, under whatever name."""
    return not lake.read(FORGOTTEN, path_hash=digest(path)).is_empty()


def forgotten_keys(lake: Lake, dataset: str, keys: Iterable[str]) -> set[str]:
    """Return those of a dataset's episodes that were forgotten."""
    hashes = set(lake.read(FORGOTTEN, dataset_hash=digest(dataset))["key_hash"])
    return {key for key in keys if None in hashes or digest(key) in hashes} if hashes else set()


def forgotten_revisions(lake: Lake, revisions: Iterable[str]) -> set[str]:
    """Return those of these videos that were forgotten, under whatever name."""
    by_hash = {digest(revision): revision for revision in revisions}
    found = lake.read(FORGOTTEN, pl.col("revision_hash").is_in(list(by_hash)))
    return {by_hash[each] for each in found["revision_hash"]}


def files_of(episodes: Collection[SourceEpisode], listing: SourceListing) -> set[str]:
    """Return the inspected files that hold anything of these episodes, even if they are shared."""
    tracks = (track for each in episodes for track in (*each.tracks, each.signals) if track)
    named = {track.uri for track in tracks}
    named |= {uri for each in episodes for uri in (each.task_uri, each.damaged_uri) if uri}
    keys = "|".join(re.escape(each.key) for each in episodes)
    under_key = re.compile(f"{re.escape(listing.source.path)}/({keys})($|[./])")
    return {uri for uri, *_ in listing.inspections if uri in named or under_key.match(uri)}
