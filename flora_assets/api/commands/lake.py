"""The commands about the lake itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from flora_assets.api.arguments import Names, as_list, require_range
from flora_assets.api.commands.base import Commands
from flora_assets.errors import UsageError

if TYPE_CHECKING:
    from flora_assets.api.ownership import ForgetResult
    from flora_assets.api.versions import UseResult
    from flora_assets.catalog.renaming import Renaming
    from flora_assets.pipeline.tidying import TidyResult


class LakeCommands(Commands):
    """`lake_versions`, `lake_use`, `lake_forget`, `lake_rename` and `lake_tidy`."""

    def lake_versions(self) -> list[dict[str, Any]]:
        """List each version of the labels, with the model, prompt and settings that made it."""
        from flora_assets.api.versions import list_versions

        with self._working():
            return list_versions(self._open())

    def lake_use(self, *targets: Names) -> UseResult:
        """Make a trial's labels current, or go back to earlier versions. No model is called.

        Args:
            targets (TRIAL_OR_VERSION): One trial, versions, or the before:ID that undoes a change.
        """
        from flora_assets.api.versions import use

        if not (names := as_list(*targets)):
            raise UsageError("Name the trial or the versions to use.")
        with self._working() as progress:
            settings = self._settings()
            return use(self._open(to_write=True), names, settings, progress)

    def lake_forget(self, target: str, *, yes: bool = False) -> ForgetResult:
        """Remove a dataset or an episode for good, with all that was made from it.

        Args:
            target (DATASET_OR_EPISODE): A dataset's name, an episode's id, or `id@revision` for
                one of an id's videos.
            yes: Do it. It cannot be undone. Otherwise this only says what would go.
        """
        from flora_assets.api.ownership import forget

        with self._working() as progress:
            return forget(self._open(to_write=yes), target, progress, yes=yes)

    def lake_rename(self, old: str, new: str) -> Renaming:
        """Rename a dataset, in its labels, reviews and manifests too. No model is called."""
        from flora_assets.catalog.renaming import rename

        with self._working():
            return rename(self._open(to_write=True), old, new)

    def lake_tidy(self, *, keep_hours: int = 1, drop_superseded: bool = False) -> TidyResult:
        """Merge small files, and delete those that nothing needs.

        Args:
            keep_hours: How long a replaced file stays, for queries that are still reading it.
            drop_superseded: Also delete labels that a later version has replaced.
        """
        from flora_assets.api.ownership import finish_forgetting
        from flora_assets.pipeline.tidying import tidy_lake

        with self._working() as progress:
            require_range("--keep-hours", keep_hours, 0, 100_000)
            finish_forgetting(lake := self._open(to_write=True), progress)
            return tidy_lake(lake, keep_hours, drop_superseded=drop_superseded)
