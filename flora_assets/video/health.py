"""Whether a camera shows anything, judged from a few frames that are cheap to decode."""

from itertools import pairwise

import numpy as np

from flora_assets.video.recording import FrameReader

_MOST_SAMPLES, _FEWEST_SAMPLES = 8, 4
_THUMBNAIL = 96, 72
# In grey levels of 255. Encoding one picture twice changes a thumbnail by a level or two.
_BLACK_BELOW, _STILL_WITHIN = 24, 3


def black_and_frozen_shares(footage: FrameReader) -> tuple[float, float]:
    """Of the sampled frames, and of the steps from one to the next."""
    thumbnails = [
        frame.reformat(*_THUMBNAIL, "gray", interpolation="AREA", threads=1).to_ndarray()
        for frame in footage.frames(_sample(footage))
    ]
    black = [np.percentile(each, 99) < _BLACK_BELOW for each in thumbnails]
    still = [np.abs(a.astype(int) - b).max() <= _STILL_WITHIN for a, b in pairwise(thumbnails)]
    return float(np.mean(black)), float(np.mean(still or [0]))


def _sample(footage: FrameReader) -> list[int]:
    if len(footage.keyframes) >= _FEWEST_SAMPLES:
        frames, count = footage.keyframes, _MOST_SAMPLES
    else:
        frames, count = range(len(footage.clock.times)), _FEWEST_SAMPLES + 1
    return sorted({frames[round(index)] for index in np.linspace(0, len(frames) - 1, count)})
