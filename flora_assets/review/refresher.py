"""Rebuilding clips in the background, so that saving an edit does not wait for it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from flora_assets.catalog.arrivals import batches_with_videos
from flora_assets.catalog.batch import Batch
from flora_assets.lake.leases import lease
from flora_assets.lake.store import Lake
from flora_assets.pipeline.postprocess import write_skills_and_clips
from flora_assets.video.recording import Recording


class Refresher:
    """Rebuilds the clips of edited episodes. `flora mix` and the daemon rebuild any it misses."""

    def __init__(self, lake: Lake, warn: Callable[[str], None]) -> None:
        self._lake, self._warn = lake, warn
        self._thread = ThreadPoolExecutor(1)
        self._latest: dict[str, Future[None]] = {}

    def request(self, recording: Recording) -> None:
        """Queue a rebuild for an episode, replacing one that has not started yet."""
        if earlier := self._latest.get(recording.episode_id):
            earlier.cancel()
        self._latest[recording.episode_id] = self._thread.submit(self._refresh, recording.revision)

    def wait(self, episode_id: str | None = None) -> None:
        """Wait for the queued rebuilds of one episode, or by default of all."""
        pending = self._latest.copy().items()
        wait([future for id_, future in pending if episode_id in (None, id_)])

    def _refresh(self, revision: str) -> None:
        try:
            for batch_id in batches_with_videos(self._lake, [revision]):
                with lease(self._lake, f"{batch_id}.skills_and_clips"):  # As the asset does.
                    write_skills_and_clips(Batch.load(self._lake, batch_id))
        except Exception as error:  # Nothing else would report it.
            self._warn(f"A correction is saved, but not yet in `clips`: {error}")
