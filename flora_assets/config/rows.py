"""Reading the tables that users write, as CSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from flora_assets.core.storage import open_file, read_text
from flora_assets.errors import UsageError

CSV_SUFFIXES, JSON_SUFFIXES = (".csv", ".tsv"), (".jsonl", ".ndjson")
_MAX_HEADER_SEARCH_LINES = 20
_WITH_DECIMAL_COMMAS = re.compile(r"-?\d+(,\d+)?([; ]+-?\d+(,\d+)?)*")

Line = tuple[str, dict[str, Any]]
"""A row's location for error messages, and its values by column, without empty cells."""


def read_rows(
    uri: str, known: Collection[str], *, parquet: bool = False, content: bytes | None = None
) -> list[Line]:
    """Read a CSV or JSON Lines file, or `content` in its place.

    A CSV's header is its first line with a `known` column.
    """
    suffixes = (*CSV_SUFFIXES, ".txt", *JSON_SUFFIXES, *([".parquet"] if parquet else []))
    if not uri.lower().endswith(suffixes):
        raise UsageError(f"{uri} must be a .csv{', .parquet' if parquet else ''} or .jsonl file.")
    try:
        if uri.lower().endswith(".parquet"):
            return _parquet_rows(uri)
        text = read_text(uri) if content is None else content.decode("utf-8-sig")
        is_csv = not uri.lower().endswith(JSON_SUFFIXES)
        rows = _csv_rows(uri, text, known) if is_csv else _json_rows(uri, text)
        return [(where, row) for where, pairs in rows if (row := _clean_row(where, pairs))]
    except UnicodeDecodeError as error:
        raise UsageError(f"{uri} is not UTF-8 text: save it as UTF-8.") from error
    except csv.Error as error:
        raise UsageError(f"{uri} is not valid CSV: {error}.") from error
    except OSError as error:
        raise UsageError(f"Cannot read {uri}: {error.strerror or error}.") from error


def header_lines(uri: str, start: bytes, known: Collection[str]) -> bytes:
    """Return what a file that starts with these bytes has before its first row."""
    if not uri.lower().endswith(CSV_SUFFIXES):
        return b""
    lines = start.splitlines(keepends=True)
    index, _ = _find_header(uri, [line.decode("utf-8-sig", "replace") for line in lines], known)
    return b"".join(lines[: index + 1])


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _clean_row(where: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    cells = [(_normalize_name(k), v.strip() if isinstance(v, str) else v) for k, v in pairs]
    filled = [(name, value) for name, value in cells if value not in (None, "")]
    row = dict(filled)
    if len(row) < len(filled):
        raise UsageError(f"{where}: two columns have one name, or none.")
    return row


def _parquet_rows(uri: str) -> list[Line]:
    import polars as pl  # `flora --help` does not need it.

    with open_file(uri) as file:
        try:
            rows = pl.read_parquet(file.read()).fill_nan(None).to_dicts()
        except pl.exceptions.PolarsError as error:
            raise UsageError(f"{uri} is not a whole parquet file: {error}.") from error
    by_place = {f"{uri}, row {number}": row for number, row in enumerate(rows, start=1)}
    lines = ((where, _clean_row(where, list(row.items()))) for where, row in by_place.items())
    return [(where, row) for where, row in lines if row]


def _json_rows(uri: str, text: str) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        where = f"{uri}, line {number}"
        try:
            yield where, list(json.loads(line.strip() or "{}").items())
        except (ValueError, AttributeError, RecursionError) as error:
            raise UsageError(f"{where}: expected one JSON object a line.") from error


def _csv_rows(
    uri: str, text: str, known: Collection[str]
) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    lines = list(io.StringIO(text, newline=""))
    # An over-long cell is its own row's fault, and must not refuse the file.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    skipped, delimiter = _find_header(uri, lines, known)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    # With semicolons the comma is the decimal mark, unless the file also has decimal points.
    has_commas = delimiter == ";" and not re.search(r"(?m)(^|;)-?\d+\.\d*[1-9]\d*(;|\r?$)", text)

    def meant(cell: str) -> str:
        if has_commas and _WITH_DECIMAL_COMMAS.fullmatch(cell.strip()):
            return cell.replace(",", ".")
        return re.sub(r"^'(?=\s*[=+@-])", "", cell)  # That quote keeps it from being a formula.

    try:
        header = next(reader)
        for cells in reader:
            where = f"{uri}, line {skipped + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UsageError(
                    f"{where}: more cells than columns; quote text that holds {delimiter!r}."
                )
            if cells != header:
                yield where, list(zip(header, map(meant, cells), strict=False))
    except csv.Error as error:
        where = f"{uri}, line {skipped + reader.line_num}"
        raise UsageError(f"{where} is not valid CSV: {error}.") from error


def _find_header(uri: str, lines: list[str], known: Collection[str]) -> tuple[int, str]:
    for index, line in enumerate(islice(lines, _MAX_HEADER_SEARCH_LINES)):
        names = {
            d: next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in ",;\t|"
        }
        delimiter = max(names, key=lambda d: len(names[d]))
        if any(_normalize_name(name) in known for name in names[delimiter]):
            return index, delimiter
    raise UsageError(f"{uri} needs a header line with a column such as {', '.join(known)}.")
