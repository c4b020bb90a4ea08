"""Reading the small files that users write, with errors that name the file and the key."""

import difflib
import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from flora_assets.core.limits import MAX_SETTINGS_BYTES
from flora_assets.errors import UsageError

Schema = TypeVar("Schema", bound=BaseModel)

_PARSERS: dict[str, Callable[[str], Any]] = {
    ".toml": tomllib.loads,
    ".json": json.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
}


def read_small_text(path: Path) -> str:
    """Read a UTF-8 file, refusing one over the size limit for settings."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_SETTINGS_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8.") from error


def read_document(path: Path, schema: type[Schema]) -> Schema:
    """Read a TOML, YAML or JSON file, and validate it against a schema."""
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise UsageError(f"{path} must be a .toml, .yaml or .json file.")
    try:
        data = parse(read_small_text(path))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not valid {path.suffix[1:].upper()}: {error}") from error
    return validate(data, schema, str(path))


def validate(data: Any, schema: type[Schema], origin: str) -> Schema:
    """Validate data against a schema, or raise a `UsageError` that names `origin` and the keys."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        # A list whose only item is wrong is also reported as too short.
        problems = [p for p in error.errors() if p["type"] != "too_short"] or error.errors()
        lines = [f"{origin}: {_explain(problem, schema)}" for problem in problems[:10]]
        # Not chained: pydantic's message repeats the value, which may be an API key.
        raise UsageError("\n".join(lines)) from None


def _explain(problem: ErrorDetails, schema: type[BaseModel]) -> str:
    location = problem["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        known = _keys_at(schema, location[:-1])
        close = difflib.get_close_matches(str(location[-1]), known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
        message = f"unknown key; {hint}"
    elif problem["type"] == "model_type":
        message = "expected a table of keys and values"
    return f"{key.lstrip('.')}: {message}" if key else message


def _keys_at(schema: Any, location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        is_item = isinstance(part, int)
        schema = get_args(schema)[0] if is_item else schema.model_fields[part].annotation
        if type(None) in get_args(schema):
            schema = get_args(schema)[0]
    return list(schema.model_fields)
