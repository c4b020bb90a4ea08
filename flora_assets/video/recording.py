"""The types that describe an episode's video: where each camera is stored, and its content."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self

from flora_assets.config.schema import CameraRole
from flora_assets.core.identity import digest
from flora_assets.video.clock import Clock
from flora_assets.video.frame_cache import FrameCache

if TYPE_CHECKING:  # `flora sql` does not need FFmpeg.
    from av import VideoFrame


@dataclass(frozen=True)
class Track:
    """Where one camera's frames are stored, or an episode's signals."""

    camera: str
    uri: str
    fingerprint: str
    role: CameraRole = "main"
    reader: str = "video"
    """The `reader` of the source format that opens it."""
    start_s: float | None = None
    end_s: float | None = None
    """The episode's time range in a video file that holds several episodes."""
    selector: str | None = None
    """Where the episode is in any other kind of file. Only its reader interprets this."""
    declared_s: float | None = None
    """The duration according to the metadata, known before the frames are read."""
    fps: float | None = None
    """The frame rate, for frames that are stored without timestamps, or with wrong ones."""
    corrections: tuple[str, ...] = ()
    """What to do to each frame: `hdr`, `bgr`, `flip=vertical`, `flip=horizontal`, `rotate=90`."""

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Read a track from the lake, whose column for the fingerprint is `stamp`."""
        fields = {"fingerprint" if key == "stamp" else key: row[key] for key in row}
        reader, *corrections = fields["reader"].split("+")
        fields.update(reader=reader, corrections=tuple(corrections))
        return cls(**fields)

    def to_row(self) -> dict[str, Any]:
        """Return the track as the lake stores it, with the corrections after the reader."""
        row = {"stamp" if key == "fingerprint" else key: v for key, v in vars(self).items()}
        row["reader"] = "+".join([self.reader, *row.pop("corrections")])
        return row


class FrameReader(Protocol):
    """An open track, from which frames can be decoded."""

    clock: Clock
    started_at: int
    """The first frame's time on a clock that all cameras share, or 0 if they start together."""
    pixel_aspect: float

    @property
    def content(self) -> str:
        """A hash of the track's frames and of their times relative to its first frame."""

    def frames(self, indices: Sequence[int]) -> Iterator["VideoFrame"]:
        """Yield the frames at these indices, which must be in ascending order."""


@dataclass(frozen=True)
class Camera:
    """The properties of one camera's video, measured when the episode is first read."""

    name: str
    role: CameraRole
    content: str
    width: int
    height: int
    """The size as displayed: upright, in square pixels."""
    rotation: int = 0
    """Degrees counter-clockwise that turn a decoded frame upright."""
    offset_us: int = 0
    """The time of its first frame on the episode's clock."""
    black_share: float | None = None
    frozen_share: float | None = None
    """Only lake format 1 has these two. The scan measures them now."""

    @property
    def identity(self) -> list[object]:
        """The values that identify this camera's video in revisions and cache keys."""
        return [self.content, self.width, self.height, self.rotation, self.offset_us]


@dataclass(frozen=True)
class Recording:
    """An episode whose video has been read: its task, clock, cameras and tracks."""

    episode_id: str
    task: str | None
    clock: Clock
    cameras: tuple[Camera, ...]
    """The cameras in use, with the main camera first."""
    tracks: tuple[Track, ...]
    """One track per camera, in the same order."""
    signals: Track | None = None
    """Where its state and action are stored, if its source may have any."""
    last_frames_us: tuple[int, ...] = ()
    """The time of each camera's last frame on the episode's clock."""
    frame_cache: FrameCache | None = field(default=None, compare=False, repr=False)
    """Pictures of it that this run may have painted already."""
    recording_id: str | None = field(default=None, compare=False)
    """Its id in the lake, if it is in one."""

    @cached_property
    def revision(self) -> str:
        """A hash of the video content, which does not depend on file names or the task."""
        return digest([camera.identity for camera in self.cameras])
