"""Listing and reading files on any file system that fsspec supports."""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import fsspec

from flora_assets.errors import FloraError, SourceError, require_extra

_HIDDEN = re.compile(r"(?:^|/)(?:\.|__MACOSX)")
_MAX_POINTER_BYTES = 1024
_EXTRAS = {"s3": ("s3", "s3fs"), "gs": ("gcs", "gcsfs"), "hf": ("hub", "huggingface_hub")}


@dataclass(frozen=True)
class File:
    """A file's location and version, as listed by its file system."""

    uri: str
    fingerprint: str
    """The size plus the modification time or ETag. It only decides when to hash the file again."""
    modified: datetime | None
    size: int = 0


def is_remote(uri: str) -> bool:
    """Return whether `uri` is a URL rather than a local path."""
    return "://" in uri


def is_within(uri: str, folder: str) -> bool:
    """Return whether `uri` is this folder or lies below it."""
    return f"{uri}/".startswith(f"{folder}/")


def to_uri(location: str, base: Path = Path()) -> str:
    """Normalize a location to a URL or an absolute path. Relative paths start at `base`."""
    location = location.removeprefix("file://")
    if is_remote(location):
        return location.rstrip("/")
    # resolve() would follow symlinks, and a symlinked dataset must keep the name of its link.
    return os.path.abspath(base / Path(location).expanduser())  # noqa: PTH100


def filesystem(uri: str) -> fsspec.AbstractFileSystem:
    """Return the fsspec file system for a URI."""
    protocol = uri.partition("://")[0] if is_remote(uri) else "file"
    if protocol in _EXTRAS:
        require_extra(*_EXTRAS[protocol])
    try:
        return fsspec.filesystem(protocol)
    except (ImportError, ValueError) as error:
        raise SourceError(f"Cannot open {uri}: {error}") from error


def open_file(uri: str) -> IO[bytes]:
    """Open a local or remote file for reading bytes."""
    # Video is read twice, to index and to decode; the block cache downloads it once.
    cache = {"cache_type": "blockcache", "block_size": 2**22, "cache_options": {"maxblocks": 16}}
    file: IO[bytes] = filesystem(uri).open(uri, "rb", **(cache if is_remote(uri) else {}))
    if 0 < (getattr(file, "size", 0) or 0) < _MAX_POINTER_BYTES:
        if file.read().startswith(b"version https://git-lfs"):
            file.close()
            raise OSError(f"{uri} is a Git LFS pointer, not the file itself: run `git lfs pull`")
        file.seek(0)
    return file


def read_text(uri: str) -> str:
    """Return the contents of a UTF-8 file, without any byte order mark."""
    with open_file(uri) as file:
        return file.read().decode("utf-8-sig")


def list_files(root: str) -> dict[str, File]:
    """Return every file below `root` that is not hidden, keyed by relative path.

    If `root` is itself a file, its key is the empty string.
    """
    fs = filesystem(root)
    fs.invalidate_cache()
    try:
        prefix = fs.info(root)["name"].rstrip("/")
        entries = fs.find(root, detail=True, **({} if is_remote(root) else {"on_error": "raise"}))
    except FloraError:
        raise
    except FileNotFoundError as error:
        raise SourceError(f"{root} does not exist.") from error
    except Exception as error:  # Each file system raises its own client's errors.
        raise SourceError(f"Cannot list {root}: {error}") from error
    found: dict[str, File] = {}
    for name, entry in sorted(entries.items()):
        path = name.removeprefix(prefix).lstrip("/")
        uri = f"{root}/{path}".rstrip("/")
        if _HIDDEN.search(path):
            continue
        if entry.get("islink"):
            found |= {
                f"{path}/{sub}".strip("/"): file for sub, file in _follow_link(Path(uri)).items()
            }
        elif entry["type"] == "file":
            found[path] = _describe(uri, entry)
    return found


def list_folders(root: str) -> list[str] | None:
    """Return the names of a folder's folders, or None if it also has files or cannot be listed."""
    fs = filesystem(root)
    fs.invalidate_cache()
    try:
        entries = {entry["name"].rpartition("/")[2]: entry for entry in fs.ls(root, detail=True)}
    except Exception:  # Each file system raises its own client's errors. `list_files` reports them.
        return None
    names = sorted(name for name in entries if not _HIDDEN.search(name))
    return names if all(entries[name]["type"] == "directory" for name in names) else None


def describe_files(uris: Iterable[str]) -> dict[str, File]:
    """Return a `File` for each of these URIs that exists, keyed by URI."""

    def describe(uri: str) -> File | None:
        if not is_remote(uri):
            return _follow_link(Path(uri))[""] if Path(uri).is_file() else None
        try:
            return _describe(uri, filesystem(uri).info(uri))
        except FileNotFoundError:
            return None
        except Exception as error:  # Each file system raises its own client's errors.
            raise SourceError(f"Cannot read {uri}: {error}") from error

    with ThreadPoolExecutor(16) as threads:
        return {file.uri: file for file in threads.map(describe, uris) if file}


def _follow_link(link: Path) -> dict[str, File]:
    if link.is_file():
        target = link.stat()
        return {"": _describe(str(link), {"size": target.st_size, "mtime": target.st_mtime})}
    is_cycle = link.resolve() in {parent.resolve() for parent in link.parents}
    if is_cycle or not link.is_dir():
        return {}
    return {
        f"{child.name}/{path}".rstrip("/"): file
        for child in sorted(link.iterdir())
        if not child.name.startswith(".")
        for path, file in (
            _follow_link(child) if child.is_symlink() else list_files(str(child))
        ).items()
    }


def _describe(uri: str, entry: dict[str, Any]) -> File:
    modified = entry.get("LastModified")
    if (mtime := entry.get("mtime")) is not None:
        modified = mtime if isinstance(mtime, datetime) else datetime.fromtimestamp(mtime, UTC)
    version = entry.get("ETag") or entry.get("blob_id") or entry.get("generation") or modified
    return File(uri, f"{entry['size']}:{version}", modified, entry["size"])


def is_reachable(root: str) -> bool:
    """Return whether `root` can be listed and is not empty. An unmounted disk looks empty."""
    fs = filesystem(root)
    fs.invalidate_cache()
    try:
        return bool(fs.ls(root))
    except Exception:  # Each file system raises its own client's errors.
        return False


def list_own_files(root: str) -> dict[str, File]:
    """Return the files below a folder that Flora writes, by URI. They may come and go meanwhile."""
    fs, found = filesystem(root), {}
    fs.invalidate_cache()
    for name, entry in fs.find(root, detail=True).items():
        uri = fs.unstrip_protocol(name) if is_remote(root) else name
        if entry["type"] == "file" and not uri.rpartition("/")[2].startswith("."):
            found[uri] = _describe(uri, entry)
    return found


def write_file(uri: str, content: bytes) -> None:
    """Write a file whole or not at all."""
    if is_remote(uri):
        filesystem(uri).pipe_file(uri, content)
        return
    (path := Path(uri)).parent.mkdir(exist_ok=True)
    (draft := path.with_name(f".{path.name}")).write_bytes(content)
    draft.replace(path)
