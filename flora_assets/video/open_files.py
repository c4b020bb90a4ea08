"""Keeping a video file open from one of its episodes to the next.

Opening a file parses the index of all its frames, which costs as much as hashing a short episode.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from av.container import InputContainer
from av.video.stream import VideoStream

from flora_assets.core.storage import is_remote
from flora_assets.video.container import open_container

_MAX_OPEN_FILES = 4
_THREAD = threading.local()


def keep_files_open() -> None:
    """Let this thread reuse its latest files until it ends. It will not see one being replaced."""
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
