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

_EDIT_FILE = "unfinished_edit.json"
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

    def unfinished_edit(self) -> bytes | None:
        """Return the description of a forgetting or renaming that has begun, if there is one."""
        with self.storage_errors(), suppress(FileNotFoundError):
            return bytes(filesystem(self.uri).cat_file(f"{self.uri}/{_EDIT_FILE}"))
        return None

    def begin_edit(self, description: bytes) -> None:
        """Record an edit, so that it can be finished after a kill."""
        with self.storage_errors():
            write_file(f"{self.uri}/{_EDIT_FILE}", description)

    def end_edit(self) -> None:
        """Record that the edit is finished."""
        self.delete_files([f"{self.uri}/{_EDIT_FILE}"])

    def require_no_edit(self) -> None:
        """Raise while an edit is under way, since the tables then disagree with each other."""
        if self.unfinished_edit():
            raise FloraError(
                f"The lake at {self.uri} is forgetting or renaming something. Try again when that "
                "is done. If it was interrupted, `flora lake tidy` finishes it."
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
