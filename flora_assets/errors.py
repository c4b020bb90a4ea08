"""What can go wrong, sorted by what it costs: the call, the run, or one episode."""

import importlib.util
from typing import Any


class FloraError(Exception):
    """Stops the run. The message is for the user, and no episode is blamed."""

    result: Any = None
    """What the call had done or found when it stopped, for the errors that say so."""


class UsageError(FloraError):
    """The call or its settings are wrong."""


class SourceError(FloraError):
    """A source cannot be reached or understood."""


class ServerError(FloraError):
    """The model cannot answer: it is down, or set up wrongly."""


class SpendingCapError(FloraError):
    """The next call could cost more than is left."""

    def __init__(self, message: str, *, is_daily: bool = False) -> None:
        super().__init__(message)
        self.is_daily = is_daily


class InfeasibleError(FloraError):
    """The lake's clips cannot meet a recipe."""


class EpisodeError(Exception):
    """Costs one episode its rows, and is stored as their status."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


def require_extra(extra: str, *modules: str) -> None:
    if not all(importlib.util.find_spec(module) for module in modules):
        raise missing_extra(extra)


def missing_extra(extra: str) -> FloraError:
    return FloraError(
        f"This needs the '{extra}' extra: run `pip install '.[{extra}]'` in Flora's checkout."
    )
