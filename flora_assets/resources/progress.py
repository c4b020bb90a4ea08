"""Warnings of a run that Dagster launched, in that run's log."""

from logging import Logger

import dagster as dg

from flora_assets.core.progress import Progress


class _LoggingProgress(Progress):
    def __init__(self, log: Logger) -> None:
        self._log = log

    def warn(self, message: str) -> None:
        self._log.warning(message)


@dg.resource(description="Where the steps' warnings go.")
def progress_resource(_: dg.InitResourceContext) -> Progress:
    """Send the steps' warnings to the run's Dagster log."""
    return _LoggingProgress(dg.get_dagster_logger())
