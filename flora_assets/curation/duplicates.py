"""Finding the recordings in the lake that are re-encoded or resized copies of a batch's."""

import numpy as np
import polars as pl

from flora_assets.labels.registry import LABELS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.signals.pixels import SKETCH_RADIUS, copy_difference

_MAX_CANDIDATES = 32
"""For each recording. Takes of a scene in which little moves may all have similar sketches."""


def near_duplicates(lake: Lake, motion: pl.DataFrame) -> list[Row]:
    """Return the pairs of one of these rows of `motion` and another recording of the same footage.

    The batch's sketches go into a k-d tree, and the lake's are streamed past it. Fingerprints are
    compared only for the few that are near.
    """
    from scipy.spatial import KDTree

    # Black or still videos all look alike.
    shows_something = pl.col("active_start_s").is_not_null() & pl.col("sketch").is_not_null()
    own = motion.filter(shows_something).unique("revision", maintain_order=True)
    if own.is_empty():
        return []
    tree, table = KDTree(_sketches(own)), LABELS["motion"].table
    nearest: list[dict[str, tuple[float, str]]] = [{} for _ in range(own.height)]
    others = lake.scan(table).filter(shows_something).select("revision", "sketch", "batch_id")
    with lake.storage_errors():
        for chunk in (
            chunk for chunk in others.collect_batches(maintain_order=False) if chunk.height
        ):
            pairs = tree.sparse_distance_matrix(
                KDTree(_sketches(chunk)), SKETCH_RADIUS, np.inf, output_type="ndarray"
            )
            revisions, batches = chunk["revision"].to_list(), chunk["batch_id"].to_list()
            for index, other, distance in pairs.tolist():
                nearest[index][revisions[other]] = distance, batches[other]
            nearest = [dict(sorted(n.items(), key=_by_distance)[:_MAX_CANDIDATES]) for n in nearest]
    candidates = [
        (row, revision, batch_id)
        for row, found in zip(own.to_dicts(), nearest, strict=True)
        for revision, (_, batch_id) in found.items()
        if revision != row["revision"]
    ]
    if not candidates:
        return []
    _, revisions, batches = map(list, zip(*candidates, strict=True))
    wanted = lake.scan(table).filter(
        pl.col("batch_id").is_in(batches), pl.col("revision").is_in(revisions)
    )
    fingerprints = dict(lake.collect(wanted.select("revision", "fingerprint").drop_nulls()).rows())
    return [
        {"revision": row["revision"], "other_revision": revision, "difference": difference}
        for row, revision, _ in candidates
        if (difference := copy_difference(row["fingerprint"], fingerprints[revision])) is not None
    ]


def _by_distance(item: tuple[str, tuple[float, str]]) -> tuple[float, str]:
    return item[1][0], item[0]


def _sketches(rows: pl.DataFrame) -> np.ndarray:
    return rows["sketch"].explode().to_numpy().reshape(rows.height, -1)
