"""Detecting black or frozen cameras from a few frames that are cheap to decode."""

from itertools import pairwise

import numpy as np

from flora_assets.video.recording import FrameReader

_MAX_SAMPLES, _MIN_SAMPLES = 8, 4
_THUMBNAIL_SIZE = 96, 72
# In gray levels out of 255. Encoding the same image twice changes a thumbnail by a level or two.
_BLACK_THRESHOLD, _FROZEN_TOLERANCE = 24, 3


def black_and_frozen_shares(reader: FrameReader) -> tuple[float, float]:
    """Return the share of sampled frames that are black, and of consecutive pairs that match."""
    thumbnails = [
        frame.reformat(*_THUMBNAIL_SIZE, "gray", interpolation="AREA", threads=1).to_ndarray()
        for frame in reader.frames(_sample_indices(reader))
    ]
    black = [np.percentile(each, 99) < _BLACK_THRESHOLD for each in thumbnails]
    frozen = [np.abs(a.astype(int) - b).max() <= _FROZEN_TOLERANCE for a, b in pairwise(thumbnails)]
    return float(np.mean(black)), float(np.mean(frozen or [0]))


def _sample_indices(reader: FrameReader) -> list[int]:
    if len(reader.keyframes) >= _MIN_SAMPLES:
        frames, count = reader.keyframes, _MAX_SAMPLES
    else:
        frames, count = range(len(reader.clock.times)), _MIN_SAMPLES + 1
    return sorted({frames[round(index)] for index in np.linspace(0, len(frames) - 1, count)})
