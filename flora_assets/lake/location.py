"""Where a lake is, and its plain files."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deltalake.exceptions import DeltaError

from flora_assets.core.storage import (
    File,
    filesystem,
    is_remote,
    list_own_files,
    to_uri,
    write_file,
)
from flora_assets.errors import FloraError, UsageError

FORGETTING_FILE = "unfinished_forgetting.json"
_REFUSED_WRITE = re.compile(r"Read-only file system|Permission denied|AccessDenied|Access Denied")


class LakeFolder:
    """A folder or bucket prefix in which Delta tables can be kept."""

    def __init__(self, location: str | Path) -> None:
        self.uri = to_uri(str(location))
        if not is_remote(self.uri) and re.search(r"[\[\]|^]|%[0-9A-Fa-f]{2}", self.uri):
            raise UsageError(f"Delta Lake cannot use {self.uri}: avoid [ ] | ^ and % in its path.")
        if is_remote(self.uri) and not re.fullmatch(r"[\w./:@=-]+", self.uri, re.ASCII):
            raise UsageError(f"Delta Lake cannot use {self.uri}: keep to A-Z, 0-9 and . / _ = -")
        plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
        self.storage_options = {"allow_http": "true"} if plain_http and is_remote(self.uri) else {}

    def location(self, folder: str) -> str:
        """Return the URL of a table's folder."""
        return f"{self.uri}/{folder}" if is_remote(self.uri) else Path(self.uri, folder).as_uri()

    def lacks_folder(self, folder: str) -> bool:
        """Return whether a local lake has no such folder. A bucket has no folders to look for."""
        return not is_remote(self.uri) and not Path(self.uri, folder).is_dir()

    def folders(self, within: str = "") -> list[str]:
        """Return the paths of the folders directly in the lake, or in one of its folders."""
        files = filesystem(self.uri)
        with self.storage_errors(), suppress(FileNotFoundError):
            files.invalidate_cache()
            entries = files.ls(f"{self.uri}/{within}", detail=True)
            names = (Path(each["name"]).name for each in entries if each["type"] == "directory")
            return sorted(f"{within}/{name}".lstrip("/") for name in names)
        return []

    def files(self, folder: str) -> dict[str, File]:
        """Return the files below one of its folders, by URI."""
        with self.storage_errors():
            return list_own_files(f"{self.uri}/{folder}".removesuffix("/"))

    def delete_files(self, uris: Iterable[str]) -> None:
        """Delete those of these files that still exist, in order."""
        for uri in uris:
            with self.storage_errors(), suppress(FileNotFoundError):
                filesystem(uri).rm_file(uri)

    def require_writable(self) -> None:
        """Raise if it is a folder that cannot be written to."""
        if not is_remote(self.uri) and Path(self.uri).is_dir() and not os.access(self.uri, os.W_OK):
            raise FloraError(
                f"The lake at {self.uri} is read-only. It can be queried and exported from, but "
                "this needs to write to it."
            )

    def read_file(self, name: str) -> bytes | None:
        """Return the content of one of the lake's plain files, or None if it is not there."""
        with self.storage_errors(), suppress(FileNotFoundError):
            return bytes(filesystem(self.uri).cat_file(f"{self.uri}/{name}"))
        return None

    def write_file(self, name: str, content: bytes) -> None:
        """Write a plain file into the lake, all at once."""
        with self.storage_errors():
            write_file(f"{self.uri}/{name}", content)

    def require_not_forgetting(self) -> None:
        """Raise while something is being forgotten, since the tables then disagree."""
        if self.read_file(FORGETTING_FILE):
            raise FloraError(
                f"The lake at {self.uri} is forgetting something. Try again when that is done. "
                "If it was interrupted, `flora lake tidy` finishes it."
            )

    @contextmanager
    def storage_errors(self) -> Iterator[None]:
        """Turn Delta and OS errors raised in the block into a `FloraError`."""
        try:
            yield
        except (DeltaError, OSError) as error:
            reason = " ".join(re.sub(r"\x1b\[[\d;]*m|↳", "", str(error)).split())
            if _REFUSED_WRITE.search(reason):
                reason = f"it is read-only, or closed to this user ({reason})"
            raise FloraError(
                f"Cannot use the lake at {self.uri}: {reason}. What it holds is safe; "
                "fix the cause and run again."
            ) from error
