"""Keeping up to date what a dataset's signals are known to hold."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from flora_assets.catalog.changes import SourceChanges
from flora_assets.catalog.sample import spread_sample
from flora_assets.core.identity import digest
from flora_assets.core.storage import is_remote
from flora_assets.errors import EpisodeError, UsageError
from flora_assets.labels.motion_cameras import LOOKS, samples, thumbnails
from flora_assets.signals.columns import Signals, on_clock
from flora_assets.signals.pixels import Thumbnails
from flora_assets.signals.robot import Robot, find_robot, is_about_the_same
from flora_assets.signals.traits import Traits, copied_state
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.frames import gray_thumbnails
from flora_assets.sources.signals import read_signals
from flora_assets.video.clock import SECOND, Clock

_SAMPLE, _REMOTE_SAMPLE = 24, 8
_RESAMPLED_HZ = 20
_VERSION = 2
"""Raise it when the same sample would give another `Robot`."""


def current_robot(changes: SourceChanges, known: Robot | None) -> Robot | None:
    """Return the dataset's grippers. They are found again if the sample has changed or grown."""
    if changes.listing.is_partial:
        return known
    source = changes.listing.source
    # By hash, so that the stored sample names no episode.
    usable = (e for e in changes.episodes.values() if e.tracks and not e.error)
    usable = (e for e in usable if e.signals or len(e.tracks) > 1)
    episodes = {digest(episode.key, length=12): episode for episode in usable}
    if not episodes:
        return None

    def basis(ids: Sequence[str]) -> str:
        sampled = filter(None, map(episodes.get, ids))
        files = [((e.signals or e.tracks[0]).fingerprint, e.embodiment) for e in sampled]
        return digest(_VERSION, files, source.model_dump(mode="json", include={"grippers"}))

    size = _REMOTE_SAMPLE if is_remote(source.path) else _SAMPLE
    is_enough = known and (len(known.sample) >= size or len(episodes) < 2 * len(known.sample))
    if known and is_enough and known.basis == basis(known.sample):
        return known
    sample = spread_sample(list(episodes), size)
    robot = _look_at([episodes[id_] for id_ in sample], changes)
    if (
        known
        and known.usual.layout == robot.usual.layout
        and not robot.usual.differences(known.usual, {})
    ):
        is_settled = len(known.sample) >= size
        robot = robot.model_copy(update={"usual": known.usual}) if is_settled else robot
    # Otherwise each new episode would move every grip a little, and captions would be paid again.
    if known and is_about_the_same(known, robot):
        kept = ("grippers", "moving_channels") if len(known.sample) >= size else ("grippers",)
        robot = robot.model_copy(update={name: getattr(known, name) for name in kept})
    return robot.model_copy(update={"sample": tuple(sample), "basis": basis(sample)})


def _look_at(sample: list[SourceEpisode], changes: SourceChanges) -> Robot:
    source, first = changes.listing.source, sample[0]
    fps = (first.signals and first.signals.fps) or _RESAMPLED_HZ
    measured, problem = list[tuple[Signals, Traits]](), None
    for episode in sample:
        try:
            signals = _at_steady_rate(episode) if episode.signals else {}
        except EpisodeError as error:
            signals, problem = {}, str(error)
        measured.append((signals, Traits.of(signals, fps, _looks(episode, changes))))
    usual = Traits.usual([traits for _, traits in measured])
    alike = [signals for signals, own in measured if signals and not own.other_units(usual)]
    if not alike:
        return Robot(usual=usual, note=f"no grips, since {problem}" if problem else "")
    try:
        robot = find_robot(alike, fps, first.embodiment or "", source.grippers)
    except UsageError as error:
        raise UsageError(f"{source.name}: {error}") from error
    copies = list(map(copied_state, alike))
    note = f"{robot.note}. Its {copies[0]}" if all(copies) else robot.note
    return robot.model_copy(update={"usual": usual, "note": note})


def _looks(episode: SourceEpisode, changes: SourceChanges) -> dict[str, Thumbnails]:
    """Return thumbnails of each camera, if there are several that could be swapped."""
    episode_id = f"{changes.listing.source.name}/{episode.key}"
    if len(episode.tracks) < 2 or not (recording := changes.hashed(episode_id)):
        return {}
    times = np.take(samples(recording, recording.cameras[0]).times, LOOKS)
    with suppress(EpisodeError):
        looks = gray_thumbnails(recording, [thumbnails(each, times) for each in recording.cameras])
        return dict(zip((each.name for each in recording.cameras), looks, strict=True))
    return {}


def _at_steady_rate(episode: SourceEpisode) -> Signals:
    signals = read_signals(episode.signals, episode.tracks[0])
    with suppress(ValueError):
        end_s = max(column.times_s[-1] for column in signals.values() if column.times_s is not None)
        times = np.arange(0, max(1, end_s * SECOND), SECOND // _RESAMPLED_HZ).astype(np.int64)
        return on_clock(signals, Clock(times, int(times[-1]) + 1))
    return signals
