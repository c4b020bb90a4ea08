"""Importing Great Expectations, which takes seconds, while a batch is being labeled."""

import sys
from contextlib import suppress
from importlib import import_module
from threading import Thread

_VALIDATION = "flora_assets.quality.validation"
# Both Great Expectations and a run import these. Two threads that enter one package by different
# modules can deadlock or see it half imported, so the caller's thread imports them first.
_SHARED_PACKAGES = (
    "pandas",
    "scipy.stats",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "tqdm",
)


def preload_validation() -> None:
    """Start the import in a thread. Call this after importing Dagster and the definitions."""
    if _VALIDATION in sys.modules:
        return
    for name in _SHARED_PACKAGES:
        import_module(name)
    # Python waits for it at exit. A daemon thread, stopped inside an extension, could crash.
    Thread(target=_import_validation, name="preload", daemon=False).start()


def _import_validation() -> None:
    with suppress(Exception):  # The first check imports it again, and reports the error.
        import_module(_VALIDATION)
