"""What all groups of commands share."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flora_assets.core.progress import Progress
from flora_assets.errors import FloraError

if TYPE_CHECKING:
    from flora_assets.config.schema import Settings
    from flora_assets.lake.store import Lake


class Commands:
    """The lake, the settings and the progress that a command works with."""

    def __init__(
        self,
        lake: str | Path | None = None,
        config: str | Path | None = None,
        *,
        progress: bool | Progress = False,
    ) -> None:
        self.lake = str(lake or os.environ.get("FLORA_LAKE") or "flora-lake")
        config = config or os.environ.get("FLORA_CONFIG")
        self.config = Path(config).expanduser() if config else None
        self.progress = progress

    def __repr__(self) -> str:
        return f"Flora(lake={self.lake!r}, config={self.config!r})"

    def _settings(self, flags: Mapping[str, Any] | None = None) -> Settings:
        from flora_assets.labels.settings import load_settings

        return load_settings(self.config, flags)

    def _model_settings(self, **overrides: Any) -> Settings:
        """Return the settings for a command that needs a model."""
        from flora_assets.api.settings import settings_with

        return settings_with(self.config, **overrides)

    def _open(self, *, to_write: bool = False) -> Lake:
        from flora_assets.catalog.opening import open_lake

        return open_lake(self.lake, to_write=to_write)

    @contextmanager
    def _working(self) -> Iterator[Progress]:
        """Yield where one call reports its progress, and turn file errors into `FloraError`."""
        progress = self.progress or Progress()
        if not isinstance(progress, Progress):
            from flora_assets.api.progress_bars import TerminalProgress

            progress = TerminalProgress()
        try:
            yield progress
        except OSError as error:
            raise FloraError(str(error)) from error
        finally:
            progress.close()
