"""A track in a video file: index its packets, then decode only the frames that are wanted."""

import hashlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain
from typing import TypeAlias

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from flora_assets.core.limits import MAX_EPISODE_HOURS, MAX_SIDE_PIXELS
from flora_assets.errors import EpisodeError, unreadable
from flora_assets.video.clock import Clock
from flora_assets.video.container import reuse_container
from flora_assets.video.recording import Track

Packet: TypeAlias = "av.Packet[VideoStream]"

# Up to this size, a track's packets stay in memory after indexing, so they are read only once.
_MAX_CACHED_BYTES = 2**24


def check_limits(uri: str, width: int, height: int, seconds: float) -> None:
    """Raise an `EpisodeError` if the frame size or the duration is over its limit."""
    if max(width, height) > MAX_SIDE_PIXELS:
        message = f"{width}x{height} is over the limit of {MAX_SIDE_PIXELS} pixels a side"
        raise EpisodeError("too_large", f"{uri}: {message}")
    if seconds > MAX_EPISODE_HOURS * 3600:
        message = f"{seconds / 3600:.1f} hours is over the limit of {MAX_EPISODE_HOURS}"
        raise EpisodeError("too_large", f"{uri}: {message}")


@contextmanager
def open_video(track: Track) -> Iterator["VideoFile"]:
    """Open a track that is stored in a video file."""
    with reuse_container(track.uri) as (container, stream):
        is_reordered_avi = container.format.name == "avi" and stream.codec_context.has_b_frames
        yield (ReorderedAvi if is_reordered_avi else VideoFile)(track, container, stream)


