"""Checking each configured model server."""

from collections import defaultdict
from dataclasses import asdict, dataclass, replace

from flora_assets.config.schema import Model, Settings
from flora_assets.core.notices import model_notices
from flora_assets.errors import FloraError, ServerError, require_extra
from flora_assets.inference.backends import LOCAL_NEEDS, check_servers
from flora_assets.inference.capacity import suited_model
from flora_assets.inference.context import RunContext
from flora_assets.inference.discovery import describe_profile
from flora_assets.inference.preflight import ServerCheck
from flora_assets.inference.profile import load_profile
from flora_assets.labels.catalog import example_requests, label_specs
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.inference import calling
from flora_assets.pipeline.servers import examine, given_models, server_problem, suited_settings

_LONG_EPISODE_S = 120


@dataclass(frozen=True)
class DoctorReport:
    """What each server was found to do."""

    checks: list[Row]
    """Each has model, roles, check, status (`ok`, `failed` or `unknown`), detail and url."""
    notices: list[str]


def doctor(lake: Lake, settings: Settings, run: RunContext) -> DoctorReport:
    """Check every server. If a check fails, raise a `ServerError` whose result is the report."""
    examined: dict[tuple[object, ...], list[ServerCheck]] = {}
    for model in given_models(settings, (spec.model for spec in _used_specs(settings))):
        if model.url and model.backend in ("auto", "server"):
            examined[model.url, model.name] = _examine(lake, model, run)
    by_model: dict[Model, list[LabelSpec]] = defaultdict(list)
    for spec in _used_specs(suited_settings(lake, settings)):
        by_model[spec.model].append(spec)
    rows = [
        {"model": model.name, "roles": list(dict.fromkeys(s.role for s in specs))} | asdict(check)
        for model, specs in by_model.items()
        for check in examined.get((model.url, model.name)) or _check(lake, model, specs, run)
    ]
    report = DoctorReport(rows, model_notices(model.name for model in by_model))
    if failed := [
        f"{r['model']}, {r['check']}: {r['detail']}" for r in rows if r["status"] == "failed"
    ]:
        error = ServerError("\n".join(failed))
        error.result = report
        raise error
    return report


def _used_specs(settings: Settings) -> list[LabelSpec]:
    specs = label_specs(settings).values()
    return [s for s in specs if s.label in settings.labels and s.role and s.is_runnable]


def _examine(lake: Lake, model: Model, run: RunContext) -> list[ServerCheck]:
    """Find out what a server takes. Return nothing for vLLM, which has checks of its own."""
    try:
        profile = examine(lake, model, run)
    except FloraError as error:
        return [ServerCheck("server", "failed", str(error), model.url[0])]
    suited, problem = suited_model(model, profile), server_problem(lake, model)
    if suited.api == "vllm":
        return []
    frames = ServerCheck("frames", "unknown", "its token counts do not show whether all arrive")
    if problem:
        frames = ServerCheck("frames", "failed", problem)
    elif profile.tokens:
        tokens = profile.tokens.image(320, 320)
        frames = ServerCheck("frames", "ok", f"one of 320x320 takes about {tokens:.0f} tokens")
    checks = [ServerCheck("server", "ok", describe_profile(suited, profile)), frames]
    return [replace(check, url=model.url[0]) for check in checks]


def _check(lake: Lake, model: Model, specs: list[LabelSpec], run: RunContext) -> list[ServerCheck]:
    requests = [each for spec in specs for each in example_requests(spec, _LONG_EPISODE_S)]
    try:
        if model.is_local:
            require_extra("local", *LOCAL_NEEDS)
            return [
                ServerCheck("back end", "ok", "it runs in this process, with no server to check")
            ]
        with calling(lake, model, load_profile(lake, model), run) as (caller, _, _):
            return run.coordinator.run(check_servers(run.with_headers(model), requests, caller))
    except FloraError as error:
        return [ServerCheck("back end", "failed", str(error))]
