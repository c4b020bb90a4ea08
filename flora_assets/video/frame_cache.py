"""Pictures that the scan painted for later steps, so that those need not decode the video again."""

import os
import shutil
import tempfile
import threading
from collections.abc import Hashable

_MAX_BYTES, _SHARE_OF_FREE_SPACE = 2**32, 1 / 8


class FrameCache:
    """Pictures in a temporary file without a name, which not even a kill leaves behind.

    Any thread may use it. Once it is full it takes no more, and the rest is decoded when needed.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        free = shutil.disk_usage(tempfile.gettempdir()).free
        self._limit = min(_MAX_BYTES, free * _SHARE_OF_FREE_SPACE)
        self._places: dict[Hashable, tuple[int, int]] = {}
        """Each picture's size and offset in the file."""
        self._size, self._writing = 0, threading.Lock()

    @property
    def is_full(self) -> bool:
        """Whether it has reached its limit, or a write has failed."""
        return self._size >= self._limit

    def __contains__(self, moment: Hashable) -> bool:
        return moment in self._places

    def __getitem__(self, moment: Hashable) -> bytes:
        return os.pread(self._file.fileno(), *self._places[moment])

    def add(self, moment: Hashable, picture: bytes) -> None:
        """Keep a picture, if there is room."""
        with self._writing:
            try:
                is_kept = not self.is_full and self._file.write(picture) == len(picture)
            except OSError:
                is_kept = False
            if is_kept:
                self._places[moment] = len(picture), self._size
                self._size += len(picture)
            else:
                self._limit = 0

    def close(self) -> None:
        """Free the file."""
        self._file.close()
