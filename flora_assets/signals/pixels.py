"""What small gray thumbnails of a camera show: motion, darkness, freezes, and copies."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from flora_assets.signals.columns import runs
from flora_assets.signals.motion import Flags

Thumbnails: TypeAlias = NDArray[np.uint8]
"""Gray images of `THUMBNAIL_SIZE`, in order of time."""

THUMBNAIL_SIZE = 96, 72
SKETCH_LENGTH = 16
SKETCH_RADIUS = 6.0
"""No value of a copy's sketch is further than this from the original's."""
_FINGERPRINT_SHAPE = 8, 12, 16
# In gray levels out of 255. Encoding the same image twice changes a thumbnail by a few levels.
BLACK, _VISIBLE_CHANGE = 24, 8
_CLEAR_CHANGE = 20
_SMALLEST_JUMP, _JUMP_RATIO = 0.01, 4
_OVERSIZED, _MAX_SUSPECTS = 2, 3
_COPY_MEAN, _COPY_WORST = 1.5, 10
_MIN_FROZEN_STEPS, _UNEXPLAINED_FREEZE = 3, 1 / 3


def black_share(thumbnails: Thumbnails) -> float:
    """Return the share of thumbnails that are black."""
    dark_shares = np.mean(thumbnails < BLACK, axis=(1, 2))
    return round(float(np.mean(dark_shares > 0.99)), 3)


def changes(thumbnails: Thumbnails) -> Flags:
    """Return for each step between thumbnails whether anything visibly moved."""
    changed = np.array(
        [np.mean(_difference(*pair) > _VISIBLE_CHANGE) for pair in pairwise(thumbnails)]
    )
    # Sensor noise, flicker and a waving curtain change a little of every frame.
    is_change = changed > max(0.0005, 0.04 * np.percentile(changed, 90))
    # A video that shows a new picture only every few seconds is not idle in between.
    moves, pauses = runs(is_change), runs(~is_change)
    if len(moves) >= 5 and np.mean([end - start == 1 for start, end in moves]) > 0.8:
        usual = np.median([end - start for start, end in pauses])
        for start, end in pauses:
            is_change[start:end] = end - start <= usual + 1
    return np.asarray(is_change)


def repeats(thumbnails: Thumbnails) -> Flags:
    """Return for each step whether the image is the one that its run of repeats began with."""
    first, is_repeat = thumbnails[0], []
    for thumbnail in thumbnails[1:]:
        is_repeat.append(_difference(first, thumbnail).max() <= _VISIBLE_CHANGE)
        first = first if is_repeat[-1] else thumbnail
    return np.array(is_repeat, bool)


def stale_frames(first: Sequence[Thumbnails]) -> tuple[int, float, float] | None:
    """Find the first frame or two that are from before the take, as a jump after them shows.

    Return how many, the share of the picture that jumps, and the share that changes afterwards.
    """
    changed = [float(np.mean(_difference(*pair) > _CLEAR_CHANGE)) for pair in pairwise(first)]
    for place in reversed(range(len(changed) - 1)):
        others = max(changed[place + 1 :])
        is_one_picture = max(changed[:place], default=0) < _SMALLEST_JUMP / 5
        if changed[place] > max(_SMALLEST_JUMP, _JUMP_RATIO * others) and is_one_picture:
            return place + 1, changed[place], others
    return None


def torn_share(before: Thumbnails, frame: Thumbnails, after: Thumbnails) -> float:
    """Return the share of a frame that is like neither neighbor, if they are like each other."""
    is_odd = np.minimum(_difference(before, frame), _difference(frame, after)) > _CLEAR_CHANGE
    moves = _difference(before, after) > _CLEAR_CHANGE
    is_odd &= ~moves
    is_band = is_odd.any(axis=0).mean() >= 0.5  # A tear runs across the picture.
    share = float(is_odd.mean())
    return share if is_band and share > 2 * max(_SMALLEST_JUMP, moves.mean()) else 0


def oversized(packets: Sequence[tuple[int, bool]]) -> list[int]:
    """Return the few frames that took far more bytes than those around them, keyframes aside."""
    from scipy.ndimage import rank_filter  # `flora sql` does not need SciPy.

    places = [place for place, (_, is_keyframe) in enumerate(packets) if not is_keyframe]
    sizes = np.array([packets[place][0] for place in places], float)
    ratios = sizes / rank_filter(sizes, -4, 17, mode="mirror") if len(sizes) > 17 else sizes[:0]
    return [places[n] for n in np.argsort(-ratios)[:_MAX_SUSPECTS] if ratios[n] > _OVERSIZED]


def frozen_share(is_repeat: Flags, robot_moves: Flags | None) -> float:
    """Return the share of an episode in which a camera was frozen.

    With signals, that is when the image repeats though the robot moves. Without, a still scene
    looks the same, so only a long run counts, and not one that the episode waits through at first.
    """
    frozen = 0
    for start, end in runs(is_repeat):
        if robot_moves is not None:
            moving = int(robot_moves[start:end].sum())
            frozen += moving + 1 if moving >= _MIN_FROZEN_STEPS else 0
        elif end - start + 1 >= _UNEXPLAINED_FREEZE * (len(is_repeat) + 1):
            frozen += end - start + 1 if start or end == len(is_repeat) else 0
    return round(frozen / (len(is_repeat) + 1), 3)


def fingerprint(thumbnails: Thumbnails) -> bytes:
    """Shrink eight thumbnails to 16x12 each."""
    count, height, width = _FINGERPRINT_SHAPE
    cells = thumbnails.reshape(count, height, THUMBNAIL_SIZE[1] // height, width, -1)
    return bytes(cells.mean(axis=(2, 4)).round().astype(np.uint8).tobytes())


def sketch(fingerprint: bytes) -> list[float]:
    """Project a fingerprint onto a few fixed directions, so that neighbors can be searched for."""
    return list((_directions() @ _centered(fingerprint).ravel()).round(2).tolist())


def copy_difference(one: bytes, other: bytes) -> float | None:
    """Return two fingerprints' mean difference if they show the same footage, or else None."""
    difference = np.abs(_centered(one) - _centered(other))
    # Two takes in one scene are alike almost everywhere, but not where the arm is.
    is_copy = (
        difference.mean() < _COPY_MEAN and np.median(difference.max(axis=(1, 2))) < _COPY_WORST
    )
    return round(float(difference.mean()), 2) if is_copy else None


def _difference(one: Thumbnails, other: Thumbnails) -> NDArray[np.int16]:
    return np.asarray(np.abs(one.astype(np.int16) - other))


def _centered(fingerprint: bytes) -> NDArray[np.float64]:
    values = np.frombuffer(fingerprint, np.uint8).reshape(_FINGERPRINT_SHAPE).astype(np.float64)
    return np.asarray(values - values.mean())


@cache
def _directions() -> NDArray[np.float64]:
    """Sketches are stored, so these come from the one generator whose output NumPy keeps fixed."""
    size = int(np.prod(_FINGERPRINT_SHAPE))
    signs = np.random.RandomState(0).choice([-1, 1], (SKETCH_LENGTH, size))
    return np.asarray(signs / np.sqrt(size))
