"""Finding copies of episodes without hashing their video, and other encodings of a video."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256

import polars as pl

from flora_assets.catalog.changes import SourceChanges
from flora_assets.core.storage import open_file
from flora_assets.lake.curation_tables import NEAR_DUPLICATES
from flora_assets.lake.store import Lake

_SAMPLED_BYTES, _READERS = 2**15, 16


def one_of_each_copy(changes: SourceChanges, episode_ids: Iterable[str]) -> list[str]:
    """Keep the first of episodes whose tasks, file sizes and bytes in mid-file are all equal.

    This is for estimates. Labeling itself compares the hashes of whole videos.
    """
    sizes = {file.uri: file.size for file in changes.listing.files.values()}
    alike: dict[Hashable, list[str]] = defaultdict(list)
    for id_ in (ids := list(episode_ids)):
        episode = changes.episodes[id_]
        tracks = (
            (sizes.get(t.uri), t.role, t.start_s, t.end_s, t.selector) for t in episode.tracks
        )
        alike[episode.task, *tracks].append(id_)
    uris = {id_: changes.episodes[id_].tracks[0].uri for id_ in ids}
    in_doubt = {uris[id_] for group in alike.values() if len(group) > 1 for id_ in group}

    def middle(uri: str) -> str:
        with suppress(OSError), open_file(uri) as file:
            file.seek((sizes.get(uri) or 0) // 2)
            return sha256(file.read(_SAMPLED_BYTES)).hexdigest()
        return uri

    with ThreadPoolExecutor(_READERS) as threads:
        middles = dict(zip(in_doubt, threads.map(middle, in_doubt), strict=True))
    kept = {
        id_
        for group in alike.values()
        for id_ in {middles.get(uris[each]): each for each in reversed(group)}.values()
    }
    return [id_ for id_ in ids if id_ in kept]


def same_footage(lake: Lake, revisions: Collection[str]) -> dict[str, set[str]]:
    """Return each revision with those that the scan found to be other encodings of it."""
    sides = pl.col("revision", "other_revision")
    pairs = lake.read(NEAR_DUPLICATES, pl.any_horizontal(sides.is_in(set(revisions)))).select(sides)
    found = {revision: {revision} for revision in revisions}
    for pair in pairs.rows():
        for revision in found.keys() & pair:
            found[revision].update(pair)
    return found
