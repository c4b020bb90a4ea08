"""Flora's errors. A `FloraError` stops the run, and an `EpisodeError` fails only one episode."""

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
    """The model cannot answer: its server is down, or is set up wrongly."""


class WrongKeyError(ServerError):
    """The server does not accept the key."""


class NoCreditError(ServerError):
    """The account has no credit left."""


class QuotaError(ServerError):
    """The account has reached a quota or a rate limit that waiting did not clear."""


class RetryLaterError(ServerError):
    """The server asks for a longer wait than a run should make."""


class FieldRefusedError(ServerError):
    """The server refuses a field that the settings ask for, so Flora may not leave it out."""


class ServerLimitError(ServerError):
    """The server takes fewer images or tokens than the requests were planned for."""


class SpendingCapError(FloraError):
    """The next call could cost more than is left."""

    def __init__(self, message: str, *, is_daily: bool = False) -> None:
        super().__init__(message)
        self.is_daily = is_daily


class InfeasibleError(FloraError):
    """The lake's clips cannot meet a recipe."""


class EpisodeError(Exception):
    """Fails one episode, not the run. It is stored as the status of that episode's rows."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


def require_extra(extra: str, *modules: str) -> None:
    """Raise, with the command that installs the extra, unless these modules can be imported."""
    if not all(importlib.util.find_spec(module) for module in modules):
        raise missing_extra(extra)


def missing_extra(extra: str) -> FloraError:
    """Return the error that says how to install a pip extra."""
    return FloraError(
        f"This needs the '{extra}' extra: run `pip install '.[{extra}]'` in Flora's checkout."
    )


def unreadable(uri: str, reason: object) -> EpisodeError:
    """Return the error to raise for a file that cannot be read."""
    return EpisodeError("unreadable", f"{uri}: {reason}")
