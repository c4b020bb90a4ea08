"""Checking each configured model server."""

from collections import defaultdict
from dataclasses import asdict, dataclass

from flora_assets.config.schema import Model, Settings
from flora_assets.errors import FloraError, ServerError, require_extra
from flora_assets.event_loop import run_coroutine
from flora_assets.inference.backends import LOCAL_NEEDS, check_servers
from flora_assets.inference.preflight import ServerCheck
from flora_assets.labels.catalog import example_requests, label_specs
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import Row
from flora_assets.notices import model_notices

_LONG_EPISODE_S = 120


@dataclass(frozen=True)
class DoctorReport:
    """What each server was found to do."""

    checks: list[Row]
    """Each has model, roles, check, status (`ok`, `failed` or `unknown`), detail and url."""
    notices: list[str]


def doctor(settings: Settings) -> DoctorReport:
    """Check every server. If a check fails, raise a `ServerError` whose result is the report."""
    by_model: dict[Model, list[LabelSpec]] = defaultdict(list)
    for spec in label_specs(settings).values():
        if spec.label in settings.labels and spec.role and spec.is_runnable:
            by_model[spec.model].append(spec)
    rows = [
        {"model": model.name, "roles": list(dict.fromkeys(s.role for s in specs))} | asdict(check)
        for model, specs in by_model.items()
        for check in _check(model, specs)
    ]
    report = DoctorReport(rows, model_notices(model.name for model in by_model))
    if failed := [
        f"{r['model']}, {r['check']}: {r['detail']}" for r in rows if r["status"] == "failed"
    ]:
        error = ServerError("\n".join(failed))
        error.result = report
        raise error
    return report


def _check(model: Model, specs: list[LabelSpec]) -> list[ServerCheck]:
    requests = [each for spec in specs for each in example_requests(spec, _LONG_EPISODE_S)]
    try:
        if model.is_local:
            require_extra("local", *LOCAL_NEEDS)
            return [
                ServerCheck("back end", "ok", "it runs in this process, with no server to check")
            ]
        return run_coroutine(check_servers(model, requests))
    except FloraError as error:
        return [ServerCheck("back end", "failed", str(error))]
