"""Keeping up to date what a dataset's signals are known to hold."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from flora_assets.catalog.changes import SourceChanges
from flora_assets.catalog.sample import spread_sample
from flora_assets.core.identity import digest
from flora_assets.core.storage import is_remote
from flora_assets.errors import EpisodeError, UsageError
from flora_assets.signals.columns import Signals, on_clock
from flora_assets.signals.robot import Robot, find_robot, is_about_the_same
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.signals import read_signals
from flora_assets.video.clock import SECOND, Clock

_SAMPLE, _REMOTE_SAMPLE = 24, 8
_RESAMPLED_HZ = 20


def current_robot(changes: SourceChanges, known: Robot | None) -> Robot | None:
    """Return the dataset's grippers. They are found again if the sample has changed or grown."""
    if changes.listing.is_partial:
        return known
    source = changes.listing.source
    # By hash, so that the stored sample names no episode.
    usable = (e for e in changes.episodes.values() if e.signals and e.tracks and not e.error)
    episodes = {digest(episode.key, length=12): episode for episode in usable}
    if not episodes:
        return None

    def basis(ids: Sequence[str]) -> str:
        sampled = filter(None, map(episodes.get, ids))
        files = [(each.signals.fingerprint, each.embodiment) for each in sampled if each.signals]
        return digest(files, source.model_dump(mode="json", include={"grippers"}))

    size = _REMOTE_SAMPLE if is_remote(source.path) else _SAMPLE
    is_enough = known and (len(known.sample) >= size or len(episodes) < 2 * len(known.sample))
    if known and is_enough and known.basis == basis(known.sample):
        return known
    sample = spread_sample(list(episodes), size)
    readable, problem = [], ""
    for episode in (episodes[id_] for id_ in sample):
        try:
            readable.append(_at_steady_rate(episode))
        except EpisodeError as error:
            problem = str(error)
    robot = Robot(note=f"no grips, since {problem}")
    if readable:
        first = episodes[sample[0]]
        fps = (first.signals and first.signals.fps) or _RESAMPLED_HZ
        try:
            robot = find_robot(readable, fps, first.embodiment or "", source.grippers)
        except UsageError as error:
            raise UsageError(f"{source.name}: {error}") from error
    # Otherwise each new episode would move every grip a little, and captions would be paid again.
    if known and is_about_the_same(known, robot):
        kept = ("grippers", "moving_channels") if len(known.sample) >= size else ("grippers",)
        robot = robot.model_copy(update={name: getattr(known, name) for name in kept})
    return robot.model_copy(update={"sample": tuple(sample), "basis": basis(sample)})


def _at_steady_rate(episode: SourceEpisode) -> Signals:
    signals = read_signals(episode.signals, episode.tracks[0])
    with suppress(ValueError):
        end_s = max(column.times_s[-1] for column in signals.values() if column.times_s is not None)
        times = np.arange(0, max(1, end_s * SECOND), SECOND // _RESAMPLED_HZ).astype(np.int64)
        return on_clock(signals, Clock(times, int(times[-1]) + 1))
    return signals
