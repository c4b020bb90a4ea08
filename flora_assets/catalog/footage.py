"""Telling which videos are encodings of the same footage."""

from collections.abc import Collection

import polars as pl

from flora_assets.lake.curation_tables import NEAR_DUPLICATES
from flora_assets.lake.store import Lake


def same_footage(lake: Lake, revisions: Collection[str]) -> dict[str, set[str]]:
    """Return each revision with those that the scan found to be other encodings of it."""
    sides = pl.col("revision", "other_revision")
    pairs = lake.read(NEAR_DUPLICATES, pl.any_horizontal(sides.is_in(set(revisions)))).select(sides)
    found = {revision: {revision} for revision in revisions}
    for pair in pairs.rows():
        for revision in found.keys() & pair:
            found[revision].update(pair)
    return found
