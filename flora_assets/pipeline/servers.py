"""Suiting the settings to each model's server, and examining the servers that are not known yet."""

from collections.abc import Callable, Iterable

from flora_assets.config.schema import ROLES, Model, Settings
from flora_assets.errors import ServerError
from flora_assets.inference.answers import has_answered
from flora_assets.inference.capacity import capacity_problem, suited_model
from flora_assets.inference.context import RunContext
from flora_assets.inference.discovery import describe_profile, discover
from flora_assets.inference.profile import ServerProfile, load_profile, save_profile
from flora_assets.inference.published import published_profile
from flora_assets.inference.registry import takes_video
from flora_assets.labels.registry import LABELS
from flora_assets.lake.store import Lake
from flora_assets.pipeline.inference import calling


def known_profile(lake: Lake, model: Model) -> ServerProfile:
    """Return what the lake knows of a model's server, or of the last one that served it."""
    return load_profile(lake, model, at_any_url=True)


def expected_profile(lake: Lake, model: Model) -> ServerProfile:
    """For estimates: what the lake knows, or else what examining the server should show."""
    known = known_profile(lake, model)
    is_new = not known.server and is_unexamined(lake, model) and not has_answered(lake, model)
    return (published_profile(model) if is_new else None) or known


def suited_settings(
    lake: Lake,
    settings: Settings,
    profile_of: Callable[[Lake, Model], ServerProfile] = known_profile,
) -> Settings:
    """Return the settings with what the lake knows of each server, below those that were given."""
    models, tables = dict[str, Model](), {}
    for role in ROLES:
        profile = profile_of(lake, settings.model(role))
        models[role] = model = suited_model(settings.model(role), profile)
        if takes_video(model) or not model.max_frames or not profile.server:
            continue
        for name, label in LABELS.items():
            if (
                label.role == role
                and hasattr(settings, name)
                and (profile.context or profile.body_limit or not profile.keeps_settings)
            ):
                options = getattr(settings, name)
                suited = label.suited_options(options, model, profile)
                for key in options.model_fields_set:
                    suited.pop(key, None)
                tables[name] = options.model_copy(update=suited)
    return settings.model_copy(
        update={"models": settings.models.model_copy(update=models), **tables}
    )


def given_models(settings: Settings, planned: Iterable[Model]) -> list[Model]:
    """Return the models of specs as the settings give them, before they were suited to a server."""
    given = {(m.url, m.name): m for m in map(settings.model, ROLES)}
    return list(dict.fromkeys(given.get((model.url, model.name), model) for model in planned))


def is_unexamined(lake: Lake, model: Model) -> bool:
    """Return whether a model has a server that preflight should examine and never has."""
    is_served = bool(model.url) and model.backend in ("auto", "server")
    return is_served and model.preflight and load_profile(lake, model).server is None


def examine(lake: Lake, model: Model, run: RunContext) -> ServerProfile:
    """Find out what a model's server takes, and store that."""
    earlier = known_profile(lake, model)
    keeps_settings = earlier.keeps_settings if earlier.server else has_answered(lake, model)
    profile = ServerProfile(keeps_settings=keeps_settings, body_limit=earlier.body_limit)
    with calling(lake, model, profile, run) as (caller, _, _):
        run.coordinator.run(discover(run.with_headers(model), caller))
    # Only a refusal may have shown this limit, and preflight does not provoke one that costs money.
    profile.max_images = profile.max_images or load_profile(lake, model).max_images
    run.coordinator.profiles[model.url, model.name] = profile
    if lake.exists() or profile.server != "vllm":
        save_profile(lake, model, profile)
    return profile


def prepare_servers(lake: Lake, models: Iterable[Model], run: RunContext) -> bool:
    """Examine the servers that need it, and return whether any did. Raise if one is too small."""
    examined = set()
    for model in models:
        key = model.url, model.name
        # A server that was too small may have been restarted since.
        was_too_small = key not in run.coordinator.profiles and server_problem(lake, model)
        if is_unexamined(lake, model) or (was_too_small and model.preflight):
            profile = examine(lake, model, run)
            examined.add(key)
            if not server_problem(lake, model) and profile.server != "vllm":
                run.progress.info(describe_profile(suited_model(model, profile), profile))
        if problem := server_problem(lake, model):
            raise ServerError(problem)
    return bool(examined)


def prepare_new_servers(lake: Lake, models: Iterable[Model], run: RunContext) -> None:
    """Examine the servers of models that have never answered, and so are sure to be called."""
    prepare_servers(lake, [model for model in models if not has_answered(lake, model)], run)


def server_problem(lake: Lake, model: Model) -> str | None:
    """Return why a model's requests cannot fit its server, by the stored profile, or None."""
    profile, is_given = load_profile(lake, model), "max_frames" in model.model_fields_set
    return capacity_problem(suited_model(model, profile), profile, is_given=is_given)
