"""Reading only the rows that have been appended to an episode list since it was last read."""

from collections.abc import Collection, Container
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate
from math import inf
from typing import NamedTuple

from flora_assets.config.rows import CSV_SUFFIXES, Line, header_lines, read_rows
from flora_assets.core.identity import digest
from flora_assets.core.storage import File, filesystem
from flora_assets.errors import UsageError

_MAX_BYTES_AT_ONCE, _MAX_HEADER_BYTES, _CHECKED_BYTES = 2**24, 2**16, 256
_MAX_AWAITED_ROWS, _MAX_WAIT_S = 1000, 86_400
_MAX_CELL_LINES = 10


class Position(NamedTuple):
    """How far the lake has taken in a list."""

    offset: int = 0
    checksum: str = ""
    """Of the bytes just before the offset. If they change, the list was written anew."""
    fingerprint: str = ""
    """The file's, if it has been taken in to its end."""


@dataclass
class ListTail:
    """A list's whole lines from some offset on."""

    file: File
    offset: int
    before: bytes
    content: bytes
    rows: list[Line]
    ends: list[int]
    """For each row, where in `content` it ends."""
    keys: list[str] = field(default_factory=list)
    """For each row, its episode."""

    @property
    def is_at_end(self) -> bool:
        """Whether it reaches the file's end."""
        return self.offset + len(self.content) == self.file.size

    def position(self, waiting: Container[str], incomplete: Container[str]) -> Position:
        """Return the position before the first row that has to be read again.

        `waiting` episodes are about to join a batch. `incomplete` ones lack a video, which may
        never come, so they hold the position back only while they are among the latest.
        """
        starts = [0, *self.ends]
        is_recent = _age_s(self.file) < _MAX_WAIT_S
        first_awaited = len(self.keys) - (_MAX_AWAITED_ROWS if is_recent else 0)
        again = (
            starts[number]
            for number, key in enumerate(self.keys)
            if key in waiting or (key in incomplete and number >= first_awaited)
        )
        taken = next(again, len(self.content))
        is_done = self.is_at_end and taken == len(self.content)
        checksum = _checksum(self.before + self.content[:taken])
        return Position(self.offset + taken, checksum, self.file.fingerprint if is_done else "")


def read_tail(
    file: File, known: Collection[str], position: Position | None, settle_s: float
) -> ListTail:
    """Read a list's rows after a position, or for None all of them.

    A last line without its line break counts only once the file has been left alone for `settle_s`.
    """

    def read(start: int, end: int) -> bytes:
        end = min(end, file.size)
        return bytes(filesystem(file.uri).cat_file(file.uri, start, end)) if start < end else b""

    offset = position.offset if position else 0
    before = read(max(0, offset - _CHECKED_BYTES), offset)
    if position and position.checksum != _checksum(before):
        offset, before = 0, b""
    content = read(offset, offset + _MAX_BYTES_AT_ONCE if position else file.size)
    if _age_s(file) < settle_s or offset + len(content) < file.size:
        content = content[: content.rfind(b"\n") + 1]
        if file.uri.lower().endswith(CSV_SUFFIXES):
            content = _without_open_quote(content)
    header = header_lines(file.uri, read(0, _MAX_HEADER_BYTES), known) if offset else b""
    try:
        rows = read_rows(file.uri, known, content=header + content) if content.strip() else []
    except UsageError:
        if offset:  # This raises the same error, with the line's number in the whole file.
            read_rows(file.uri, known)
        raise
    skipped = len(header.splitlines())
    line_ends = list(accumulate(map(len, content.splitlines(keepends=True))))
    numbers = [int(where.rpartition(" ")[2]) - skipped for where, _ in rows]
    if offset:
        places = (f"{file.uri}, line {number} after byte {offset}" for number in numbers)
        rows = [(where, row) for where, (_, row) in zip(places, rows, strict=True)]
    return ListTail(file, offset, before, content, rows, [line_ends[n - 1] for n in numbers])


def _without_open_quote(content: bytes) -> bytes:
    """Drop a last CSV row that ends within a quoted cell, since that may hold a line break."""
    if content.count(b'"') % 2 == 0:
        return content
    lines = content.splitlines(keepends=True)
    quotes = accumulate(line.count(b'"') for line in lines)
    whole = max((number for number, total in enumerate(quotes, 1) if total % 2 == 0), default=0)
    # A quote that stays open for longer is an inch sign or the like.
    return b"".join(lines[:whole]) if len(lines) - whole <= _MAX_CELL_LINES else content


def _age_s(file: File) -> float:
    return abs((datetime.now(UTC) - file.modified).total_seconds()) if file.modified else inf


def _checksum(before: bytes) -> str:
    return digest(before[-_CHECKED_BYTES:].hex(), length=8)
