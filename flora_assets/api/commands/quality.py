"""The commands that run the quality checks and act on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flora_assets.api.arguments import Names, as_list
from flora_assets.api.commands.base import Commands

if TYPE_CHECKING:
    from flora_assets.api.checks import Acceptance, Baseline, CheckReport


class QualityCommands(Commands):
    """`check`, `accept` and `baseline`."""

    def check(self) -> CheckReport:
        """Run the quality checks that are due, and list all of their latest results."""
        from flora_assets.api.checks import check

        with self._working() as progress:
            settings = self._settings()
            return check(self._open(to_write=True), settings, progress)

    def accept(
        self, *targets: Names, check: str | None = None, reason: str | None = None
    ) -> Acceptance:
        """Release what failed checks hold out of manifests.

        Args:
            targets (TARGET): Datasets, batches or episodes.
            check (NAME): Accept only this check's failures.
            reason (TEXT): Stored with the decision.
        """
        from flora_assets.api.checks import accept

        with self._working() as progress:
            lake, settings = self._open(to_write=True), self._settings()
            return accept(lake, as_list(*targets), check, reason, settings, progress)

    def baseline(self, dataset: str, *batches: Names, rolling: bool = False) -> Baseline:
        """Pin the labels that a dataset's drift is measured against.

        Args:
            dataset: The dataset's name.
            batches (BATCH): By default, all that have been checked so far.
            rolling: Unpin the baseline, so that it follows the latest batches again.
        """
        from flora_assets.api.checks import baseline

        with self._working():
            return baseline(self._open(to_write=True), dataset, as_list(*batches), rolling=rolling)
