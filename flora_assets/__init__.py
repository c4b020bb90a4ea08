"""Flora labels robot video with vision-language models."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect(lake: str | Path = "flora-lake") -> "DuckDBPyConnection":
    """The views of `flora sql`, as of now."""
    from flora_assets.lake import views  # Not at the top, where every command would wait for it.

    return views.connect(lake)
