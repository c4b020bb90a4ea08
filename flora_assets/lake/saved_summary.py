"""The last summary of a local lake, kept in a file so that a rerun need not query every table."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flora_assets.identity import digest
from flora_assets.lake.catalog import all_tables
from flora_assets.lake.leases import lease_if_free
from flora_assets.lake.spool import has_uncommitted_calls
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.views import view_definitions
from flora_assets.storage import is_remote

Results = dict[str, list[Row]]
"""Each query's rows, by its name."""

_FILE, _LEASE = "last_summary.json", "summary"


def saved_or_computed(lake: Lake, inputs: object, compute: Callable[[], Results]) -> Results:
    """Return the saved results unless a table's files, a view or `inputs` has changed."""
    if is_remote(lake.uri) or has_uncommitted_calls(lake):
        return compute()
    path = Path(lake.uri, _FILE)
    key = digest(inputs, _file_sizes(lake), view_definitions(lake))
    # Forgetting waits for the lease, and only then deletes the file.
    with lease_if_free(lake, _LEASE) as is_held:
        lake.require_no_edit()
        with suppress(OSError, ValueError, KeyError):
            return dict(json.loads(path.read_bytes())[key])
        results = compute()
        if is_held:
            with suppress(OSError):
                path.write_text(json.dumps({key: results}))
        return results


def _file_sizes(lake: Lake) -> dict[str, int]:
    """A commit adds a file. Unlike the tables' versions, this also shows a lost or cut-off one."""
    sizes = {}
    for table in all_tables():
        for folder, _, names in os.walk(f"{lake.uri}/{lake.folder(table)}"):
            for path in (f"{folder}/{name}" for name in names):
                with suppress(FileNotFoundError):  # A tidy may be deleting it.
                    sizes[path] = Path(path).stat().st_size
    return sizes


def delete_saved_summary(lake: Lake) -> None:
    """Delete the file, whose examples of failures name episodes."""
    lake.delete_files([f"{lake.uri}/{_FILE}"])
