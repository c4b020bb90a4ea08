"""Which frames a request shows, decided before any frame is decoded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from flora_assets.video.canvas import Canvas

Item = TypeVar("Item")
Jpegs = list[list[bytes]]
"""A request's frames: one list for each of its frame plans."""
TIMESTAMP_HEIGHT, THUMBNAIL_GAP = 24, 4
"""In pixels, on a contact sheet."""


@dataclass(frozen=True)
class FramePlan:
    """A block of frames: their layout, and their times in microseconds."""

    canvas: Canvas
    times: tuple[int, ...]
    """The times of the frames to decode, on the episode's clock."""
    shown: tuple[int, ...]
    """The timestamps that the prompt gives for the same frames."""
    sheet: int = 0
    """The number of frames per contact sheet, or 0 to send the frames separately."""

    @property
    def identity(self) -> list[object]:
        """The values that identify these frames in a request's cache key."""
        sheet = [self.sheet] if self.sheet else []
        return [self.canvas.identity, self.times, self.shown, *sheet]

    def image_sizes(self) -> list[tuple[int, int]]:
        """Return the width and height of each image that it is sent as."""
        frame, count = (self.canvas.width, self.canvas.height), len(self.times)
        if not self.sheet:
            return [frame] * count
        counts = (min(self.sheet, count - first) for first in range(0, count, self.sheet))
        return [sheet_size(frame, self.sheet, thumbnails) for thumbnails in counts]


def sheet_size(thumbnail: tuple[int, int], capacity: int, count: int) -> tuple[int, int]:
    """Return the width and height of a sheet that holds `count` of its `capacity` thumbnails."""
    columns = math.ceil(math.sqrt(capacity))
    rows = math.ceil(count / columns)
    return columns * (thumbnail[0] + THUMBNAIL_GAP), rows * (thumbnail[1] + TIMESTAMP_HEIGHT)


def evenly_spaced(items: Sequence[Item], count: int) -> tuple[Item, ...]:
    """Pick `count` items at even steps, including the first and the last."""
    return tuple(items[round(index)] for index in np.linspace(0, len(items) - 1, count))


def even_count(count: float, minimum: int, maximum: int) -> int:
    """Round a number of frames down to an even one, because models read frames in pairs."""
    return max(minimum, min(maximum, int(count + 1e-9)) // 2 * 2)
