"""Validating that a recipe's `where` is a deterministic condition on one row of `clips`."""

import json
import re
from collections.abc import Iterator
from typing import Any

import duckdb

from flora_assets.curation.grouping import metadata_keys
from flora_assets.curation.metadata_numbers import with_metadata_numbers
from flora_assets.errors import UsageError

Node = dict[str, Any]

_QUERY = "SELECT 1 FROM clips WHERE "
_DETERMINISTIC_FUNCTIONS = """
    SELECT function_name FROM duckdb_functions() GROUP BY ALL
    HAVING bool_and(function_type != 'scalar' OR stability = 'CONSISTENT')
       AND bool_or(function_type = 'scalar')
"""
_DETERMINISTIC_MACROS = {
    "if",
    "nullif",
    "split_part",
    "list_min",
    "list_max",
    "list_sum",
    "list_avg",
}
_ENVIRONMENT_FUNCTIONS = {
    *("current_setting", "getvariable", "getenv", "current_date", "current_time"),
    *("current_timestamp", "localtime", "localtimestamp", "current_localtimestamp"),
}


def conditions(views: duckdb.DuckDBPyConnection, recipe: str, where: str) -> list[str]:
    """Validate `where` and return its top-level AND terms, as SQL formatted by DuckDB."""
    if not where.strip():
        return []
    try:
        tree, empty = _parse(views, where), _parse(views, "true")
        clause = tree["statements"][0]["node"].get("where_clause")
        if not clause or _to_sql(views, tree) != _to_sql(views, _with_clause(empty, clause)):
            raise ValueError("expected one condition, and no other clause or statement")
        allowed = {
            name for (name,) in views.sql(_DETERMINISTIC_FUNCTIONS).fetchall()
        } | _DETERMINISTIC_MACROS
        for node in _walk(clause):
            _check_node(node, allowed)
        _check_keys(views, where)
        numeric = with_metadata_numbers(views, _to_sql(views, tree)).removeprefix(_QUERY)
        clause = _parse(views, numeric)["statements"][0]["node"]["where_clause"]
        parts = clause["children"] if clause["type"] == "CONJUNCTION_AND" else [clause]
        texts = [_to_sql(views, _with_clause(empty, p)).removeprefix(_QUERY) for p in parts]
        for text in texts:
            if (kind := views.sql(f"SELECT {text} FROM clips").types[0]) != "BOOLEAN":
                raise ValueError(f"{text} is {kind}, not true or false")
    except (ValueError, RecursionError, duckdb.Error) as error:
        reason = str(error).partition("\n\nLINE")[0]
        raise UsageError(f"The recipe {recipe}: where: {reason}") from None
    return texts


def _check_keys(views: duckdb.DuckDBPyConnection, where: str) -> None:
    """An import puts keys in lowercase, and a key in another case would just match nothing."""
    named = set(re.findall(r"metadata\s*->>?\s*'([^']*[A-Z][^']*)'", where))
    keys = set(metadata_keys(views)) if named else set()
    if wrong := sorted(key for key in named - keys if key.lower() in keys):
        raise ValueError(f"the metadata has {wrong[0].lower()}, not {wrong[0]}")


def _parse(views: duckdb.DuckDBPyConnection, where: str) -> Node:
    ((text,),) = views.execute("SELECT json_serialize_sql(?)", [_QUERY + where]).fetchall()
    tree: Node = json.loads(text)
    if tree["error"]:
        raise ValueError(tree["error_message"])
    return tree


def _to_sql(views: duckdb.DuckDBPyConnection, tree: Node) -> str:
    if tree["statements"][1:]:
        return ""
    ((text,),) = views.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
    return str(text)


def _with_clause(tree: Node, clause: Node) -> Node:
    (statement,) = tree["statements"]
    node = statement["node"] | {"where_clause": clause}
    return tree | {"statements": [statement | {"node": node}]}


def _walk(value: object) -> Iterator[Node]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _walk(each)


def _check_node(node: Node, allowed: set[str]) -> None:
    if node.get("class") in ("SUBQUERY", "WINDOW", "STAR", "PARAMETER", "POSITIONAL_REFERENCE"):
        raise ValueError("it may read only the row's own columns: no subquery, window or *")
    name = node.get("function_name") or "".join(node.get("column_names", ()))
    is_unknown = "function_name" in node and name.lower() not in allowed
    if is_unknown or name.lower() in _ENVIRONMENT_FUNCTIONS:
        raise ValueError(f"{name} is not a function of the row alone, the same in every run")
