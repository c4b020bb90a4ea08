"""An episode as the labelers know it: where its cameras are, and what they hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self

from flora_assets.config.schema import CameraRole
from flora_assets.identity import digest
from flora_assets.video.clock import Clock

if TYPE_CHECKING:  # `flora sql` does not need FFmpeg.
    from av import VideoFrame


@dataclass(frozen=True)
class Track:
    """Where one camera's frames are stored."""

    camera: str
    uri: str
    fingerprint: str
    role: CameraRole = "main"
    reader: str = "video"
    """The `reader` of the source format that opens it."""
    start_s: float | None = None
    end_s: float | None = None
    """The episode's part of a packed video file."""
    selector: str | None = None
    """The episode's part of any other container, in its reader's terms."""
    declared_s: float | None = None
    """The length by the metadata, known before the frames are read."""
    fps: float | None = None
    """For frames that are stored without times."""

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Read a track from the lake, whose column for the fingerprint is `stamp`."""
        return cls(**{"fingerprint" if key == "stamp" else key: row[key] for key in row})

    def to_row(self) -> dict[str, Any]:
        """Return the track as the lake stores it."""
        return {"stamp" if key == "fingerprint" else key: v for key, v in vars(self).items()}


class FrameReader(Protocol):
    """An open track."""

    clock: Clock
    content: str
    """A hash of the track's own frames and their rebased times."""
    started_at: int
    """The first frame on a clock that the cameras share; 0 where they start together."""
    pixel_aspect: float
    keyframes: Sequence[int]
    """The indices of frames that decode alone."""

    def frames(self, indices: Sequence[int]) -> Iterator["VideoFrame"]:
        """The frames at these rising indices."""


@dataclass(frozen=True)
class Camera:
    name: str
    role: CameraRole
    content: str
    width: int
    height: int
    """As displayed: upright, in square pixels."""
    rotation: int = 0
    """Degrees counter-clockwise that turn a decoded frame upright."""
    offset_us: int = 0
    """Its first frame on the episode's clock."""
    black_share: float = 0
    frozen_share: float = 0

    @property
    def identity(self) -> list[object]:
        return [self.content, self.width, self.height, self.rotation, self.offset_us]


@dataclass(frozen=True)
class Recording:
    episode_id: str
    task: str | None
    clock: Clock
    cameras: tuple[Camera, ...]
    """The main camera first."""
    tracks: tuple[Track, ...]
    """One a camera, in the same order."""

    @cached_property
    def revision(self) -> str:
        return digest([camera.identity for camera in self.cameras])
