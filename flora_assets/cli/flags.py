"""From a command's flags to settings and sources."""

from pathlib import Path
from typing import Any

from flora_assets.config.files import validate
from flora_assets.config.load import load_settings, require_urls
from flora_assets.config.schema import LABELS, Settings, Source
from flora_assets.errors import UsageError
from flora_assets.storage import to_uri


def settings_with_flags(
    config: Path | None,
    servers: list[str] | None,
    model: str | None,
    rubrics: list[str] | None = None,
    only: str | None = None,
    judge: tuple[str | None, str | None] = (None, None),
    **flags: Any,
) -> Settings:
    labels = None if only is None else only.lower().replace(",", " ").split()
    if labels is not None and (not labels or set(labels) - set(LABELS)):
        raise UsageError(f"--only takes some of {','.join(LABELS)}, not {only!r}.")
    models = _given({"url": servers, "name": model, "backend": "server" if servers else None})
    models["judge"] = _given({"name": judge[0], "url": judge[1], "backend": judge[1] and "server"})
    flags |= {"models": models, "rubrics": rubrics, "labels": labels}
    settings = load_settings(config, _given(flags))
    require_urls(settings)
    if labels == ["rubric"] and not settings.rubrics:
        raise UsageError("--only rubric needs a rubric: pass --rubric FILE.")
    return settings


def choose_sources(settings: Settings, paths: list[str] | None, **flags: Any) -> list[Source]:
    """A path that flora.toml also lists takes its settings from there."""
    configured = {source.path: source for source in settings.sources}
    sources = [configured.get(uri) or Source(path=uri) for uri in map(to_uri, paths or ())]
    if not (sources := sources or list(settings.sources)):
        raise UsageError("Name a SOURCE, or list [[sources]] in flora.toml.")
    return [
        validate(source.model_dump(exclude_unset=True) | _given(flags), Source, "the command line")
        for source in sources
    ]


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
