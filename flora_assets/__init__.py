"""Flora labels robot video with vision-language models. Start with the `Flora` class."""

from pathlib import Path
from typing import TYPE_CHECKING

from flora_assets.api.flora import Flora
from flora_assets.errors import FloraError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

__all__ = ["Flora", "FloraError", "connect"]


def connect(lake: str | Path = "flora-lake") -> "DuckDBPyConnection":
    """Return a DuckDB connection with the lake's views, as of now."""
    return Flora(lake).connect()
