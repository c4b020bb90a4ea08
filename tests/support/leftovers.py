"""Searching every file of a lake for text that should be gone."""

import io
from pathlib import Path

import polars as pl


def files_with(*words, under="flora-lake"):
    """Parquet is compressed, so it is read before it is searched."""
    found = []
    for path in filter(Path.is_file, Path(under).rglob("*")):
        content = path.read_bytes()
        if content.startswith(b"PAR1"):
            content += repr(pl.read_parquet(io.BytesIO(content)).rows()).encode()
        found += [str(path) for word in words if word.encode() in content]
    return found
