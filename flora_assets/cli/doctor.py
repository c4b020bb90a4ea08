"""`flora doctor`."""

import asyncio
from collections import defaultdict
from dataclasses import asdict

from flora_assets.cli.terminal import say, show, show_json
from flora_assets.config.schema import Model, Settings
from flora_assets.errors import FloraError, require_extra
from flora_assets.inference.backends import LOCAL_NEEDS, examine
from flora_assets.inference.preflight import ServerCheck
from flora_assets.labels.registry import example_requests
from flora_assets.labels.spec import LabelSpec, label_specs
from flora_assets.notices import model_notices

_LONG_EPISODE_S = 120
_STYLES = {"ok": "green", "failed": "red", "unknown": "yellow"}


def run_doctor(settings: Settings, *, as_json: bool) -> int:
    by_model: dict[Model, list[LabelSpec]] = defaultdict(list)
    for spec in label_specs(settings).values():
        if spec.label in settings.labels and spec.step != "rubric":
            by_model[spec.model].append(spec)
    rows = []
    for model, specs in by_model.items():
        roles = list(dict.fromkeys(spec.role for spec in specs))
        (say if as_json else show)(f"{model.name}, as the {', '.join(roles)}", "bold")
        for finding in _examine(model, specs):
            rows.append({"model": model.name, "roles": roles} | asdict(finding))
            if not as_json:
                where = f" at {finding.url}" * (len(model.url) > 1)
                line = f"  {finding.status:8}{finding.check}{where}: {finding.detail}"
                show(line, _STYLES[finding.status])
    statuses = {row["status"] for row in rows}
    if as_json:
        show_json({"ok": "failed" not in statuses, "checks": rows})
    if "unknown" in statuses:
        say("Warning: the checks marked unknown could not be made. They stop no run.", "yellow")
    for notice in model_notices(model.name for model in by_model):
        say(notice, "yellow")
    return int("failed" in statuses)


def _examine(model: Model, specs: list[LabelSpec]) -> list[ServerCheck]:
    requests = [each for spec in specs for each in example_requests(spec, _LONG_EPISODE_S)]
    try:
        if model.is_local:
            require_extra("local", *LOCAL_NEEDS)
            return [
                ServerCheck("back end", "ok", "it runs in this process, with no server to examine")
            ]
        return asyncio.run(examine(model, requests))
    except FloraError as error:
        return [ServerCheck("back end", "failed", str(error))]
