"""Files on any file system that fsspec knows."""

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
_EXTRAS = {"s3": ("s3", "s3fs"), "hf": ("hub", "huggingface_hub")}


@dataclass(frozen=True)
class File:
    uri: str
    fingerprint: str
    """Size with modification time or ETag. It only says when to hash again."""
    modified: datetime | None


def is_remote(uri: str) -> bool:
    return "://" in uri


def to_uri(location: str, base: Path = Path()) -> str:
    """A URL, or an absolute path."""
    location = location.removeprefix("file://")
    if is_remote(location):
        return location.rstrip("/")
    # Not resolve(): a linked dataset keeps the name that the user gave it.
    return os.path.abspath(base / Path(location).expanduser())  # noqa: PTH100


def filesystem(uri: str) -> fsspec.AbstractFileSystem:
    protocol = uri.partition("://")[0] if is_remote(uri) else "file"
    if protocol in _EXTRAS:
        require_extra(*_EXTRAS[protocol])
    try:
        return fsspec.filesystem(protocol)
    except (ImportError, ValueError) as error:
        raise SourceError(f"Cannot open {uri}: {error}") from error


def open_file(uri: str) -> IO[bytes]:
    # Video is read twice, to index and to decode; the block cache downloads it once.
    cache = {"cache_type": "blockcache", "block_size": 2**22, "cache_options": {"maxblocks": 16}}
    file: IO[bytes] = filesystem(uri).open(uri, "rb", **(cache if is_remote(uri) else {}))
    return file


def read_text(uri: str) -> str:
    with open_file(uri) as file:
        return file.read().decode("utf-8-sig")


def list_files(root: str) -> dict[str, File]:
    """Every visible file below `root`, by relative path. A lone file has the path ''."""
    files = filesystem(root)
    files.invalidate_cache()
    try:
        prefix = files.info(root)["name"].rstrip("/")
        entries = files.find(
            root, detail=True, **({} if is_remote(root) else {"on_error": "raise"})
        )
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
            found |= {f"{path}/{sub}".strip("/"): file for sub, file in _follow(Path(uri)).items()}
        elif entry["type"] == "file":
            found[path] = _describe(uri, entry)
    return found


def describe_files(uris: Iterable[str]) -> dict[str, File]:
    """Those of these files that are there."""

    def describe(uri: str) -> File | None:
        if not is_remote(uri):
            return _follow(Path(uri))[""] if Path(uri).is_file() else None
        try:
            return _describe(uri, filesystem(uri).info(uri))
        except FileNotFoundError:
            return None
        except Exception as error:  # Each file system raises its own client's errors.
            raise SourceError(f"Cannot read {uri}: {error}") from error

    with ThreadPoolExecutor(16) as threads:
        return {file.uri: file for file in threads.map(describe, uris) if file}


def _follow(link: Path) -> dict[str, File]:
    if link.is_file():
        target = link.stat()
        return {"": _describe(str(link), {"size": target.st_size, "mtime": target.st_mtime})}
    loops = link.resolve() in {parent.resolve() for parent in link.parents}
    if loops or not link.is_dir():
        return {}
    return {
        f"{child.name}/{path}".rstrip("/"): file
        for child in sorted(link.iterdir())
        if not child.name.startswith(".")
        for path, file in (_follow(child) if child.is_symlink() else list_files(str(child))).items()
    }


def _describe(uri: str, entry: dict[str, Any]) -> File:
    modified = entry.get("LastModified")
    if "mtime" in entry:
        modified = datetime.fromtimestamp(entry["mtime"], UTC)
    version = entry.get("ETag") or entry.get("blob_id") or modified
    return File(uri, f"{entry['size']}:{version}", modified)


def is_reachable(root: str) -> bool:
    """An empty folder is not: that is how an unmounted disk looks."""
    files = filesystem(root)
    files.invalidate_cache()
    try:
        return bool(files.ls(root))
    except Exception:  # Each file system raises its own client's errors.
        return False
