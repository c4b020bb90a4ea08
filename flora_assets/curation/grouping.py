"""Grouping episodes or clips by a column, a key of their metadata, or when they were recorded."""

import duckdb

from flora_assets.errors import UsageError

_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
_KEYS = "SELECT DISTINCT unnest(json_keys(metadata)) FROM episodes ORDER BY 1"


def metadata_keys(views: duckdb.DuckDBPyConnection) -> list[str]:
    """Return the keys that any episode's metadata has."""
    return [key for (key,) in views.sql(_KEYS).fetchall()]


def group_sql(views: duckdb.DuckDBPyConnection, view: str, name: str, setting: str) -> str:
    """Return the SQL for a row's group, as text. `setting` names where `name` was given."""
    columns, wanted = views.sql(f"FROM {view}").columns, name.strip().lower()
    if wanted in columns:
        return f'"{wanted}"::VARCHAR'
    keys = metadata_keys(views)
    if matches := [key for key in keys if key.lower() == wanted.removeprefix("metadata.")]:
        pointers = ("/" + key.replace("~", "~0").replace("/", "~1") for key in matches)
        values = (f"json_extract_string(metadata, {sql_text(each)})" for each in pointers)
        return f"coalesce({', '.join(values)})"
    if wanted in _PERIODS:
        return f"strftime(recorded_at, '{_PERIODS[wanted]}')"
    known = ", ".join([*(f"metadata.{key}" for key in keys[:30]), *_PERIODS, *columns])
    raise UsageError(f"{setting}: {view} has no {name}, only {known}.")


def is_hidden_key(views: duckdb.DuckDBPyConnection, view: str, name: str) -> bool:
    """Return whether a name is both a metadata key and a column, which `group_sql` prefers."""
    wanted = name.strip().lower()
    if wanted not in views.sql(f"FROM {view}").columns:
        return False
    return any(key.lower() == wanted for key in metadata_keys(views))


def sql_text(text: str) -> str:
    """Return a SQL literal that is this text."""
    return str(duckdb.ConstantExpression(text))
