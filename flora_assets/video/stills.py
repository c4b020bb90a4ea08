"""A track whose frames are stored one by one, as image files or as arrays."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flora_assets.errors import EpisodeError, unreadable
from flora_assets.video.clock import SECOND, Clock
from flora_assets.video.videofile import check_limits

Still: TypeAlias = bytes | NDArray[np.uint8]
"""An encoded image, or rows of RGB pixels."""


def steady_times(count: int, fps: float | None) -> list[int]:
    """Return the times in microseconds of `count` frames at a constant frame rate."""
    assert fps, "a reader of frames without times sets its tracks' rate"
    return [round(index * SECOND / fps) for index in range(count)]


class Stills:
    """A `FrameReader` for frames that are stored as separate images."""

    pixel_aspect = 1.0

    def __init__(
        self,
        uri: str,
        times: Sequence[int],
        read: Callable[[Sequence[int]], Iterable[Still]],
        *,
        bgr: bool = False,
        content: bytes | None = None,
    ) -> None:
        """Check the track against the size limits.

        `times` are ascending, in microseconds. `read` returns the images at ascending indices.
        `content` is a hash of the frames, for a caller that has one already.
        """
        if not times:
            raise unreadable(uri, "it has no frames")
        self._uri, self._read, self._bgr = uri, read, bgr
        self.started_at = times[0]
        self.clock = Clock.from_ticks(times, Fraction(1, SECOND), SECOND // 10)
        check_limits(uri, 0, 0, self.clock.duration / SECOND)
        next(self.frames([0]))  # Reject oversized frames before hashing all of them.
        self._given_hash = content

    @cached_property
    def content(self) -> str:
        """A hash of the frames and their times. It reads every frame."""
        hashed = hashlib.sha256(self.clock.times.astype("<i8").tobytes() + bytes([self._bgr]))
        everything = range(len(self.clock.times))
        for still in [self._given_hash] if self._given_hash else self._read(everything):
            hashed.update(still if isinstance(still, bytes) else still.tobytes())
        return hashed.hexdigest()[:32]

    def frames(self, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
        """Yield the frames at these indices, which must be in ascending order."""
        for index, still in zip(indices, self._read(indices), strict=True):
            pixels = self._decode(index, still) if isinstance(still, bytes) else still
            check_limits(self._uri, pixels.shape[1], pixels.shape[0], 0)
            layout = "bgr24" if self._bgr else "rgb24"
            yield av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)

    def _decode(self, index: int, encoded: bytes) -> NDArray[np.uint8]:
        try:
            image = Image.open(io.BytesIO(encoded), formats=("JPEG", "PNG", "WEBP"))
            check_limits(self._uri, *image.size, 0)
            return np.asarray(image.convert("RGB"))
        except Image.DecompressionBombError as error:
            raise EpisodeError("too_large", f"{self._uri}: {error}") from error
        except (OSError, SyntaxError, ValueError) as error:
            raise unreadable(
                self._uri, f"frame {index} is not a whole JPEG, PNG or WebP"
            ) from error
