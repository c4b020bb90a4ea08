"""Flora labels robot video with vision-language models. Start with the `Flora` class."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from flora_assets.api.flora import Flora
from flora_assets.errors import FloraError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from flora_assets.definitions.building import batch_partitions, build_definitions
    from flora_assets.resources.flora import FloraResource

__all__ = [
    "Flora",
    "FloraError",
    "FloraResource",
    "batch_partitions",
    "build_definitions",
    "connect",
]


def connect(lake: str | Path = "flora-lake") -> "DuckDBPyConnection":
    """Return a DuckDB connection with the lake's views, as of now."""
    return Flora(lake).connect()


def __getattr__(name: str) -> object:
    """Import Dagster, which takes seconds, only for the names that need it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("flora_assets.definitions.building"), name)
