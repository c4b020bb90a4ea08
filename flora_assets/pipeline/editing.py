"""Forgetting and renaming: edits of the whole lake, which survive a kill.

An edit is first written down in the lake. From then on, nothing else starts until it is finished.
"""

from collections.abc import Callable
from functools import cache, partial

from pydantic import TypeAdapter

from flora_assets.catalog.tables import SHARED_WITH_TRIALS, all_tables
from flora_assets.core.progress import Progress
from flora_assets.lake.history import RowEdit, edit_with_history
from flora_assets.lake.leases import lease, lease_names
from flora_assets.lake.saved_summary import delete_saved_summary
from flora_assets.lake.spool import recover_calls
from flora_assets.lake.store import Lake
from flora_assets.pipeline.forgetting import Forgetting
from flora_assets.pipeline.renaming import Renaming
from flora_assets.pipeline.shared_answers import give_answers_to_copies

Edit = Forgetting | Renaming
Afterwards = Callable[[Edit], None]
"""Does the part of an edit that is outside the tables."""

_EDIT: TypeAdapter[Edit] = TypeAdapter(Edit)
_LEASE = "edit"
_NAMING_COLUMNS = {"episode_id", "dataset", "dataset_hash", "batch_id"}


def edit_lake(
    lake: Lake, plan: Callable[[], Edit] | None, afterwards: Afterwards, progress: Progress
) -> Edit | None:
    """Finish any edit that was interrupted, then plan and make this one. Return the last."""
    with lease(lake, _LEASE):
        edit = _finish(lake, afterwards, progress)
        if plan:
            lake.begin_edit(_EDIT.dump_json(plan()))
            edit = _finish(lake, afterwards, progress)
        return edit


def _finish(lake: Lake, afterwards: Afterwards, progress: Progress) -> Edit | None:
    if (text := lake.unfinished_edit()) is None:
        return None
    edit = _EDIT.validate_json(text)
    if isinstance(edit, Forgetting):
        edit.start(lake)
    _wait_for_other_work(lake, progress)
    recover_calls(lake)
    delete_saved_summary(lake)
    if isinstance(edit, Forgetting):
        give_answers_to_copies(lake, edit)
    for each in (lake, *map(lake.trial, lake.trials())):
        for table in all_tables():
            is_shared = each.trial_name and table in SHARED_WITH_TRIALS
            if not is_shared and _NAMING_COLUMNS & set(table.columns):
                edit_with_history(each, table, RowEdit(edit.apply, edit.batches))
    if isinstance(edit, Forgetting):
        edit.finish(lake)
    afterwards(edit)
    lake.end_edit()
    return edit


def _wait_for_other_work(lake: Lake, progress: Progress) -> None:
    for name in (name for name in lease_names(lake) if name != _LEASE):
        with lease(lake, name, cache(partial(progress.info, f"Waiting for {name} to finish."))):
            pass
