"""Leases in the lake, by which processes on any machine take turns."""

import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from flora_assets.core.storage import describe_files, filesystem, is_remote
from flora_assets.lake.location import LakeFolder

_FOLDER = "leases"
_MAX_POLL_S = 20
_RENEW_S, _EXPIRE_S = 15, 90
"""In a bucket, a lease is a file that its holder rewrites. Locally, it is a file lock."""


@contextmanager
def lease(
    lake: LakeFolder, name: str, while_waiting: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Wait until nobody holds this lease, then hold it."""
    for tries in count():
        with lease_if_free(lake, name) as is_held:
            if is_held:
                yield
                return
        while_waiting()
        # In a bucket each try costs requests, and hundreds of writers may be waiting.
        longest_s = min(_MAX_POLL_S, 2 ** min(tries, 10)) if is_remote(lake.uri) else 0.1
        time.sleep(random.uniform(0, longest_s))


@contextmanager
def lease_if_free(lake: LakeFolder, name: str) -> Iterator[bool]:
    """Hold this lease unless somebody else does, and yield whether it is held."""
    take = _take_in_bucket if is_remote(lake.uri) else _take_on_disk
    with ExitStack() as held:
        with lake.storage_errors():
            is_held = take(f"{lake.uri}/{_FOLDER}/{name}", held)
        yield is_held


def lease_names(lake: LakeFolder) -> list[str]:
    """Return the name of every lease that may be held."""
    return [uri.rpartition("/")[2] for uri in lake.files(_FOLDER)]


def _take_on_disk(path: str, held: ExitStack) -> bool:
    with suppress(Timeout):
        held.enter_context(FileLock(Path(path), blocking=False))
        return True
    return False


def _take_in_bucket(uri: str, held: ExitStack) -> bool:
    files, holder = filesystem(uri), f"{socket.gethostname()} {os.getpid()}".encode()
    try:
        files.pipe_file(uri, holder, mode="create")
    except OSError as error:
        if not _is_taken(error):
            raise
        with suppress(FileNotFoundError):
            if _is_abandoned(uri):
                files.rm_file(uri)
                return _take_in_bucket(uri, held)
        return False
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_RENEW_S):
            with suppress(OSError):
                files.pipe_file(uri, holder)
        with suppress(OSError):  # It then expires.
            files.rm_file(uri)

    (renewer := threading.Thread(target=renew, daemon=True)).start()
    held.callback(renewer.join)
    held.callback(released.set)
    return True


def _is_taken(error: OSError) -> bool:
    """s3fs raises `FileExistsError` only for a refusal that is worded as Amazon's is."""
    response = getattr(error.__cause__, "response", None) or {}
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return isinstance(error, FileExistsError) or status in (409, 412)


def _is_abandoned(uri: str) -> bool:
    host, _, process = filesystem(uri).cat_file(uri).decode().rpartition(" ")
    if host == socket.gethostname() and not psutil.pid_exists(int(process)):
        return True
    filesystem(uri).invalidate_cache()
    renewed = (file.modified for file in describe_files([uri]).values() if file.modified)
    return any((datetime.now(UTC) - at).total_seconds() > _EXPIRE_S for at in renewed)
