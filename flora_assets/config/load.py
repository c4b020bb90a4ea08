"""Resolving settings: the preset, then flora.toml, then the command's flags."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flora_assets.config.files import read_document, validate
from flora_assets.config.machine import default_model, fitting_model, gpu_memory_gib, vllm_command
from flora_assets.config.recipe import locate_recipe
from flora_assets.config.schema import ROLES, RoleName, Settings
from flora_assets.core.notices import TINY_MODEL
from flora_assets.core.storage import to_uri
from flora_assets.errors import UsageError

DEFAULT_CONFIG = Path("flora.toml")
TRAINED_SETTINGS = "flora-settings.json"
_PRESETS = Path(__file__).parent / "presets"

Layer = dict[str, Any]


def find_config(config: Path | None) -> Path | None:
    """Return the given settings file, or ./flora.toml if it exists."""
    return config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)


def resolve_settings(
    schema: type[Settings], config: Path | None, flags: Mapping[str, Any], *, may_download: bool
) -> Settings:
    """Merge the preset, the file and the flags. Paths become absolute."""
    layers = [_layer(validate(flags, schema, "the arguments"), Path())]
    if config := find_config(config):
        # A file that omits these means the defaults. Without a file, a dataset keeps its own.
        rules: Layer = {"checks": {}, "taxonomy": None}
        layers.insert(0, rules | _layer(read_document(config, schema), config.parent))
    chosen = _merge(*layers)
    chosen = _merge(*(_trained(schema, role, chosen) for role in ROLES), chosen)
    default_note = None
    if chosen.get("preset", "auto") == "auto":
        chosen["preset"] = _preset_for({role: chosen["models"][role] for role in ROLES})
    if chosen["preset"] is None:
        chosen["preset"], name, default_note = default_model(may_download=may_download)
        chosen = _merge({"models": {role: {"name": name} for role in ROLES if name}}, chosen)
    merged = _merge(_layer(read_preset(schema, chosen["preset"]), _PRESETS), chosen)
    for role in ROLES:
        _suit_machine(merged["models"][role], chosen["models"][role], chosen["preset"])
    settings = validate(merged, schema, str(config or "settings"))
    settings._default_model = default_note
    if config:
        own = {key: layers[0].get(key, ()) for key in ("rubrics", "questions")}
        settings._as_in_file = validate(own, schema, str(config))
    return settings


def read_preset(schema: type[Settings], name: str) -> Settings:
    """Return a shipped preset by itself."""
    return read_document(_PRESETS / f"{name}.toml", schema)


def require_urls(settings: Settings) -> None:
    """Raise if a role that needs a server's URL or a model's name has none."""
    for role in ROLES:
        if settings.model(role).backend == "server" and not settings.model(role).url:
            raise UsageError(f"models.{role}.url: the server backend needs a URL, or --server.")
        if not settings.model(role).name:
            raise UsageError(f"models.{role}.name: give a model's name, or --model.")


def _layer(settings: Settings, folder: Path) -> Layer:
    """Return only the keys that were set, with shared model keys copied to each role."""
    layer = settings.model_dump(exclude_unset=True)
    models = layer.get("models", {})
    shared = {key: value for key, value in models.items() if key not in (*ROLES, "judge")}
    layer["models"] = {role: shared | models.get(role, {}) for role in ROLES}
    layer["models"]["judge"] = models.get("judge", {})
    for model in layer["models"].values():
        # Keep the name as it is for a server, which knows the folder by that name.
        if not model.get("url") and _trained_settings(model, folder):
            model["name"] = to_uri(model["name"], folder)
    if "rubrics" in layer:
        layer["rubrics"] = [to_uri(path, folder) for path in layer["rubrics"]]
    if "recipes" in layer:
        layer["recipes"] = [locate_recipe(path, folder) for path in layer["recipes"]]
    for key in filter(layer.get, ("taxonomy", "delta_export")):
        layer[key] = to_uri(layer[key], folder)
    if (encoder := layer.get("examples", {}).get("encoder")) and Path(
        to_uri(encoder, folder)
    ).is_dir():
        layer["examples"]["encoder"] = to_uri(encoder, folder)
    for source in layer.get("sources", ()):
        source["path"] = to_uri(source["path"], folder)
    for label in layer.keys() - Settings.model_fields.keys():
        if prompt := layer[label].get("prompt"):
            layer[label]["prompt"] = to_uri(prompt, folder)
    return layer


def _trained(schema: type[Settings], role: RoleName, chosen: Layer) -> Layer:
    """Return the revision and settings that come with a model folder from `flora train`."""
    model = chosen["models"][role]
    if not (path := _trained_settings(model, Path())):
        return {}
    settings = read_document(path, schema)
    layer = _layer(settings, path.parent)
    if role in settings.models.model_fields_set:
        return layer
    revision = next(own["revision"] for own in layer["models"].values() if own)
    return {"preset": settings.preset, "models": {role: {"revision": revision}}}


def _trained_settings(model: Layer, folder: Path) -> Path | None:
    path = folder / Path(model.get("name", "")).expanduser() / TRAINED_SETTINGS
    return path if model.get("name") and os.access(path, os.F_OK) else None


def _merge(*layers: Layer) -> Layer:
    merged: Layer = {}
    for layer in layers:
        for key, value in layer.items():
            merged[key] = _merge(merged.get(key, {}), value) if isinstance(value, dict) else value
    return merged


def _preset_for(models: Layer) -> str | None:
    if any(model.get("url") for model in models.values()):
        return "qwen"
    if names := {model["name"] for model in models.values() if "name" in model}:
        return "tiny" if names == {TINY_MODEL} else "qwen"
    return None


def _suit_machine(model: Layer, chosen: Layer, preset: str) -> None:
    """For a role without a server, choose the backend and a model that fit this machine."""
    if model.get("url") or preset != "qwen" or not gpu_memory_gib():
        return
    if model.get("backend", "auto") == "auto" and vllm_command():
        model["backend"] = "vllm"
    if "name" not in chosen:
        model["name"] = fitting_model(model["name"], model.get("gpus", 1))
