"""Opening LeRobot's data files, and the cameras that are stored as images in them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flora_assets.core.storage import open_file
from flora_assets.errors import unreadable
from flora_assets.video.recording import Track
from flora_assets.video.stills import Stills, steady_times


@contextmanager
def open_parquet(uri: str) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file. Raise an `EpisodeError` if it is damaged."""
    with open_file(uri) as file:
        try:
            yield pq.ParquetFile(file)
        except pa.ArrowInvalid as error:
            raise unreadable(uri, f"not a whole parquet file ({error})") from error


@contextmanager
def open_images(track: Track) -> Iterator[Stills]:
    """Open a camera whose frames are stored as images in a Parquet column."""
    episode = int(str(track.selector))
    with open_parquet(track.uri) as parquet:
        if not {track.camera, "episode_index"} <= set(parquet.schema_arrow.names):
            raise unreadable(track.uri, f"it lacks the column {track.camera} or episode_index")
        rows = np.flatnonzero(np.equal(scalars(parquet, "episode_index"), episode))

        def read(indices: Sequence[int]) -> Iterator[bytes]:
            for image in _cells(parquet, track.camera, set(rows[list(indices)].tolist())):
                encoded = image.get("bytes") if isinstance(image, dict) else image
                if not isinstance(encoded, bytes):
                    raise unreadable(track.uri, f"a row of {track.camera} holds no image")
                yield encoded

        yield Stills(track.uri, steady_times(len(rows), track.fps), read)


def _cells(parquet: pq.ParquetFile, column: str, rows: set[int]) -> Iterator[object]:
    """Yield a column's values at these rows, reading small batches of only their row groups."""
    end = 0
    for group in range(parquet.num_row_groups):
        start, end = end, end + parquet.metadata.row_group(group).num_rows
        if rows.isdisjoint(range(start, end)):
            continue
        batches = parquet.iter_batches(16, [group], [column], use_threads=False)
        cells = (cell for batch in batches for cell in batch[0])
        wanted = zip(range(start, max(rows) + 1), cells, strict=False)
        yield from (cell.as_py() for row, cell in wanted if row in rows)


def scalars(parquet: pq.ParquetFile, column: str) -> list[Any]:
    """Return a column of indices or texts. Some tools store every number as a double."""
    # A feature of shape [1] is stored either bare or as a list of one.
    values = parquet.read([column])[0].to_pylist()
    bare = (next(iter(value), None) if isinstance(value, list) else value for value in values)
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in bare]
