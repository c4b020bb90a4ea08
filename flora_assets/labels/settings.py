"""Loading flora.toml, with a table for each registered label and only registered names in it."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, create_model, model_validator

from flora_assets.config.checks import COMMON_CHECKS
from flora_assets.config.load import resolve_settings
from flora_assets.config.schema import ROLES, Settings
from flora_assets.config.section import ANY_CASE, ONE_OR_MANY, Section
from flora_assets.errors import FloraError
from flora_assets.inference.registry import PROVIDERS
from flora_assets.labels.registry import LABELS
from flora_assets.sources.registry import FORMATS

_OTHER_STEPS = ("episodes", "windows", "embeddings", "skills", "clips", "near_duplicates")


def load_settings(
    config: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    *,
    may_download: bool = False,
) -> Settings:
    """Merge the preset, the file and the flags.

    Commands that call a model pass `may_download`, so that the default is the best to be had.
    """
    return resolve_settings(settings_type(), config, flags or {}, may_download=may_download)


def settings_type() -> type[Settings]:
    """Return the schema of flora.toml, with a table for each registered label."""
    options: Any = tuple(
        (n, label.options_type) for n, label in LABELS.items() if not label.is_scan
    )
    return _settings_with(options)


class _CheckedSettings(Settings):
    labels: Annotated[tuple[Annotated[str, ANY_CASE], ...], ONE_OR_MANY] = Field(
        default_factory=lambda: tuple(LABELS), min_length=1
    )
    """The labels to write. By default, all. The scan's always are."""

    @model_validator(mode="after")
    def _names_are_registered(self) -> Self:
        _require_known("labels", self.labels, LABELS)
        _require_known("models.api", [self.models.api], PROVIDERS)
        for role in (*ROLES, "judge"):
            _require_known(f"models.{role}.api", [getattr(self.models, role).api], PROVIDERS)
        for number, source in enumerate(self.sources, 1):
            _require_known(f"sources[{number}].format", [source.format], ["auto", *FORMATS])
        checks = [*COMMON_CHECKS, *(c.name for label in LABELS.values() for c in label.checks)]
        _require_known("checks.warn", self.checks.warn, checks)
        _require_known("checks.skip", self.checks.skip, checks)
        return self


def _require_known(key: str, names: Collection[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{key}: there is no {unknown[0]}, only {', '.join(known)}")


@cache
def _settings_with(options: tuple[tuple[str, type[Section]], ...]) -> type[Settings]:
    for name, _ in options:
        if name in Settings.model_fields or hasattr(Settings, name) or name in _OTHER_STEPS:
            raise FloraError(f"A label cannot be named {name}: Flora uses that name itself.")
        if not (name.isidentifier() and name.islower()):
            raise FloraError(f"A label's name is lowercase letters, digits and _, not {name!r}.")
    fields: dict[str, Any] = {name: (kind, Field(default_factory=kind)) for name, kind in options}
    return create_model("Settings", __base__=_CheckedSettings, **fields)
