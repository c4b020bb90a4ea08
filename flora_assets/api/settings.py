"""Turning a method's keywords into settings and sources."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flora_assets.api.arguments import Names, Paths, as_list, given
from flora_assets.config.files import validate
from flora_assets.config.load import require_urls
from flora_assets.config.schema import Settings, Source
from flora_assets.core.storage import to_uri
from flora_assets.errors import UsageError
from flora_assets.labels.catalog import chosen_labels
from flora_assets.labels.registry import LABELS
from flora_assets.labels.settings import load_settings


def settings_with(
    config: Path | None,
    *,
    server: Names | None = None,
    model: str | None = None,
    rubric: Paths | None = None,
    only: Names | None = None,
    judge: str | None = None,
    judge_server: str | None = None,
    **settings: Any,
) -> Settings:
    """Load the settings file, and override it with each argument that is not None."""
    labels = None if only is None else " ".join(as_list(only)).lower().replace(",", " ").split()
    labels = labels and ["answers" if name == "questions" else name for name in labels]
    if labels is not None and (not labels or set(labels) - set(LABELS)):
        raise UsageError(f"--only takes some of {','.join(LABELS)}, not {only!r}.")
    urls = as_list(server) or None
    models = given({"url": urls, "name": model, "backend": urls and "server"})
    models["judge"] = given(
        {"name": judge, "url": judge_server, "backend": judge_server and "server"}
    )
    settings |= {"models": models, "rubrics": as_list(rubric) or None, "labels": labels}
    loaded = load_settings(config, given(settings), may_download=True)
    require_urls(loaded)
    if labels and not chosen_labels(loaded):
        raise UsageError(f"--only {labels[0]} {LABELS[labels[0]].variants_hint}.")
    return loaded


def labels_without_variants(settings: Settings) -> list[str]:
    """Return the chosen labels that run once for each variant, and were given none."""
    labels = (LABELS[name] for name in dict.fromkeys(settings.labels))
    chosen = chosen_labels(settings)
    return [label.name for label in labels if label.name not in chosen and not label.is_optional]


def choose_sources(settings: Settings, paths: Sequence[str], **overrides: Any) -> list[Source]:
    """Return these sources, or flora.toml's. A path that it also lists gets its settings."""
    configured = {source.path: source for source in settings.sources}
    sources = [configured.get(uri) or Source(path=uri) for uri in map(to_uri, paths)]
    if not (sources := sources or list(settings.sources)):
        raise UsageError("Name a SOURCE, or list [[sources]] in flora.toml.")
    return [
        validate(source.model_dump(exclude_unset=True) | given(overrides), Source, "the arguments")
        for source in sources
    ]