class VideoFile:
    """A `FrameReader` for a video file, or for one episode's time range in it."""

    started_at = 0

    def __init__(self, track: Track, container: InputContainer, stream: VideoStream) -> None:
        self._uri = track.uri
        self._container = container
        self.stream = stream
        self._origin = stream.start_time or 0
        self._tick = tick = stream.time_base or Fraction(1, av.time_base)
        self._period = max(1, round(1 / (stream.guessed_rate or 30) / tick))
        if not stream.codec_context.is_open:
            # Ops decode several episodes at once, and skipping frames needs a synchronous decoder.
            stream.codec_context.thread_count = 1
        self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
        file_duration_s = float((stream.duration or 0) * tick)
        seconds = min(track.end_s or file_duration_s, file_duration_s) - (track.start_s or 0)
        check_limits(track.uri, stream.width, stream.height, seconds)

        self._cached_packets: list[tuple[int, Packet]] = []
        self._first_keyframe: int | None = None
        self._begins_with_keyframe = True
        self._undecodable_before = float("-inf")
        self._sizes: dict[int, tuple[int, bool]] = {}
        hashes = self._index_packets(track)
        self.timestamps = sorted(hashes)
        self._drop_frames_before_first_keyframe()
        self.clock = Clock.from_ticks(self.timestamps, tick, self._period)
        self._is_retimed = bool(track.fps)
        if track.fps:
            self.clock = Clock.from_ticks(range(len(self.timestamps)), 1 / Fraction(track.fps), 1)
        check_limits(track.uri, stream.width, stream.height, self.clock.duration / 1e6)
        content = hashlib.sha256(self.clock.times.astype("<i8").tobytes())
        content.update(b"".join(hashes[pts] for pts in self.timestamps))
        self.content = content.hexdigest()[:32]

    @property
    def first_frame_s(self) -> float | None:
        """When its first frame is, as `Track.start_s` counts. None if a part cannot be opened."""
        return None if self._is_retimed else float((self.timestamps[0] - self._origin) * self._tick)

    @property
    def packet_sizes(self) -> list[tuple[int, bool]]:
        """Each frame's size in bytes, and whether it is a keyframe."""
        return [self._sizes[pts] for pts in self.timestamps]

    def _index_packets(self, track: Track) -> dict[int, bytes]:
        """Return each packet's hash by timestamp."""
        # Offsets are sums of floats. Moving both limits half a frame earlier absorbs the error.
        start, end = (
            self._origin + float(seconds / self._tick) - self._period / 2
            for seconds in (track.start_s or 0.0, track.end_s or float("inf"))
        )
        hashes, latest, size = {}, self._origin, 0
        for pts, packet in self.packets_from(int(start + self._period / 2)):
            if (pts if packet.dts is None else packet.dts) >= end:
                break
            if self._first_keyframe is None:
                self._begins_with_keyframe &= packet.is_keyframe
                self._first_keyframe = pts if packet.is_keyframe else None
            self._cached_packets.append((pts, packet))
            if (size := size + packet.size) > _MAX_CACHED_BYTES:
                self._cached_packets.clear()
            if start <= pts < end and not packet.is_discard:
                if packet.is_corrupt and self._first_keyframe is not None:
                    raise unreadable(self._uri, "the video is cut off or damaged")
                hashes[pts] = hashlib.sha256(packet).digest()[:16]
                self._sizes[pts] = packet.size, packet.is_keyframe
            latest = max(latest, pts + (packet.duration or self._period))
        else:
            if self._is_truncated(latest):
                raise unreadable(self._uri, "the video is cut off before its stated end")
        if not hashes:
            raise unreadable(self._uri, f"it has no frames from {track.start_s or 0:g} s on")
        return hashes

    def _drop_frames_before_first_keyframe(self) -> None:
        """A file that was cut without encoding may begin with frames whose references are gone."""
        if self._first_keyframe is None or self.timestamps[0] >= self._first_keyframe:
            return
        if self._begins_with_keyframe:
            with suppress(EpisodeError):
                list(self.frames([0]))
                return
        self._undecodable_before = self._first_keyframe
        self.timestamps = [pts for pts in self.timestamps if pts >= self._first_keyframe]

    def _is_truncated(self, latest: int) -> bool:
        slack_s = 0.25 + 2 * self._period * self._tick
        if self.stream.duration:
            return (self.stream.duration + self._origin - latest) * self._tick > slack_s
        stated_s, reached_s = (self._container.duration or 0) / av.time_base, latest * self._tick
        if stated_s - reached_s > slack_s and len(self._container.streams) > 1:
            # Only the whole file states a length, and its sound may outlast its video.
            self._container.seek(latest, stream=self.stream)
            packets = (packet for packet in self._container.demux() if packet.pts is not None)
            ends = (((p.pts or 0) + (p.duration or 0)) * p.time_base for p in packets)
            reached_s = max(ends, default=reached_s)
        return stated_s - reached_s > slack_s

    def packets_from(self, pts: int) -> Iterator[tuple[int, Packet]]:
        """Return packets in decoding order, starting at a keyframe at or before `pts`."""
        target, step = pts, self._period
        while True:
            # AVI refuses to seek to before its start.
            is_avi = self._container.format.name == "avi"
            self._container.seek(max(target, 0) if is_avi else target, stream=self.stream)
            packets = self._demux()
            first = next(packets, None)
            at_start = target < self._origin - 2 / self._tick
            if first and (at_start or (first[1].is_keyframe and first[0] <= pts)):
                return chain([first], packets)
            if at_start:
                return packets
            # Seeking uses decoding time, so it can land on a keyframe after `pts`. Go further back.
            target, step = target - step, step * 2

    def _demux(self) -> Iterator[tuple[int, Packet]]:
        # Matroska gives no time to a frame from before the point at which it was cut.
        may_be_cut = "matroska" in self._container.format.name
        for packet in self._container.demux(self.stream):
            if packet.size and packet.pts is None and (packet.is_keyframe or not may_be_cut):
                raise unreadable(self._uri, "its frames have no timestamps: re-encode it as mp4")
            if packet.size and packet.pts is not None:
                yield packet.pts, packet

    def frames(self, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
        """Yield the frames at these indices, which must be in ascending order."""
        wanted = deque(self.timestamps[index] for index in indices)
        try:
            for frame in self._decode(list(wanted)):
                if wanted and frame.pts == wanted[0]:
                    if frame.is_corrupt:
                        break
                    wanted.popleft()
                    yield frame
        except av.FFmpegError as error:
            raise unreadable(self._uri, f"it cannot be decoded ({error.strerror})") from error
        if wanted:
            seconds = float((wanted[0] - self._origin) * self._tick)
            raise unreadable(self._uri, f"the frame at {seconds:.2f} s cannot be decoded")

    def _decode(self, wanted: list[int]) -> Iterator[av.VideoFrame]:
        """Decode from the keyframe before each wanted frame up to that frame, and no further."""
        decoder = self.stream.codec_context
        can_skip = decoder.name == "h264"
        decoder.flush_buffers()  # An earlier pass has drained it.
        remaining, order = set(wanted), deque(wanted)
        buffered: list[Packet] = []
        needs_flush = False
        for pts, packet in self._cached_packets or self.packets_from(wanted[0]):
            # In an open GOP, a later packet may be shown before this keyframe and need `buffered`.
            if pts < self._undecodable_before:
                continue
            if packet.is_keyframe and buffered and order[0] >= pts:
                if needs_flush:
                    yield from decoder.decode(None)
                    decoder.flush_buffers()
                buffered, needs_flush = [], False
            buffered.append(packet)
            if pts not in remaining:
                continue
            for needed in buffered:
                if can_skip:
                    decoder.skip_frame = "DEFAULT" if needed is packet else "NONREF"
                yield from decoder.decode(needed)
            buffered, needs_flush = [], True
            remaining.remove(pts)
            if not remaining:
                break
            while order[0] not in remaining:
                order.popleft()
        yield from decoder.decode(None)


class ReorderedAvi(VideoFile):
    """An AVI file with B-frames. It stores no times, so frames are counted from its start."""

    @property
    def first_frame_s(self) -> None:
        return None

    def _demux(self) -> Iterator[tuple[int, Packet]]:
        packets = (packet for packet in self._container.demux(self.stream) if packet.size)
        return ((packet.dts or 0, packet) for packet in packets)

    def _decode(self, wanted: list[int]) -> Iterator[av.VideoFrame]:
        decoder, remaining = self.stream.codec_context, set(wanted)
        decoder.flush_buffers()
        packets = (packet for _, packet in self.packets_from(self._origin))
        frames = (frame for packet in chain(packets, [None]) for frame in decoder.decode(packet))
        for pts, frame in zip(self.timestamps, frames, strict=False):
            if pts in remaining:
                frame.pts = pts
                yield frame
            if pts >= wanted[-1]:
                return
