"""The types of `Flora`'s arguments, and how they are read and checked."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from flora_assets.errors import UsageError

Names: TypeAlias = str | Sequence[str]
Keys: TypeAlias = str | int | Sequence[str | int]
Paths: TypeAlias = str | Path | Sequence[str | Path]


def as_list(*values: Paths | None) -> list[str]:
    """Flatten strings, paths and sequences of them into one list."""
    items = []
    for value in values:
        if value is not None:
            items += [value] if isinstance(value, str | os.PathLike) else list(value)
    return list(map(str, items))


def episode_keys(episodes: Keys | None) -> tuple[str, ...]:
    """Return the keys in a list, or in a text that separates them with commas."""
    if episodes is None:
        return ()
    keys = str(episodes).split(",") if isinstance(episodes, str | int) else map(str, episodes)
    if not (found := tuple(filter(None, map(str.strip, keys)))):
        raise UsageError("--episodes needs at least one key.")
    return found


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Leave out the values that are None."""
    return {name: value for name, value in values.items() if value is not None}


def one_of(flag: str, value: str, choices: Collection[str]) -> Any:
    """Return the value in lowercase, or raise if it is not one of the choices."""
    if value.lower() not in choices:
        raise UsageError(f"{flag} takes one of {', '.join(choices)}, not {value!r}.")
    return value.lower()


def require_range(flag: str, value: float | None, low: float, high: float | None = None) -> None:
    """Raise unless the value is None, or from `low` to `high`."""
    if value is not None and not low <= value <= (float("inf") if high is None else high):
        bounds = f"at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise UsageError(f"{flag} must be {bounds}, not {value}.")
