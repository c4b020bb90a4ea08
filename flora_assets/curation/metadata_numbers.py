"""Making SQL compare numbers in metadata as numbers. As text, 10 is less than 5."""

import json
import re
from typing import Any

import duckdb

_ORDERINGS = re.compile(r"COMPARE_(LESSTHAN|GREATERTHAN|BETWEEN)")
_SIDES = ("left", "right", "input", "lower", "upper")
_EXTRACTS = ("->>", "json_extract", "json_extract_string")


def with_metadata_numbers(views: duckdb.DuckDBPyConnection, query: str) -> str:
    """Return a query in which metadata values that are ordered are first tried as numbers."""
    if "metadata" not in query.lower() or (tree := _parse(views, query))["error"]:
        return query
    templates = "SELECT TRY_CAST(x AS DOUBLE), coalesce(x, y)"
    cast, coalesce = _parse(views, templates)["statements"][0]["node"]["select_list"]

    def rewritten(node: Any) -> Any:
        if isinstance(node, list):
            return [rewritten(each) for each in node]
        if not isinstance(node, dict):
            return node
        node = {key: rewritten(value) for key, value in node.items()}
        sides = [
            side for side in _SIDES if side in node and _ORDERINGS.match(str(node.get("type")))
        ]
        values = [side for side in sides if _is_metadata(node[side])]
        numbers = [node[side]["literal"] for side in sides if _is_number(node[side])]
        if not values or len(values) + len(numbers) != len(sides):
            return node
        as_numbers = node | {side: cast | {"child": node[side]} for side in values}
        if any(each["kind"] != "STRING" for each in numbers):
            return as_numbers
        # A value such as a date is still compared as text.
        return coalesce | {"alias": node.get("alias", ""), "children": [as_numbers, node]}

    if (changed := rewritten(tree)) == tree or tree["statements"][1:]:
        return query
    return str(
        views.execute("SELECT json_deserialize_sql(?)", [json.dumps(changed)]).fetchall()[0][0]
    )


def _parse(views: duckdb.DuckDBPyConnection, query: str) -> Any:
    return json.loads(views.execute("SELECT json_serialize_sql(?)", [query]).fetchall()[0][0])


def _is_metadata(node: dict[str, Any]) -> bool:
    if node.get("function_name") in _EXTRACTS:
        source = node["arguments"][0]["expression"].get("column_names", [""])
        return bool(source[-1].lower() == "metadata")
    return "metadata" in [name.lower() for name in node.get("column_names", ())][:-1]


def _is_number(node: dict[str, Any]) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", node.get("literal", {}).get("text", "")))
