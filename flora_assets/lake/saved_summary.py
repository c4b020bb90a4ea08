"""The last summary of a local lake, kept in a file so that a rerun need not query every table."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flora_assets.catalog.views import view_definitions
from flora_assets.core.identity import digest
from flora_assets.core.storage import is_remote
from flora_assets.lake.leases import lease_if_free
from flora_assets.lake.spool import has_uncommitted_calls
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row

Results = dict[str, list[Row]]
"""Each query's rows, by its name."""

_FILE, _LEASE = "last_summary.json", "summary"


def saved_or_computed(lake: Lake, inputs: object, compute: Callable[[], Results]) -> Results:
    """Return the saved results unless a table, a view or `inputs` has changed."""
    if is_remote(lake.uri) or has_uncommitted_calls(lake):
        return compute()
    path = Path(lake.uri, _FILE)
    key = digest(inputs, lake.trial_name, lake.versions(), view_definitions(lake))
    # Forgetting waits for the lease, and only then deletes the file.
    with lease_if_free(lake, _LEASE) as is_held:
        lake.require_no_edit()
        with suppress(OSError, ValueError, KeyError):
            saved: Results = json.loads(path.read_bytes())[key]
            if lake.is_intact():
                return saved
        results = compute()
        if is_held:
            with suppress(OSError):
                path.write_text(json.dumps({key: results}))
        return results


def delete_saved_summary(lake: Lake) -> None:
    """Delete the file, whose examples of failures name episodes."""
    lake.delete_files([f"{lake.uri}/{_FILE}"])
