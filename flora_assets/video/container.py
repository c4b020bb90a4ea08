"""Opening a video file, and choosing the stream that is its video."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from flora_assets.core.storage import is_remote, open_file
from flora_assets.errors import unreadable
from flora_assets.video.corrections import HLG, PQ

# Playlist formats would make FFmpeg open whatever files or URLs a "video" names.
_OPTIONS = {"fflags": "+genpts", "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf"}
_PACKETS_TO_CHOOSE_BY = 200
_MAX_OPEN_FILES = 4
_THREAD = threading.local()


@contextmanager
def open_container(uri: str) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Yield a file's container and its video. A cover picture or a still may come before that."""
    with open_file(uri) as file:
        if not file.read(1):
            raise unreadable(uri, "the file is empty")
        file.seek(0)
        try:
            with av.open(file, "r", options=_OPTIONS, metadata_errors="replace") as container:
                streams = [
                    stream
                    for stream in container.streams.video
                    if stream.codec_context and not stream.disposition & Disposition.attached_pic
                ]
                if not streams:
                    raise unreadable(uri, "it has no video that can be decoded")
                yield container, _first_that_moves(container, streams)
        except av.FFmpegError as error:
            raise unreadable(uri, f"not a whole video file ({error.strerror})") from error


def read_header(uri: str) -> tuple[float, float, float, bool, int]:
    """Return the fields of a `VideoHeader`."""
    with open_container(uri) as (container, stream):
        whole_s = (container.duration or 0) / av.time_base
        own_s = whole_s
        if stream.duration and stream.time_base:
            own_s = float(stream.duration * stream.time_base)
        fps = stream.frames / own_s if stream.frames and own_s else float(stream.guessed_rate or 0)
        is_hdr = stream.codec_context.color_trc in (PQ, HLG)
        return whole_s, own_s, fps, is_hdr, list(container.streams.video).index(stream)


def read_keyframes(uri: str) -> list[int]:
    """Return the number of each keyframe, in the order in which frames are shown."""
    with open_container(uri) as (container, stream):
        packets = ((p.pts, p.is_keyframe) for p in container.demux(stream) if p.pts is not None)
        return [number for number, (_, is_keyframe) in enumerate(sorted(packets)) if is_keyframe]


def _first_that_moves(container: InputContainer, streams: list[VideoStream]) -> VideoStream:
    if len(streams) == 1:
        return streams[0]
    packets = islice(container.demux(*streams), _PACKETS_TO_CHOOSE_BY)
    counts = Counter(packet.stream.index for packet in packets if packet.size)
    return next((stream for stream in streams if counts[stream.index] > 1), streams[0])


def keep_files_open() -> None:
    """Let this thread reuse its latest files until it ends. It will not see one being replaced.

    Opening a file parses the index of all its frames, which costs as much as hashing a short
    episode.
    """
    _THREAD.files = {}


@contextmanager
def reuse_container(uri: str) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Like `open_container`, but in a thread that keeps files open, the file may be used again."""
    files = getattr(_THREAD, "files", None)
    with ExitStack() as stack:
        if files and uri in files:
            container, stream, closer = files.pop(uri)
            stack.enter_context(closer)
        else:
            container, stream = stack.enter_context(open_container(uri))
        yield container, stream
        # Other decoders remember headers from earlier frames, and a remote file has a large cache.
        is_reusable = stream.codec_context.codec.canonical_name == "av1" and not is_remote(uri)
        if files is not None and is_reusable:
            files[uri] = container, stream, stack.pop_all()
            if len(files) > _MAX_OPEN_FILES:
                *_, closer = files.pop(next(iter(files)))
                closer.close()
